"""The tasks by name. A row names its class as a string, so that listing them imports nothing."""

import importlib
from dataclasses import dataclass
from typing import Literal

from ...models.registry import get_model_spec
from ..common.errors import create_unknown_name_error
from .base import RunRequest, Task


@dataclass(frozen=True)
class TaskSpec:
    """What is known of a task before its module is imported.

    Attributes:
        module: The module of its `Task` subclass, relative to this package.
        class_name: The name of that subclass.
        modality: What its models read. Only Python can supply the inputs of "custom".
        needs_jax: Whether loading and evaluating its models runs JAX.
    """

    module: str
    class_name: str
    modality: Literal["images", "text", "custom"]
    needs_jax: bool = True

    def create_task(self) -> Task:
        return getattr(importlib.import_module(self.module, __package__), self.class_name)()


_TEXT = TaskSpec(".text.task", "TextTask", "text")

# By the `task` that `model.json` records.
TASKS = {
    "image-classification": TaskSpec(".images.task", "ImageTask", "images"),
    "classification": _TEXT,
    "tagging": _TEXT,
    "lm": _TEXT,
    "masked-lm": _TEXT,
    "embedding": _TEXT,
    "translation": TaskSpec(".translation.task", "TranslationTask", "text"),
    "word-vectors": TaskSpec(".vectors.task", "VectorTask", "text", needs_jax=False),
    "own": TaskSpec(".custom.task", "CustomTask", "custom"),
}


def get_task_spec(name: str) -> TaskSpec:
    """Return the row for the task `name`. Raises `ExemplaxError` if there is none."""
    if name not in TASKS:
        raise create_unknown_name_error("task", name, TASKS)
    return TASKS[name]


def select_task(request: RunRequest) -> TaskSpec:
    """Return the task of the requested model, or else of the source, or else of the data.

    A text network can serve several tasks, so for one of those the setting `task` decides.
    """
    settings = request.settings
    if settings.model:
        default = TASKS[get_model_spec(settings.model).tasks[0]]
    elif request.source:
        default = get_task_spec(request.source.task)
    elif request.data.description.modality == "images":
        default = TASKS["image-classification"]
    else:
        default = TASKS[request.data.options.task or "classification"]
    return TASKS[settings.task] if settings.task and default is _TEXT else default
