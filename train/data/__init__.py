"""Readers, splits and sampling for images and text. Nothing here imports JAX."""
