"""Resolution of a command's data arguments into files, formats, splits and a modality."""
