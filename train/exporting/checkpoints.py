"""Writing a model as a checkpoint directory that timm or transformers loads."""

import json
import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from ..common.progress import log_info
from ..engine.weights import get_weights
from ..pretrained.checkpoint_files import CONFIG_FILE, WEIGHTS_FILE
from ..pretrained.converter import CHECKPOINT_FORMAT, Arrays, ExternalCheckpoint
from ..pretrained.errors import UnsupportedExportError
from ..tasks.images.predictor import ImageClassifier
from ..tasks.predictor import Predictor
from ..tasks.text.network import TextNetwork
from .image_checkpoints import convert_image_classifier
from .text_checkpoints import convert_text_network


def export_checkpoint(model: Predictor, directory: Path) -> None:
    """Create `directory`, with `model` as a checkpoint of the first library that supports it."""
    if isinstance(model, ImageClassifier):
        checkpoint = convert_image_classifier(model, _get_calibrated_weights(model))
    elif isinstance(model, TextNetwork):
        checkpoint = convert_text_network(model, _get_calibrated_weights(model))
    else:
        raise UnsupportedExportError(
            CHECKPOINT_FORMAT, "a model that neither timm nor transformers implements"
        )
    if checkpoint.note:
        log_info(checkpoint.note)
    write_external_checkpoint(checkpoint, directory)


def write_external_checkpoint(checkpoint: ExternalCheckpoint, directory: Path) -> None:
    """Create `directory` with the files of `checkpoint`."""
    directory.mkdir()
    save_file(checkpoint.tensors, directory / WEIGHTS_FILE, {"format": "pt"})
    for name, config in checkpoint.configs.items():
        (directory / name).write_bytes(json.dumps(config, indent=2).encode())
    for name, content in checkpoint.tokenizer_files.items():
        (directory / name).write_bytes(content)
    # safetensors creates its file with mode 0600, whatever the umask.
    shutil.copymode(directory / CONFIG_FILE, directory / WEIGHTS_FILE)


def _get_calibrated_weights(model: ImageClassifier | TextNetwork) -> Arrays:
    """Return the weights of `model`, with its temperature folded into the head."""
    weights = {name: np.asarray(weight) for name, weight in get_weights(model.module).items()}
    for name in weights.keys() & {"head.kernel", "head.bias"}:
        weights[name] = weights[name] / np.float32(model.card.temperature)
    return weights
