"""How a model meets data: training, fine-tuning, loading and prediction."""

from .api import Run, check, export, fetch, finetune, fit, load, pack, rerank
from .common.errors import ExemplaxError
from .config.settings import Augment, Settings
from .report.comparison import compare
from .tasks.predictor import Predictor

__all__ = [
    "Augment",
    "ExemplaxError",
    "Predictor",
    "Run",
    "Settings",
    "check",
    "compare",
    "export",
    "fetch",
    "finetune",
    "fit",
    "load",
    "pack",
    "rerank",
]
