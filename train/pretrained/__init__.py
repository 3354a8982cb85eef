"""Importing and exporting the checkpoints of timm, transformers and torchvision."""
