"""Finding a checkpoint's files, on the Hugging Face Hub or on disk. Only a download imports JAX."""

import re
from pathlib import Path
from typing import NamedTuple

from ..common.errors import ExemplaxError, create_unknown_name_error
from ..common.files import is_missing
from .checkpoint_files import CONFIG_FILE, SHARD_INDEX_FILE, WEIGHTS_FILE, read_json
from .registry import find_text_spec

DEFAULT_SOURCE = "facebook/dinov2-small"
PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt")  # a .bin may also be word vectors

# Image checkpoints whose outputs have been compared with their library's, and their architectures.
KNOWN_CHECKPOINTS = {
    "timm/resnet18.a1_in1k": "resnet18",
    "timm/resnet50.a1_in1k": "resnet50",
    "microsoft/resnet-18": "resnet18",
    "microsoft/resnet-50": "resnet50",
    "timm/convnext_tiny.fb_in22k_ft_in1k": "convnext-tiny",
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k": "vit-small",
    "google/vit-base-patch16-224": "vit-base",
    "facebook/dinov2-small": "dinov2-small",
    "facebook/dinov2-base": "dinov2-base",
}


class TextCheckpoint(NamedTuple):
    """The `task` that a checkpoint's family is pretrained on, and a `summary` for listings."""

    task: str
    summary: str


# Text checkpoints whose outputs have been compared with their library's.
TEXT_CHECKPOINTS = {
    "distilbert/distilbert-base-uncased": TextCheckpoint("masked-lm", "DistilBERT, 66 M"),
    "google-bert/bert-base-uncased": TextCheckpoint("masked-lm", "BERT, 110 M"),
    "google-bert/bert-base-cased": TextCheckpoint("masked-lm", "BERT, 108 M"),
    "google-bert/bert-base-multilingual-cased": TextCheckpoint(
        "masked-lm", "BERT in 104 languages, 178 M"
    ),
    "sentence-transformers/all-MiniLM-L6-v2": TextCheckpoint("masked-lm", "sentence vectors, 23 M"),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": TextCheckpoint(
        "masked-lm", "sentiment, 67 M"
    ),
    "dslim/bert-base-NER": TextCheckpoint("masked-lm", "named entities, 108 M"),
    "distilbert/distilgpt2": TextCheckpoint("lm", "language model, 82 M"),
    "openai-community/gpt2": TextCheckpoint("lm", "language model, 124 M"),
    "google-t5/t5-small": TextCheckpoint("translation", "translation from English, 61 M"),
    "google/flan-t5-small": TextCheckpoint("translation", "instructions, 77 M"),
}


def find_checkpoint(name: str) -> Path:
    """Return the directory or file for `name`, a path or a Hub name that is downloaded if needed.

    Raises `ExemplaxError` if there is no such model, or if it is a pickle.
    """
    path = Path(name).expanduser()
    if path.name in (WEIGHTS_FILE, SHARD_INDEX_FILE) and path.with_name(CONFIG_FILE).exists():
        return path.parent
    if path.is_dir() or (path.is_file() and path.suffix.lower() == ".safetensors"):
        return path
    if path.suffix.lower() in (*PICKLE_SUFFIXES, ".bin") and path.exists():
        raise ExemplaxError(
            f"{path} is a pickle, and opening one can run code. Save its state dictionary with "
            "safetensors.torch.save_file, and give that file."
        )
    if not is_missing(path):
        raise ExemplaxError(f"{path} is a file. Give the directory that contains the model.")
    if is_on_hub(name):
        return _download_checkpoint(name)
    if path.name == name and not name.endswith(".safetensors"):
        raise create_unknown_name_error(
            "directory or checkpoint", name, KNOWN_CHECKPOINTS | TEXT_CHECKPOINTS
        )
    raise ExemplaxError(f"There is no model at {path}. Check the path.")


def is_on_hub(name: str) -> bool:
    """Return whether `name` is a Hub `repository` or `repository@revision`, and not a path."""
    repository = name.partition("@")[0]
    is_valid = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(?<!\.safetensors)(@\w[\w./-]*)?", name)
    is_known = repository in KNOWN_CHECKPOINTS | TEXT_CHECKPOINTS
    # A mistyped local path, such as `runs/photo`, is not sent to the Hub.
    return bool(is_valid) and (is_known or not Path(repository).parent.is_dir())


def _download_checkpoint(name: str) -> Path:
    from .download import download_checkpoint

    return download_checkpoint(name, _check_config)


def _check_config(directory: Path) -> None:
    """Raise `ExemplaxError` unless the checkpoint in `directory` is supported. Reads no weights."""
    from .image_checkpoints import read_image_checkpoint
    from .text_checkpoints import read_text_checkpoint

    if find_text_spec(read_json(directory / CONFIG_FILE).get("model_type")):
        read_text_checkpoint(directory, tensor_names=())
    else:
        read_image_checkpoint(directory)
