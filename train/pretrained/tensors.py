"""Reading safetensors files, and converting their tensors to Exemplax weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from ..common.errors import ExemplaxError
from ..engine.weights import Weights, require_same_tensors
from .checkpoint_files import SHARD_INDEX_FILE, list_weight_files
from .converter import Converter
from .layouts import Shape


@contextmanager
def open_safetensors(file: Path) -> Iterator[safe_open]:
    """Open `file` for reading. Raises `ExemplaxError` if it is missing or damaged."""
    if not file.exists() and file.with_name(SHARD_INDEX_FILE).exists():
        raise ExemplaxError(f"{file.parent} lacks the shard {file.name}. Fetch it again.")
    if not file.exists():
        raise ExemplaxError(
            f"{file.parent} has no {file.name}. Pickled weights are never opened, since that can "
            "run code: save the checkpoint again in the safetensors format."
        )
    try:
        with safe_open(file, "numpy") as reader:
            yield reader
    except (SafetensorError, TypeError, AttributeError) as error:
        raise ExemplaxError(f"{file} is damaged ({error}). Fetch it again.") from None


def read_tensor_names(weights: Path) -> list[str]:
    """Return the tensor names in `weights`, a safetensors file or a shard index."""
    names = []
    for file in list_weight_files(weights):
        with open_safetensors(file) as reader:
            names += reader.keys()
    return names


def read_tensors(
    weights: Path, is_selected: Callable[[str], bool] = lambda name: True
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each name that `is_selected` and its float32 tensor, from a file or shard index."""
    for file in list_weight_files(weights):
        with open_safetensors(file) as reader:
            for name in filter(is_selected, reader.keys()):
                yield name, reader.get_tensor(name).astype(np.float32, copy=False)


def import_weights(file: Path, abstract_weights: Weights, converter: Converter) -> Weights:
    """Return the checkpoint's value for each of `abstract_weights`, on the default device.

    Args:
        file: A safetensors file or a shard index.
        abstract_weights: The shape and dtype of each weight of the model.
        converter: The converter for the checkpoint's family and library.

    Raises:
        ExemplaxError: If a tensor is missing, unexpected or of the wrong shape.
    """
    mappings = converter.map_weights(abstract_weights)

    def get_part_shape(weight_name: str) -> Shape:
        *leading_axes, out_features = abstract_weights[weight_name].shape
        return *leading_axes, out_features // len(mappings[weight_name].names)

    expected_tensors = {
        name: jax.ShapeDtypeStruct(
            layout.get_external_shape(get_part_shape(weight_name)),
            abstract_weights[weight_name].dtype,
        )
        for weight_name, (names, layout) in mappings.items()
        for name in names
    }

    def is_used(stored_name: str) -> bool:
        name = converter.normalize_tensor_name(stored_name)
        return name in expected_tensors or not converter.is_unused_tensor(name)

    tensors = {
        converter.normalize_tensor_name(stored_name): tensor
        for stored_name, tensor in read_tensors(file, is_used)
    }
    require_same_tensors(expected_tensors, tensors, file)

    def pop_weight(weight_name: str) -> np.ndarray:
        names, layout = mappings[weight_name]
        shape = get_part_shape(weight_name)
        parts = [layout.import_tensor(tensors.pop(name), shape) for name in names]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    # Wait for each transfer, so that the next one reuses the memory of the freed tensor.
    return {name: jax.device_put(pop_weight(name)).block_until_ready() for name in mappings}
