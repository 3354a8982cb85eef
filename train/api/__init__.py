"""The Python interface. JAX is imported only after the arguments have been validated."""

from .data import check, check_data, fetch, pack
from .models import export, load, load_vectors, rerank
from .requests import resolve_settings
from .training import Run, finetune, fit

__all__ = [
    "Run",
    "check",
    "check_data",
    "export",
    "fetch",
    "finetune",
    "fit",
    "load",
    "load_vectors",
    "pack",
    "rerank",
    "resolve_settings",
]
