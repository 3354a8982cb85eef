"""Text models and their decoding algorithms."""
