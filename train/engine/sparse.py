"""Row-sparse SGD: many small updates in one compiled call, each to only the rows that it reads."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ...models.layers.tables import Lookup, TableModel
from ..common.progress import log_info
from .devices import AXIS, Runtime, to_host
from .protocols import NO_CONTROL_FLAGS, CallInputs, CallResult, ControlFlags, Scalar, StepMetrics
from .weights import Weights, get_weights

# Updates to one row are summed within a batch, so a frequent word's would overshoot. That row's
# learning rate is reduced until the norms of its updates sum to at most this.
MAX_ROW_UPDATE_NORM = 1.0
NORM_BUCKET_COUNT = 2**13  # rows that collide in a bucket only reduce each other's rate
# The loss is computed for one update in this many: it needs a logarithm for each score, and its
# gradient needs none.
LOSS_INTERVAL_UPDATES = 32


class Updates(NamedTuple):
    """The batch of one sparse step.

    Attributes:
        batches: A named tuple of arrays of shape (updates, rows, ...).
        shared_fields: The fields of `batches` that have no row axis, which every device gets whole.
        update_count: The number of real updates. The others are padding.
    """

    batches: PyTree
    shared_fields: tuple[str, ...]
    update_count: int


class _RowGradients(NamedTuple):
    ids: Int[Array, "*lookups"]
    rate_scales: Float[Array, "*lookups"]
    gradients: Float[Array, "*lookups width"]


def apply_sparse_sgd(
    module: TableModel,
    tables: Weights,
    batch: PyTree,
    learning_rate: Scalar | float,
    trainable_tables: Collection[str],
    across_devices: bool = False,
) -> Weights:
    """Return `tables` after one SGD update on the summed loss of `module` on `batch`.

    Args:
        module: The model, which is used only for its lookups and its loss.
        tables: The embedding tables, by name.
        batch: The examples of one update.
        learning_rate: The rate, which is reduced for rows with large summed updates.
        trainable_tables: The names of the tables to update.
        across_devices: Whether to combine the gradients of all devices, inside `pmap`.
    """
    lookups = module.get_lookups(batch)
    gradients = jax.grad(lambda rows: module.compute_loss(rows, batch)[0])(
        module.gather_rows(tables, batch)
    )
    tables = dict(tables)
    for table_name in trainable_tables:
        row_gradients = [
            _collect_row_gradients(lookup, gradients[name], across_devices)
            for name, lookup in lookups.items()
            if lookup.table == table_name
        ]
        tables[table_name] = _update_table(tables[table_name], row_gradients, learning_rate)
    return tables


def _collect_row_gradients(lookup: Lookup, gradients: Array, across_devices: bool) -> _RowGradients:
    local = _RowGradients(
        lookup.ids, jnp.broadcast_to(lookup.learning_rate_scale, lookup.ids.shape), gradients
    )
    if not across_devices:
        return local
    if lookup.is_replicated:
        return local._replace(gradients=jax.lax.psum(gradients, AXIS))
    return jax.lax.all_gather(local, AXIS, tiled=True)


def _update_table(
    table: Array, row_gradients: Sequence[_RowGradients], learning_rate: Scalar | float
) -> Array:
    norm_sums = jnp.zeros(NORM_BUCKET_COUNT)
    for ids, rate_scales, gradients in row_gradients:
        norms = rate_scales * jnp.linalg.norm(gradients, axis=-1)
        norm_sums = _scatter_add(norm_sums, ids % NORM_BUCKET_COUNT, norms)
    for ids, rate_scales, gradients in row_gradients:
        max_rates = MAX_ROW_UPDATE_NORM / norm_sums[ids % NORM_BUCKET_COUNT]
        rates = rate_scales * jnp.minimum(learning_rate, max_rates)
        table = _scatter_add(table, ids, -rates[..., None] * gradients)
    return table


def _scatter_add(array: Array, indices: Array, values: Array) -> Array:
    """Out-of-range `indices`, which mark padding, are ignored."""
    return array.at[indices].add(values, mode="drop", wrap_negative_indices=False)


class SparseStep:
    """The `CompiledStep` of a `TableModel`.

    Args:
        module: The model with its initial tables.
        row_count: The rows in one update. It is padded to a multiple of the device count, so the
            task must return empty rows for indices from `row_count` on.
        learning_rate: The initial rate, which decays linearly to zero.
        step_count: The length of the run.
        runtime: The devices.
    """

    supports_multi_step = False  # one step already holds many updates
    resident_data = None

    def __init__(
        self,
        module: TableModel,
        row_count: int,
        learning_rate: float,
        step_count: int,
        runtime: Runtime,
    ) -> None:
        self.runtime = runtime
        self._module = module
        self._learning_rate = learning_rate
        self._step_count = step_count
        device_count = len(runtime.devices)
        padded_row_count = math.ceil(row_count / device_count) * device_count
        rows = np.arange(padded_row_count).reshape(device_count, -1)
        self.local_rows = rows[runtime.local_indices]
        self._program = runtime.pmap(
            self._run_updates,
            in_axes=(None, None, None, None, 0, None, 0),
            out_axes=None,
            donate_argnums=0,
        )

    def create_initial_state(self) -> Weights:
        return get_weights(self._module)

    def get_weights(self, state: Weights) -> Weights:
        return to_host(state)

    def log_parameter_counts(self) -> None:
        shapes = {name: table.shape for name, table in self.create_initial_state().items()}
        tables = ", ".join(f"{name} {rows:,} x {width}" for name, (rows, width) in shapes.items())
        log_info(f"Training {sum(map(math.prod, shapes.values())):,} parameters ({tables}).")

    def stage_batches(self, batches: Sequence[Updates], capacity: int = 1) -> CallInputs:
        """Lay out and transfer `batches`, which holds the updates of exactly one step."""
        (updates,) = batches

        def split_rows(array: np.ndarray) -> np.ndarray:
            shape = (len(array), *self.local_rows.shape, *array.shape[2:])
            return array.reshape(shape).swapaxes(0, 1)

        shared_arrays = {name: getattr(updates.batches, name) for name in updates.shared_fields}
        row_arrays = updates.batches._replace(**dict.fromkeys(shared_arrays))
        sharded_arrays = self.runtime.shard(jax.tree.map(split_rows, row_arrays))
        return CallInputs((np.int32(updates.update_count), sharded_arrays, shared_arrays), 1)

    def __call__(
        self,
        state: Weights,
        first_step: int,
        inputs: CallInputs,
        control_flags: ControlFlags = NO_CONTROL_FLAGS,
    ) -> tuple[Weights, CallResult]:
        return self._program(*self._get_arguments(state, first_step, inputs, control_flags))

    def measure_memory(self, state: Weights, inputs: CallInputs) -> int:
        arguments = self._get_arguments(state, 0, inputs, NO_CONTROL_FLAGS)
        return self._program.measure_memory(*arguments)

    def get_working_bytes(self, state: Weights, inputs: CallInputs) -> int:
        return self.measure_memory(state, inputs)

    def _get_arguments(
        self, state: Weights, step: int, inputs: CallInputs, control_flags: ControlFlags
    ) -> tuple[PyTree, ...]:
        device_flags = self.runtime.tile_flags(control_flags)
        return state, np.int32(step), np.int32(self._step_count), *inputs.arrays, device_flags

    def _run_updates(
        self,
        tables: Weights,
        step: Int[Array, ""],
        step_count: Int[Array, ""],
        update_count: Int[Array, ""],
        row_arrays: PyTree,
        shared_arrays: dict[str, Array],
        control_flags: Float[Array, "flags"],
    ) -> tuple[Weights, CallResult]:
        module = self._module
        across_devices = len(self.runtime.devices) > 1

        def get_learning_rate(index: Array | int) -> Scalar:
            remaining_steps = step_count - step - index / jnp.maximum(update_count, 1)
            return self._learning_rate * remaining_steps / step_count

        def get_batch(index: Array) -> PyTree:
            return jax.tree.map(lambda array: array[index], row_arrays._replace(**shared_arrays))

        def accumulate_loss(sample_index: Array, totals: Array) -> Array:
            batch = get_batch(sample_index * LOSS_INTERVAL_UPDATES)
            return totals + jnp.stack(module.compute_loss(module.gather_rows(tables, batch), batch))

        def apply_update(index: Array, tables: Weights) -> Weights:
            batch = get_batch(index)
            learning_rate = get_learning_rate(index)
            return apply_sparse_sgd(
                module, tables, batch, learning_rate, list(tables), across_devices
            )

        sample_count = -(-update_count // LOSS_INTERVAL_UPDATES)
        totals = jax.lax.fori_loop(0, sample_count, accumulate_loss, jnp.zeros(2))
        # The loss must be computed before the tables change, or XLA would copy them.
        tables, totals = jax.lax.optimization_barrier((tables, totals))
        tables = jax.lax.fori_loop(0, update_count, apply_update, tables)
        (loss_sum, weight), flag_counts = jax.lax.psum((totals, control_flags), AXIS)
        metrics = StepMetrics(loss_sum[None], weight[None], None, get_learning_rate(0)[None])
        return tables, CallResult(metrics, flag_counts)
