"""Readers of labeled images and of images to predict on."""
