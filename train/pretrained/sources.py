"""Resolving a model's name or path to its task and its files. Nothing here imports JAX."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..common.files import read_versioned_json, require_existing_path
from ..storage.run_directory import RunDirectory, find_model_directory
from .checkpoint_files import CONFIG_FILE, SHARD_INDEX_FILE, read_json
from .hub import KNOWN_CHECKPOINTS, PICKLE_SUFFIXES, TEXT_CHECKPOINTS, find_checkpoint
from .registry import IMAGE_TASK, find_transformers_spec

_NETWORK_SUFFIXES = (".safetensors", *PICKLE_SUFFIXES)
_NETWORK_FILE_NAMES = ("pytorch_model.bin", SHARD_INDEX_FILE)
_VECTOR_SUFFIXES = (".bin", ".vec", ".txt", ".gz")


@dataclass(frozen=True)
class ModelSource:
    """A run, a saved model, a checkpoint or a file of word vectors that has not been loaded.

    Attributes:
        name: The path or Hub name, as the user gave it.
        task: The task in its `model.json`, or else the one that its family is pretrained on.
        location: Its file or directory, or None for a Hub checkpoint that has not been fetched.
    """

    name: str
    task: str
    location: Path | None = None

    @cached_property
    def path(self) -> Path:
        """The file or directory with the model itself. The first access may download it."""
        return find_model_directory(self.location or find_checkpoint(self.name))


def resolve_source(model: str | os.PathLike[str] | ModelSource) -> ModelSource:
    """Return the source that `model` names. Only an unlisted Hub checkpoint is downloaded here."""
    if isinstance(model, ModelSource):
        return model
    name = os.fspath(model)
    path = Path(model).expanduser()
    if not path.exists() and name in KNOWN_CHECKPOINTS:
        return ModelSource(name, IMAGE_TASK)
    if not path.exists() and name in TEXT_CHECKPOINTS:
        return ModelSource(name, TEXT_CHECKPOINTS[name].task)
    if path.suffix.lower() in _VECTOR_SUFFIXES:
        require_existing_path(path)
    is_network = path.suffix.lower() in _NETWORK_SUFFIXES or path.name in _NETWORK_FILE_NAMES
    if path.is_file() and not is_network:
        return ModelSource(name, "word-vectors", path)
    location = find_checkpoint(name)
    return ModelSource(name, _read_task(RunDirectory(location).get_model_path()), location)


def _read_task(model_path: Path) -> str:
    if (model_path / "model.json").exists():
        return str(read_versioned_json(model_path / "model.json").get("task"))
    config = read_json(model_path / CONFIG_FILE) if model_path.is_dir() else {}
    spec = find_transformers_spec(config.get("model_type"))
    return spec.task if spec else IMAGE_TASK
