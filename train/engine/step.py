"""Optimizer updates, as a pure function of state, batch and key.

A batch is split into micro-batches, which are distributed over the devices. A micro-batch is the
unit of BatchNorm statistics and of dropout keys, so the update depends neither on the number of
devices nor on how many micro-batches a device runs in one pass. The exception is a micro-batch that
does not fit in memory: if the model has no batch statistics it is divided, and gets other keys.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PyTree

from ...models.kernels.compute import Compute, set_compute
from ..common.progress import log_info
from .config import OptimizerConfig, TrainingConfig
from .devices import AXIS, MappedFunction, Runtime, get_signature
from .hosts import run_on_all_hosts
from .optimizer import create_optimizer, get_trainable_roles, matches_patterns
from .passes import PassLayout, list_layouts, select_layout, sum_over_groups, sum_over_passes
from .protocols import NO_CONTROL_FLAGS, CallInputs, CallResult, ControlFlags, Scalar, StepMetrics
from .resident import Batch, ResidentData, count_bytes, transfer_arrays
from .schedule import Schedule, ScheduleParameters
from .weights import ModuleGraph, Weights, get_submodules, get_variables, get_weights

# Maps a module and a batch to the summed loss and its weight. A carry, if there is one, is a third
# argument and a third result.
LossFunction = Callable[..., tuple[PyTree, ...]]

MAX_RESIDENT_FRACTION = 0.5  # of a device's memory
MAX_STEP_FRACTION = 0.92  # the rest is for prefetched batches, validation and fragmentation
WEIGHT_COPY_COUNT = 3  # the initial, the best and the validated weights are on the device as well
# Beyond either limit, scanning over identical blocks costs more step time than it saves compiling.
MAX_SHORT_RUN_STEPS = 1500
MAX_SHORT_RUN_ACTIVATIONS = 2**34


class State(NamedTuple):
    """The arrays that a step updates. A checkpoint saves them under these field names."""

    params: Weights
    statistics: Weights
    optimizer: optax.OptState
    average: Weights  # the moving average of the parameters and statistics; empty if disabled
    carry: PyTree = None  # one leading row for each row of the batch, such as an LSTM's state


class _Constants(NamedTuple):
    """Arguments that stay on the devices. None of their values is part of the compiled program."""

    frozen_weights: Weights
    resident_arrays: PyTree
    seed: np.int32 | Array
    schedule: ScheduleParameters


class _LossOutputs(NamedTuple):
    """The auxiliary outputs of the loss, which are summed over micro-batches as the loss is."""

    weight: Scalar
    statistics: Weights
    carry: PyTree


_BatchTotals = tuple[tuple[Scalar, _LossOutputs], Weights]  # as from `jax.value_and_grad`


class Step:
    """The `CompiledStep` that applies dense gradient updates, on all devices of all hosts.

    Args:
        module: The model with its initial weights. It is not modified.
        loss_function: The loss to minimize.
        config: The batch sizes, the optimizer and the frozen layers.
        runtime: The devices.
        carry: The initial state that `loss_function` passes between steps, or None.
        resident_data: A dataset to keep on the devices. It is ignored on a CPU, and if it exceeds
            `MAX_RESIDENT_FRACTION` of the memory.
    """

    def __init__(
        self,
        module: nnx.Module,
        loss_function: LossFunction,
        config: TrainingConfig,
        runtime: Runtime,
        carry: PyTree = None,
        resident_data: ResidentData | None = None,
    ) -> None:
        self.config = config
        self.runtime = runtime
        self.supports_multi_step = not runtime.is_cpu  # a CPU's convolutions are slower in a loop
        self._loss_function = loss_function
        self._initial_carry = carry

        # The minimum over hosts, because every host must select the same program.
        self._memory_limit = min(run_on_all_hosts(lambda: runtime.memory_limit))
        max_resident_bytes = MAX_RESIDENT_FRACTION * self._memory_limit
        if runtime.is_cpu or (resident_data and resident_data.byte_count > max_resident_bytes):
            resident_data = None
        self.resident_data = resident_data

        module = _copy_for_training(module, config, runtime.compute)
        self._graph = ModuleGraph(module)
        self._initial_weights = get_weights(module)
        self._statistic_names = _list_updated_statistics(module)
        # Inside a loop, the gradient of `nnx.Conv` is many times slower on a CPU.
        self._unrolls_passes = runtime.is_cpu and any(
            isinstance(layer, nnx.Conv) for layer in get_submodules(module).values()
        )

        self._roles = get_trainable_roles(module, config.freeze)
        self._decayed_names = {
            name for name, role in self._roles.items() if role in config.decay_roles
        }
        schedule = config.schedule.create_schedule()
        self._optimizer = self._create_optimizer(schedule)

        updated_names = {*self._roles, *self._statistic_names}
        frozen_weights = {
            name: array
            for name, array in self._initial_weights.items()
            if name not in updated_names
        }
        resident_arrays = transfer_arrays(resident_data, runtime) if resident_data else None
        self._constants = runtime.replicate(
            _Constants(frozen_weights, resident_arrays, np.int32(config.seed), schedule.parameters)
        )

        # The micro-batch count is padded to a multiple of the device count. Padding micro-batches
        # repeat earlier rows, and have weight 0.
        device_count = len(runtime.devices)
        micro_batch_size = config.micro_batch_size
        micro_batches_per_device = math.ceil(config.batch_size / (micro_batch_size * device_count))
        rows_per_device = micro_batches_per_device * micro_batch_size
        rows = np.arange(device_count * rows_per_device).reshape(device_count, rows_per_device)
        self.local_rows = rows[runtime.local_indices] % config.batch_size
        self._first_rows = runtime.shard(rows[runtime.local_indices, 0].astype(np.int32))

        can_split = not self._statistic_names
        self._layouts = list_layouts(rows_per_device, micro_batch_size, can_split=can_split)
        self._sequential_layout = PassLayout(micro_batches_per_device, 1, micro_batch_size)
        self._selected_layouts: dict[Hashable, PassLayout] = {}
        self._get_program = cache(self._create_program)

    def create_initial_state(self) -> State:
        params = {name: self._initial_weights[name] for name in self._roles}
        statistics = {name: self._initial_weights[name] for name in self._statistic_names}
        average = params | statistics if self.config.weight_average else {}
        state = self.runtime.snapshot(State(params, statistics, (), average, self._initial_carry))
        return state._replace(optimizer=jax.jit(self._optimizer.init)(params))

    def get_weights(self, state: State) -> Weights:
        """Return a copy of all weights in `state`, from the moving average if there is one."""
        updated_weights = state.average or (state.params | state.statistics)
        return self._initial_weights | self.runtime.snapshot(updated_weights)

    def close(self) -> None:
        """Free the device memory that this holds. JAX's caches keep the step itself alive."""
        del self._constants, self._initial_weights, self._loss_function, self.resident_data

    def log_parameter_counts(self) -> None:
        def format_size(names: Iterable[str]) -> str:
            return f"{sum(self._initial_weights[name].size for name in names):,}"

        names_by_role: dict[str, list[str]] = {}
        for name, role in self._roles.items():
            names_by_role.setdefault(role, []).append(name)
        sizes = ", ".join(f"{format_size(names)} {role}" for role, names in names_by_role.items())
        log_info(
            f"Training {format_size(self._roles)} parameters "
            f"({sizes}; {format_size(self._decayed_names)} are decayed)."
        )

    def stage_batches(self, batches: Sequence[Batch], capacity: int = 1) -> CallInputs:
        """Lay out and transfer consecutive `batches` of `local_rows`, padded to `capacity` steps.

        With `resident_data` they are the results of its `sample_batch`.
        """
        device_count, row_count = self.local_rows.shape

        def stack_steps(*leaves: np.ndarray) -> np.ndarray:
            shape = (device_count, 1, row_count, *leaves[0].shape[1:])
            if capacity == 1:
                return leaves[0].reshape(shape)  # without a copy
            padded_leaves = leaves + leaves[-1:] * (capacity - len(leaves))
            return np.concatenate([leaf.reshape(shape) for leaf in padded_leaves], axis=1)

        return CallInputs(self.runtime.shard(jax.tree.map(stack_steps, *batches)), len(batches))

    def __call__(
        self,
        state: State,
        first_step: int,
        inputs: CallInputs,
        control_flags: ControlFlags = NO_CONTROL_FLAGS,
    ) -> tuple[State, CallResult]:
        """Take `inputs.step_count` steps from `first_step`. The buffers of `state` are donated."""
        program = self._get_program(self.select_layout(state, inputs))
        return program(*self._get_arguments(state, first_step, inputs, control_flags))

    def select_layout(self, state: State, inputs: CallInputs) -> PassLayout:
        """Return the layout with the fewest passes for which `state` and `inputs` fit in memory.

        A CPU runs one micro-batch in each pass, which then stays in its cache.
        """
        if self.runtime.is_cpu:
            return self._sequential_layout
        signature = get_signature(inputs.arrays)
        if signature not in self._selected_layouts:
            reserved_bytes = WEIGHT_COPY_COUNT * count_bytes(self._initial_weights)
            limit = max(0.0, MAX_STEP_FRACTION * self._memory_limit - reserved_bytes)
            measure_memory = partial(self._measure_layout_memory, state, inputs)
            layout = select_layout(self._layouts, measure_memory, limit)
            if layout.pass_count > 1:
                log_info(
                    f"Accumulating gradients over {layout.pass_count} passes of "
                    f"{layout.rows_per_pass:,} rows, to fit in device memory."
                )
            self._selected_layouts[signature] = layout
        return self._selected_layouts[signature]

    def measure_memory(self, state: State, inputs: CallInputs) -> int:
        return self._measure_layout_memory(state, inputs, self.select_layout(state, inputs))

    def get_working_bytes(self, state: State, inputs: CallInputs) -> int:
        byte_count = self.measure_memory(state, inputs) - count_bytes(self._constants)
        return byte_count * self.select_layout(state, inputs).pass_count

    def _measure_layout_memory(self, state: State, inputs: CallInputs, layout: PassLayout) -> int:
        arguments = self._get_arguments(state, 0, inputs, NO_CONTROL_FLAGS)
        return self._get_program(layout).measure_memory(*arguments)

    def _get_arguments(
        self, state: State, first_step: int, inputs: CallInputs, control_flags: ControlFlags
    ) -> tuple[PyTree, ...]:
        step_range = np.array([first_step, inputs.step_count], np.int32)
        device_flags = self.runtime.tile_flags(control_flags)
        return state, self._constants, step_range, inputs.arrays, self._first_rows, device_flags

    def _create_optimizer(self, schedule: Schedule) -> optax.GradientTransformation:
        dtype = self.runtime.compute.dtype
        return create_optimizer(self.config.optimizer, schedule, self._decayed_names, dtype)

    def _create_program(self, layout: PassLayout) -> MappedFunction:
        def train_steps(
            state: State,
            constants: _Constants,
            step_range: Int[Array, "2"],
            batches: Batch,
            first_row: Int[Array, ""],
            control_flags: Float[Array, "flags"],
        ) -> tuple[State, CallResult]:
            first_step, step_count = step_range
            capacity = len(jax.tree.leaves(batches)[0])

            def train_step(
                index: Array | int, loop_carry: tuple[State, StepMetrics]
            ) -> tuple[State, StepMetrics]:
                state, call_metrics = loop_carry
                batch = jax.tree.map(lambda array: array[index], batches)
                step = first_step + index
                totals = self._sum_gradients(layout, state, constants, step, batch, first_row)
                state, metrics = self._apply_gradients(state, constants.schedule, step, totals)
                call_metrics = jax.tree.map(
                    lambda values, value: values.at[index].set(value), call_metrics, metrics
                )
                return state, call_metrics

            zeros = jnp.zeros(capacity)
            metrics = StepMetrics(zeros, zeros, zeros, zeros if self.config.uses_schedule else None)
            if capacity == 1:
                state, metrics = train_step(0, (state, metrics))
            else:
                state, metrics = jax.lax.fori_loop(0, step_count, train_step, (state, metrics))
            return state, CallResult(metrics, self._sum_over_devices(control_flags))

        in_axes = (None, None, None, 0, 0, 0)
        return self.runtime.pmap(train_steps, in_axes=in_axes, out_axes=None, donate_argnums=0)

    def _get_accelerator_compute(self, layout: PassLayout) -> Compute:
        """Allow scanning over blocks if few activations pass through them in the whole run."""
        step_count = self.config.loop.step_count
        max_scan_size = 0
        if step_count <= MAX_SHORT_RUN_STEPS:
            forward_count = step_count * layout.pass_count * layout.group_count
            max_scan_size = MAX_SHORT_RUN_ACTIVATIONS // forward_count
        is_vectorized = layout.group_count > 1
        return replace(self.runtime.compute, vectorized=is_vectorized, max_scan_size=max_scan_size)

    def _sum_gradients(
        self,
        layout: PassLayout,
        state: State,
        constants: _Constants,
        step: Int[Array, ""],
        batch: Batch,
        first_row: Int[Array, ""],
    ) -> _BatchTotals:
        """Sum over all devices. This device's `batch` starts at `first_row` of the whole batch."""
        step_key = jax.random.fold_in(jax.random.key(constants.seed), step)
        micro_batch_size = layout.micro_batch_size
        micro_batch_count = self.config.batch_size // micro_batch_size

        def read_carry(index: Array, rows: Array) -> Array:
            return rows.reshape(micro_batch_count, micro_batch_size, *rows.shape[1:])[index]

        def write_carry(index: Array, rows: Array) -> Array:
            """Each micro-batch fills only its rows, so that their sum is the whole carry."""
            zeros = jnp.zeros((micro_batch_count, *rows.shape), rows.dtype)
            return jnp.concatenate(zeros.at[index].set(rows, mode="drop"))

        def compute_loss(
            params: Weights, micro_batch: tuple[Batch, Array]
        ) -> tuple[Scalar, _LossOutputs]:
            examples, index = micro_batch
            if self.resident_data:
                examples = self.resident_data.gather_batch(constants.resident_arrays, examples)
            key = jax.random.fold_in(step_key, index)
            module = self._graph.bind(params | state.statistics | constants.frozen_weights, key)
            if not self.runtime.is_cpu:
                set_compute(module, self._get_accelerator_compute(layout))
            if state.carry is None:
                loss_sum, weight = self._loss_function(module, examples)
                carry = None
            else:
                carry = jax.tree.map(partial(read_carry, index), state.carry)
                loss_sum, weight, carry = self._loss_function(module, examples, carry)
                carry = jax.tree.map(partial(write_carry, index), carry)
            weights = get_weights(module)
            mask = jnp.float32(index < micro_batch_count)  # 0 for a padding micro-batch
            statistics = {name: weights[name] * mask for name in self._statistic_names}
            return loss_sum * mask, _LossOutputs(weight * mask, statistics, carry)

        def compute_pass_loss(
            params: Weights, micro_batches: PyTree
        ) -> tuple[Scalar, _LossOutputs]:
            return sum_over_groups(partial(compute_loss, params), micro_batches)

        run_pass = partial(jax.value_and_grad(compute_pass_loss, has_aux=True), state.params)
        grid = layout.pass_count, layout.group_count
        examples = jax.tree.map(
            lambda array: array.reshape(*grid, micro_batch_size, *array.shape[1:]), batch
        )
        indices = first_row // micro_batch_size + jnp.arange(math.prod(grid)).reshape(grid)
        totals = sum_over_passes(run_pass, (examples, indices), self._unrolls_passes)
        return self._sum_over_devices(totals)

    def _apply_gradients(
        self,
        state: State,
        schedule_parameters: ScheduleParameters,
        step: Int[Array, ""],
        totals: _BatchTotals,
    ) -> tuple[State, StepMetrics]:
        config = self.config
        (loss_sum, (weight, statistics, carry)), gradient_sums = totals
        gradients = optax.tree.scale(1 / jnp.where(weight > 0, weight, 1), gradient_sums)
        micro_batch_count = config.batch_size // config.micro_batch_size
        statistics = jax.tree.map(lambda total: total / micro_batch_count, statistics)

        schedule = Schedule(config.schedule.kind, schedule_parameters)
        if isinstance(config.optimizer, OptimizerConfig):
            optimizer = self._create_optimizer(schedule)
        else:  # a custom optimizer is built once, outside any trace, from concrete parameters
            optimizer = self._optimizer
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
        params: PyTree = optax.apply_updates(state.params, updates)
        learning_rate = schedule(step) if config.uses_schedule else None
        metrics = StepMetrics(loss_sum, weight, optax.tree.norm(gradients), learning_rate)

        # The decay starts low, so that the initial weights soon stop contributing to the average.
        decay = jnp.minimum(config.weight_average, (1 + step) / (10 + step))
        new_weights = params | statistics
        average = {
            name: decay * previous + (1 - decay) * new_weights[name]
            for name, previous in state.average.items()
        }
        return State(params, statistics, optimizer_state, average, carry), metrics

    def _sum_over_devices[T](self, tree: T) -> T:
        """On one device, `psum` would still copy every gradient."""
        return jax.lax.psum(tree, AXIS) if len(self.runtime.devices) > 1 else tree


def _copy_for_training(module: nnx.Module, config: TrainingConfig, compute: Compute) -> nnx.Module:
    """Return a copy in training mode, whose frozen norm layers use their running statistics."""
    module = nnx.clone(module)
    module.train()
    set_compute(module, compute)
    for path, layer in get_submodules(module).items():
        if config.freeze_norm or matches_patterns(path, config.freeze):
            layer.set_attributes(use_running_average=True, raise_if_not_found=False)
    return module


def _list_updated_statistics(module: nnx.Module) -> list[str]:
    """Return the floating-point variables other than parameters that a forward pass may update."""
    layers = get_submodules(module)
    names = []
    for name, variable in get_variables(module).items():
        if isinstance(variable, nnx.Param | nnx.RngState):
            continue
        # Flax's convention: any layer, including a user's, may have this attribute.
        is_frozen = getattr(layers.get(name.rpartition(".")[0]), "use_running_average", False)
        if not is_frozen and jnp.issubdtype(variable.get_value().dtype, jnp.floating):
            names.append(name)
    return names
