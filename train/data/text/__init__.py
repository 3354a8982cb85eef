"""Readers of labeled text, plain text and parallel text."""
