"""Tuned implementations of the layers' formulas, selected by a `Compute` setting."""
