"""Word and document vectors: training, saved models, external file formats, and evaluation."""
