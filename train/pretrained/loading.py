"""Building a module from the weights of a saved model or of another library's checkpoint."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
from flax import nnx

from ..common.errors import ExemplaxError
from ..common.files import compute_file_digest, compute_hex_digest
from ..engine.checkpoints import read_tree
from ..engine.weights import get_weights, load_weights
from ..storage.fingerprints import format_record
from ..storage.image_card import StoredImageModel
from ..storage.text_card import StoredTextModel
from .checkpoint_files import list_weight_files
from .converter import get_converter
from .tensors import import_weights

MAX_LAYER_COUNT = 1000  # blocks in one stack


def compute_model_fingerprint(model: StoredImageModel | StoredTextModel) -> str:
    """Return a digest of the card and the weight files of `model`, as `run.json` records it."""
    files = (
        list_weight_files(model.weights_path)
        if model.naming_scheme
        else sorted(model.weights_path.rglob("*"))
    )
    digests = [compute_file_digest(file) if file.is_file() else 0 for file in files]
    content = f"({format_record(model.card)}, {digests})"
    return f"weights {compute_hex_digest(content.encode())}"


def load_module[Module: nnx.Module](
    build: Callable[[nnx.Rngs], Module], options: Mapping[str, object], path: Path, scheme: str = ""
) -> Module:
    """Return a module with stored weights, in evaluation mode.

    Args:
        build: Constructs the module. It is only traced.
        options: The constructor options that `build` uses, whose layer counts are checked first.
        path: The weights directory of a saved model, or the weights file of a checkpoint.
        scheme: The `Converter.scheme` of a checkpoint, or empty for a saved model.

    Raises:
        ExemplaxError: If `options` are invalid, or the weights do not match the module.
    """
    for key, value in options.items():
        counts = jax.tree.leaves(value) if re.search("layers$|^depth", key) else []
        if any(isinstance(count, int) and count > MAX_LAYER_COUNT for count in counts):
            raise ExemplaxError(
                f"{path.parent} has {key}={value}, which is past the limit of "
                f"{MAX_LAYER_COUNT:,} layers."
            )
    try:
        abstract_module = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
    except (TypeError, ValueError, KeyError) as error:
        raise ExemplaxError(f"{path.parent} describes no valid model: {error}") from error
    if scheme:
        weights = import_weights(path, get_weights(abstract_module), get_converter(scheme))
    else:
        weights = read_tree(path)
    return load_weights(abstract_module, weights, path.parent)
