"""Comparisons with other libraries. Run `python -m exemplax.research.benchmarks --help`."""
