"""Running a module over many inputs, on this host's devices, with few compiled shapes."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from operator import getitem
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import PyTree

from ...models.kernels.compute import copy_for_inference
from ..common.errors import ExemplaxError
from . import signals
from .devices import Runtime, report_out_of_memory
from .weights import ModuleGraph, Weights, get_weights

Outputs = dict[str, np.ndarray]

MIN_FULL_BATCHES = 4  # on a CPU, an input with fewer full batches uses a smaller batch size

_take_on_device = jax.jit(getitem)


class PreparedModule(NamedTuple):
    """A module in its inference form, with its weights on the devices."""

    graph: ModuleGraph
    weights: Weights


def prepare_for_inference(module: nnx.Module, runtime: Runtime) -> PreparedModule:
    """Convert a copy of `module` to its fastest form on `runtime`, and replicate its weights."""
    module = copy_for_inference(module, runtime.compute)
    return PreparedModule(ModuleGraph(module), runtime.replicate(get_weights(module)))


class BatchedForward:
    """A forward function that is compiled once for all weights of one architecture.

    Args:
        function: Maps a module and a batch to a dictionary of arrays, each with a batch axis.
        runtime: The devices, of which only this host's are used.
        batch_size: The maximum number of rows on each device. The attribute is for all devices.
    """

    _graph: ModuleGraph  # of the module in the current call, which tracing reads

    def __init__(
        self, function: Callable[[Any, PyTree], PyTree], runtime: Runtime, batch_size: int
    ) -> None:
        self.runtime = runtime.local
        self._device_count = len(self.runtime.devices)
        self._max_device_rows = batch_size
        self.batch_size = batch_size * self._device_count

        def apply(weights: Weights, batch: PyTree) -> PyTree:
            return function(self._graph.bind(weights), batch)

        self._program = self.runtime.pmap(apply, in_axes=(None, 0))

    def measure_memory(self, module: PreparedModule, rows: list[PyTree]) -> int:
        """Return the bytes that `module` needs on each device for the batch `rows`."""
        self._graph = module.graph
        return self._program.measure_memory(module.weights, self._stack_rows(rows))

    def __call__(self, module: PreparedModule, inputs: Iterable[PyTree]) -> Iterator[Outputs]:
        """Yield batches of the outputs of `module`, with exactly one row for each of `inputs`.

        Each input is a tree of arrays. `inputs` can also be one array of all rows, on the host or
        on a device.
        """
        self._graph = module.graph
        if isinstance(inputs, np.ndarray | jax.Array):
            batches = self._iter_array_batches(inputs)
        else:
            batches = self._iter_row_batches(inputs)
        pending = None
        with report_out_of_memory(lambda: "lower image_size or context, or pass --device cpu."):
            for batch, row_count in batches:
                signals.raise_if_signaled()
                outputs = self._program(module.weights, batch)
                if pending:  # the devices run this batch while the previous one is consumed
                    yield self._fetch_outputs(*pending)
                pending = outputs, row_count
            if pending:
                yield self._fetch_outputs(*pending)

    def _iter_row_batches(self, inputs: Iterable[PyTree]) -> Iterator[tuple[PyTree, int]]:
        """Yield each padded batch with its number of real rows."""
        iterator = iter(inputs)
        first_rows = list(islice(iterator, MIN_FULL_BATCHES * self.batch_size))
        batch_size = self._select_batch_size(len(first_rows))
        iterator = chain(iter(first_rows), iterator)
        del first_rows  # otherwise they would stay in memory until the last batch
        while rows := list(islice(iterator, batch_size)):
            # A short last batch is padded to the shape that is already compiled.
            padding = [rows[-1]] * (batch_size - len(rows))
            yield self._stack_rows(rows + padding), len(rows)

    def _iter_array_batches(self, array: np.ndarray | jax.Array) -> Iterator[tuple[PyTree, int]]:
        """Yield each padded batch with its number of real rows."""
        row_count = len(array)
        batch_size = self._select_batch_size(row_count)
        for start in range(0, row_count, batch_size):
            indices = np.arange(start, start + batch_size).clip(max=row_count - 1)
            indices = indices.reshape(self._device_count, -1)
            is_on_device = isinstance(array, jax.Array)
            batch = _take_on_device(array, indices) if is_on_device else array[indices]
            yield self.runtime.shard(batch), min(batch_size, row_count - start)

    def _select_batch_size(self, row_count: int) -> int:
        """Return one of three sizes. The medium one holds most small inputs with little padding."""
        device_rows = math.ceil(row_count / self._device_count)
        medium_rows = max(1, self._max_device_rows // 4)
        if self.runtime.is_cpu:
            uses_full_size = device_rows >= MIN_FULL_BATCHES * self._max_device_rows
        else:
            uses_full_size = device_rows > medium_rows
        if uses_full_size:
            return self.batch_size
        return self._device_count * (1 if device_rows == 1 else medium_rows)

    def _stack_rows(self, rows: list[PyTree]) -> PyTree:
        def stack_leaves(*leaves: np.ndarray) -> np.ndarray:
            return np.stack(leaves).reshape(self._device_count, -1, *leaves[0].shape)

        return jax.tree.map(stack_leaves, *rows)

    def _fetch_outputs(self, outputs: dict[str, jax.Array], row_count: int) -> Outputs:
        host_outputs = {
            name: np.concatenate(np.asarray(array))[:row_count] for name, array in outputs.items()
        }
        if not all(np.isfinite(array).all() for array in host_outputs.values()):
            raise create_non_finite_error(self.runtime)
        return host_outputs


def create_non_finite_error(runtime: Runtime) -> ExemplaxError:
    """Return the error for outputs that are NaN or infinite in the precision of `runtime`."""
    return ExemplaxError(
        f"The network's outputs are not finite in {runtime.precision}. Try "
        "--precision float32 or, if it is being trained, a lower --learning-rate."
    )
