"""What all the checkpoints of one library share: base converters, preprocessing and tokenizers."""
