"""Validation of options that several commands share."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path

from ...train.common.errors import ExemplaxError
from ...train.common.urls import require_local_path
from ...train.pretrained.sources import ModelSource
from ...train.tasks.registry import get_task_spec


def validate_paths(_type: object, value: object) -> None:
    """Reject a URL among the paths in `value`: a parsed option, a sequence or an option group."""
    if isinstance(value, Path):
        require_local_path(value)
    elif isinstance(value, list | tuple):
        for item in value:
            validate_paths(_type, item)
    elif is_dataclass(value):
        validate_paths(_type, [getattr(value, field.name) for field in fields(value)])


def validate_text_option(source: ModelSource, texts: Sequence[str]) -> None:
    """Reject `texts`, the values of `--text`, if `source` is an image model."""
    if texts and get_task_spec(source.task).modality == "images":
        raise ExemplaxError(f"{source.name} is an image model, and cannot read --text.")
