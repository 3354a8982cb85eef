"""Training data that stays in device memory, so that the host sends only indices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree

from ..common.progress import Progress
from .devices import Runtime

Batch = PyTree  # arrays with one leading row for each example
RowIndices = Int[np.ndarray, "rows"]

TRANSFER_BYTES = 2**30  # of each part of a `LazyRows`


@dataclass(frozen=True)
class LazyRows:
    """An array that is loaded and transferred in parts, since it may not fit in host memory."""

    row_count: int
    load_rows: Callable[[slice], np.ndarray]


@dataclass(frozen=True)
class ResidentData:
    """A task's dataset, and the host and device stages of its `batch(step, rows)`.

    `gather_batch(load_arrays(), sample_batch(step, rows))` equals `task.batch(step, rows)`.
    """

    byte_count: int  # on each device; known without loading
    load_arrays: Callable[[], PyTree]  # a tree of NumPy arrays and `LazyRows`
    sample_batch: Callable[[int, RowIndices], Batch]  # on the host: indices and random parameters
    gather_batch: Callable[[PyTree, Batch], Batch]  # traced into the step

    @classmethod
    def from_rows(
        cls,
        row_count: int,
        take_rows: Callable[[RowIndices], Batch],
        sample: Callable[[int, RowIndices], RowIndices],
    ) -> ResidentData:
        """Describe `row_count` rows of data, whose batch is `take_rows(sample(step, rows))`."""

        def sample_indices(step: int, rows: RowIndices) -> RowIndices:
            return sample(step, rows).astype(np.int32)

        def gather_rows(arrays: PyTree, indices: PyTree) -> Batch:
            return jax.tree.map(lambda array: array[indices], arrays)

        byte_count = row_count * count_bytes(take_rows(np.arange(1)))
        return cls(byte_count, lambda: take_rows(np.arange(row_count)), sample_indices, gather_rows)


def transfer_arrays(data: ResidentData, runtime: Runtime) -> PyTree:
    """Return the arrays of `data`, replicated on this host's devices of `runtime`."""

    def transfer_array(array: PyTree) -> jax.Array:
        if not isinstance(array, LazyRows):
            return runtime.replicate(array)
        part_size = max(1, TRANSFER_BYTES * array.row_count // data.byte_count)
        progress = Progress("Loading", array.row_count, "examples")
        device_array = None
        for start in range(0, array.row_count, part_size):
            part: PyTree = runtime.replicate(array.load_rows(slice(start, start + part_size)))
            if len(part) == array.row_count:
                return part
            if device_array is None:
                shape = (array.row_count, *part.shape[1:])
                device_array = jnp.zeros(shape, part.dtype, device=part.sharding)
            device_array = _write_rows(device_array, part, start).block_until_ready()
            progress.advance(len(part))
        assert device_array is not None
        return device_array

    return jax.tree.map(transfer_array, data.load_arrays())


@partial(jax.jit, donate_argnums=0)
def _write_rows(array: jax.Array, rows: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(array, rows, start, 0)


def count_bytes(tree: PyTree) -> int:
    """Return the total size of the arrays in `tree`. Leaves that are Python values count as 0."""
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tree))
