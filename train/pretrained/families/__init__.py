"""One module per checkpoint family, with its import and export for each library that has it.

Each module defines `CONVERTERS`, which maps a library to its `Converter` subclass, and has a row
in `pretrained/registry.py`.
"""
