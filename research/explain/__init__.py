"""Visualizations of what a model has learned, and attributions of its predictions."""

from .api import explain
from .explanation import Explanation

__all__ = ["Explanation", "explain"]
