"""Errors, files, logging and threads, which every other package uses."""
