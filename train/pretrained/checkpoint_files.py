"""The files of a timm, transformers or sentence-transformers checkpoint. It does not load JAX."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..common.errors import ExemplaxError
from ..common.files import require_file_size

type Config = dict[str, Any]  # a JSON object, or the constructor options of a model

CONFIG_FILE = "config.json"
PREPROCESSOR_FILE = "preprocessor_config.json"
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
WEIGHTS_FILE = "model.safetensors"
SHARD_INDEX_FILE = "model.safetensors.index.json"
MODULES_FILE = "modules.json"
SENTENCE_OPTIONS_FILE = "config_sentence_transformers.json"
# sentence-transformers reads the first of these that exists.
SENTENCE_TRANSFORMER_FILES = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)

_FILE_NAME = re.compile(r"\w[\w.-]*")


class SentenceModule(NamedTuple):
    """An entry of modules.json. `path` is a subdirectory of the checkpoint, or empty."""

    class_name: str
    path: str


class _ModuleEntry(msgspec.Struct):
    type: str
    path: str = ""


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def read_json(file: Path) -> Config:
    """Return the JSON object in `file`. Raises `ExemplaxError` if it is missing or invalid."""
    try:
        return {**json.loads(require_file_size(file).read_bytes())}
    except FileNotFoundError:
        raise ExemplaxError(
            f"{file.parent} has no {file.name}. Give an Exemplax run, or a complete timm or "
            "transformers checkpoint."
        ) from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ExemplaxError(f"{file} is not a JSON object: {error}") from None


def read_optional_json(file: Path) -> Config:
    """Return the JSON object in `file`, or an empty one if `file` does not exist."""
    return read_json(file) if file.exists() else {}


def is_timm_config(config: Config) -> bool:
    """Return whether the config.json `config` is from timm rather than from transformers."""
    return "architecture" in config


def find_weights(directory: Path) -> Path:
    """Return the weights file in `directory`, or the shard index if the checkpoint is sharded."""
    file = directory / WEIGHTS_FILE
    index = directory / SHARD_INDEX_FILE
    return index if index.exists() and not file.exists() else file


def list_weight_files(weights: Path) -> list[Path]:
    """Return the safetensors files of `weights`, which is one such file or a shard index."""
    if weights.name != SHARD_INDEX_FILE:
        return [weights]
    names = sorted(set(_decode_file(weights, _ShardIndex).weight_map.values()))
    return [weights.with_name(_check_file_name(name, weights)) for name in names]


def read_sentence_modules(directory: Path) -> list[SentenceModule]:
    """Return the sentence-transformers modules of the checkpoint in `directory`, if it has any."""
    file = directory / MODULES_FILE
    if not file.exists():
        return []
    return [
        SentenceModule(
            re.sub(r"^sentence_transformers\.(\w+\.)*", "", entry.type),
            _check_file_name(entry.path, file) if entry.path else "",
        )
        for entry in _decode_file(file, list[_ModuleEntry])
    ]


def _decode_file[T](file: Path, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(require_file_size(file).read_bytes(), type=schema)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ExemplaxError(f"{file} is invalid: {error}.") from None


def _check_file_name(name: str, referrer: Path) -> str:
    if not _FILE_NAME.fullmatch(name):
        raise ExemplaxError(f"{referrer} refers to {name!r}, which is not a name in its directory.")
    return name
