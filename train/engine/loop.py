"""The training loop that every task shares: steps, validation, early stopping and resuming."""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import asdict
from itertools import compress
from operator import itemgetter
from typing import NamedTuple

import jax
import msgspec
import numpy as np
from flax import nnx

from ..common.allocator import limit_retained_memory
from ..common.errors import ExemplaxError, Interrupted
from ..common.progress import Progress, log_info, log_status
from ..config.settings import Settings
from ..storage.run_directory import RunDirectory
from . import signals
from .checkpoints import CheckpointWriter
from .config import LoopConfig, TrainingConfig, resolve_loop_config, resolve_training_config
from .devices import Runtime, get_signature, to_host
from .hosts import is_primary, run_on_all_hosts, run_on_primary
from .log import TrainingLog, create_validation_row
from .passes import StepMemoryError
from .prefetch import MAX_STEPS_PER_CALL, iter_call_inputs
from .protocols import (
    BatchSource,
    CallInputs,
    CallResult,
    CompiledStep,
    ControlFlags,
    Objective,
    StepMetrics,
    SupportsCarry,
    SupportsClose,
    SupportsResidentData,
)
from .resident import Batch
from .resume import restore_latest_checkpoint
from .sparse import SparseStep
from .step import Step
from .timing import Profiler, ThroughputMeter, iter_with_wait_times
from .weights import Weights, flatten_by_path

LOG_INTERVAL_STEPS = MAX_STEPS_PER_CALL
MAX_VALIDATION_COUNT = 100
MAX_DISPATCH_AHEAD_SECONDS = 0.05
MIN_REPORTED_WAIT_FRACTION = 0.05  # of the time between validations


def train_module(
    module: nnx.Module,
    objective: Objective,
    settings: Settings,
    runtime: Runtime,
    directory: RunDirectory,
) -> Weights:
    """Train `module`, or resume from the newest checkpoint, and return the best weights.

    Args:
        module: The model with its initial weights. It is not modified.
        objective: The batches, the loss and the validation.
        settings: Settings whose batch sizes and learning rate are resolved.
        runtime: The devices.
        directory: Where the log and the checkpoints are written.

    Raises:
        Interrupted: A signal stopped training, after a checkpoint was saved.
    """

    def run_loop(step: Step) -> Weights:
        with signals.defer_signals():
            return _TrainingLoop(step, objective, step.config.loop, directory).run()

    return run_with_step(run_loop, module, objective, settings, runtime)


def train_sparse(
    step: SparseStep,
    source: BatchSource,
    settings: Settings,
    directory: RunDirectory,
) -> tuple[Weights, float]:
    """Run the row-sparse `step` on the batches of `source`, as `train_module` does a dense one.

    Returns the last weights and the last logged loss.
    """
    config = resolve_loop_config(settings, source.steps_per_epoch)
    with signals.defer_signals():
        loop = _TrainingLoop(step, source, config, directory)
        return loop.run(), loop.loop_state.logged_loss


def run_with_step[T](
    action: Callable[[Step], T],
    module: nnx.Module,
    objective: Objective,
    settings: Settings,
    runtime: Runtime,
) -> T:
    """Return `action(create_step(module, objective, settings, runtime))`, and close the step.

    If resident data leaves the step too little memory, `action` is retried with streamed data.
    """
    config = resolve_training_config(settings, objective.steps_per_epoch)
    with closing(_build_step(module, objective, config, runtime, allow_resident=True)) as step:
        try:
            return action(step)
        except StepMemoryError:
            if not step.resident_data:
                raise
    log_info("The dataset and the step do not fit in device memory together. Streaming the data.")
    with closing(_build_step(module, objective, config, runtime, allow_resident=False)) as step:
        return action(step)


def create_step(
    module: nnx.Module, objective: Objective, settings: Settings, runtime: Runtime
) -> Step:
    """Return the step that trains `module` on `objective` with `settings`, on `runtime`."""
    config = resolve_training_config(settings, objective.steps_per_epoch)
    return _build_step(module, objective, config, runtime, allow_resident=True)


def _build_step(
    module: nnx.Module,
    objective: Objective,
    config: TrainingConfig,
    runtime: Runtime,
    *,
    allow_resident: bool,
) -> Step:
    carry = objective.carry if isinstance(objective, SupportsCarry) else None
    resident_data = None
    if allow_resident and isinstance(objective, SupportsResidentData):
        resident_data = objective.resident_data
    return Step(module, objective.compute_loss, config, runtime, carry, resident_data)


def get_batch_loader[StateType](
    step: CompiledStep[StateType], source: BatchSource
) -> Callable[[int], Batch]:
    """Return the function from a step index to this host's part of that batch of `source`."""
    load_rows = step.resident_data.sample_batch if step.resident_data else source.load_batch
    rows = step.local_rows.ravel()
    return lambda step_index: load_rows(step_index, rows)


def get_validation_interval(step_count: int, steps_per_epoch: int) -> int:
    """Return the steps between validations: whole epochs, for `MAX_VALIDATION_COUNT` at most."""
    return steps_per_epoch * math.ceil(step_count / steps_per_epoch / MAX_VALIDATION_COUNT)


class _PendingCall(NamedTuple):
    """A call that has been dispatched, and whose result has not been read."""

    result: CallResult
    step_count: int
    wait_seconds: float  # for its inputs


class _TrainingLoop[StateType]:
    """One run of `step` over `source`, from the newest checkpoint in `directory`.

    Calls are dispatched ahead of reading their results, so `loop_state` lags behind `state`.
    Validating and saving first read every pending result.
    """

    def __init__(
        self,
        step: CompiledStep[StateType],
        source: BatchSource,
        config: LoopConfig,
        directory: RunDirectory,
    ) -> None:
        self.step = step
        self.source = source
        self.config = config
        self.directory = directory
        # Without an objective there is no validation, so only the timer and signals cause a save.
        self.objective = source if isinstance(source, Objective) else None
        self.validation_interval = get_validation_interval(
            config.step_count, source.steps_per_epoch
        )
        step.log_parameter_counts()

        restored = restore_latest_checkpoint(directory.checkpoints_path, step)
        self.loop_state = restored.loop_state
        self.best_weights = restored.best_weights
        first_step = self.loop_state.step
        if first_step:
            log_status(f"Resuming from step {first_step:,} of {config.step_count:,}.")
        self.state = step.runtime.replicate(restored.state)
        directory.start_time -= self.loop_state.seconds

        self.log = TrainingLog(directory.path, self.loop_state.log_rows)
        self.checkpoint_writer = CheckpointWriter(directory.checkpoints_path)
        self.last_saved_step = first_step
        self.last_save_time = time.monotonic()
        self.progress = Progress("Training", config.step_count, "steps", first_step)
        self.pending_calls: deque[_PendingCall] = deque()
        self.compiled_signatures: set[Hashable] = set()
        # The control flags that the step has returned, on which all hosts agree
        self.stop_signal = 0
        self.is_save_requested = False
        self.log_meter = ThroughputMeter()  # since the last log row
        self.validation_meter = ThroughputMeter()  # since the last validation
        is_profiled = config.profile and is_primary()
        remaining_steps = range(first_step, config.step_count)
        self.profiler = Profiler(
            directory.path / "profile", remaining_steps if is_profiled else range(0)
        )

    def run(self) -> Weights:
        try:
            if not self.loop_state.ended:
                self._run_steps()
            if self.objective:
                self._save_checkpoint()
            run_on_all_hosts(signals.raise_if_signaled)  # for a signal after the last control flags
        except Interrupted as interruption:
            self._save_checkpoint()
            run_on_primary(self.checkpoint_writer.wait_for_save)
            raise Interrupted(
                interruption.signal_number,
                f"Stopped at step {self.loop_state.step:,} of {self.config.step_count:,}. "
                "Run the same command to resume.",
            ) from None
        finally:
            with closing(self.log), closing(self.profiler):
                if isinstance(self.source, SupportsClose):
                    self.source.close()
                self.checkpoint_writer.wait_for_save()
        return self._get_best_weights()

    def _run_steps(self) -> None:
        next_step = self.loop_state.step
        steps = range(next_step, self.config.step_count)
        load_batch = get_batch_loader(self.step, self.source)
        calls = iter_call_inputs(self.step, load_batch, self.state, steps, self.validation_interval)
        with closing(calls):
            self._validate_if_due()  # a signal may have interrupted the last validation
            for inputs, wait_seconds in iter_with_wait_times(calls):
                if self._should_stop_early():
                    log_status(
                        f"Stopping early: no improvement in {self.config.patience} validations."
                    )
                    return
                self._dispatch_call(next_step, inputs, wait_seconds)
                next_step += inputs.step_count
                if (
                    self._is_validation_step(next_step)
                    or self.stop_signal
                    or self.is_save_requested
                ):
                    self._synchronize_with_devices()
                self.checkpoint_writer.raise_if_failed()

    def _dispatch_call(self, first_step: int, inputs: CallInputs, wait_seconds: float) -> None:
        signature = get_signature(inputs.arrays)
        if signature not in self.compiled_signatures:
            self.compiled_signatures.add(signature)
            self._compile_step(inputs, wait_seconds)
            wait_seconds = 0.0
        control_flags = self._get_control_flags()
        self.profiler.update_trace(first_step, self.state)
        self.state, result = self.step(self.state, first_step, inputs, control_flags)
        self.pending_calls.append(_PendingCall(result, inputs.step_count, wait_seconds))
        pending_steps = first_step + inputs.step_count - self.loop_state.step
        if any(control_flags) or pending_steps > self._get_max_pending_steps():
            self._read_results(max_pending_calls=1)  # the devices run the newest call meanwhile

    def _synchronize_with_devices(self) -> None:
        """Read every pending result, then stop, validate or save as required."""
        self._read_results(max_pending_calls=0)
        if self.stop_signal:
            raise Interrupted(self.stop_signal)
        self._validate_if_due()
        # Only on a CPU: an accelerator's first epoch can be shorter than the save after it.
        is_first_save = self.objective and self.step.runtime.is_cpu and not self.last_saved_step
        if self.is_save_requested or is_first_save:
            self._save_checkpoint()

    def _get_control_flags(self) -> ControlFlags:
        is_save_due = time.monotonic() - self.last_save_time >= self.config.save_seconds
        return (
            is_save_due,
            *(signals.get_pending_signal() == number for number in signals.STOP_SIGNALS),
        )

    def _compile_step(self, inputs: CallInputs, wait_seconds: float) -> None:
        """Compile for the shapes of `inputs`. Throughput excludes this and `wait_seconds`."""
        start_time = time.monotonic() - wait_seconds
        step_bytes = self.step.measure_memory(self.state, inputs)
        if self.step.runtime.devices[0].platform == "cpu":
            limit_retained_memory(step_bytes)
        for meter in (self.log_meter, self.validation_meter):
            meter.exclude_time(time.monotonic() - start_time)

    def _get_max_pending_steps(self) -> int:
        """Return how far dispatch may run ahead, which is further for faster steps."""
        if jax.process_count() > 1:  # every host must read a result at the same step
            return 1
        meter = self.validation_meter
        step_count = meter.step_count * MAX_DISPATCH_AHEAD_SECONDS / meter.elapsed_seconds
        return min(LOG_INTERVAL_STEPS, max(1, int(step_count)))

    def _read_results(self, max_pending_calls: int) -> None:
        while len(self.pending_calls) > max_pending_calls:
            result, step_count, wait_seconds = self.pending_calls.popleft()
            metrics, flag_counts = jax.device_get(result)
            save_flag, *stop_flags = flag_counts > 0
            self.is_save_requested = self.is_save_requested or save_flag
            self.stop_signal = max([self.stop_signal, *compress(signals.STOP_SIGNALS, stop_flags)])
            for index in range(step_count):
                step_metrics = jax.tree.map(itemgetter(index), metrics)
                self._record_step(step_metrics, wait_seconds / step_count)

    def _record_step(self, metrics: StepMetrics, wait_seconds: float) -> None:
        loop_state = self.loop_state
        # A sparse step's weight covers only the sample of updates whose loss it computes.
        example_count = float(metrics.weight) if self.objective else 0.0
        for meter in (self.log_meter, self.validation_meter):
            meter.record_step(example_count, wait_seconds)
        loop_state.step += 1
        self._require_finite(metrics.loss_sum + (metrics.gradient_norm or 0))
        loop_state.loss_sum += float(metrics.loss_sum)
        loop_state.weight += float(metrics.weight)
        if loop_state.step % LOG_INTERVAL_STEPS == 0 or self._is_validation_step(loop_state.step):
            self._write_log_row(metrics)
        note = f", loss {loop_state.logged_loss:.3f}" if self.log.row_count else ""
        self.progress.advance(note=note)

    def _write_log_row(self, metrics: StepMetrics) -> None:
        loop_state = self.loop_state
        loop_state.logged_loss = loop_state.loss_sum / (loop_state.weight or 1)
        loop_state.loss_sum = 0.0
        loop_state.weight = 0.0
        row = {
            "epoch": loop_state.step / self.source.steps_per_epoch,
            "loss": loop_state.logged_loss,
        }
        if metrics.learning_rate is not None:
            row["learning_rate"] = float(metrics.learning_rate)
        if metrics.gradient_norm is not None:
            row["gradient_norm"] = float(metrics.gradient_norm)
        self.log.write_row(loop_state.step, row | self.log_meter.compute_rates())
        self.log_meter.reset()

    def _is_validation_step(self, step: int) -> bool:
        return step % self.validation_interval == 0 or step == self.config.step_count

    def _validate_if_due(self) -> None:
        step = self.loop_state.step
        if step == self.loop_state.validated_step or not self._is_validation_step(step):
            return
        message = self._format_epoch_summary()
        if self.objective:
            weights = self.step.get_weights(self.state)
            if metrics := self.objective.validate(weights):
                self._require_finite(metrics.get("loss", 0))
                self.log.write_row(step, create_validation_row(metrics))
                message += f", validation {self.objective.format_headline(metrics)}"
                self._update_best_weights(self.objective, weights, metrics)
        self.loop_state.validated_step = step
        self.validation_meter.reset()
        self.log_meter.reset()
        log_status(message)

    def _format_epoch_summary(self) -> str:
        epoch = math.ceil(self.loop_state.step / self.source.steps_per_epoch)
        epoch_count = math.ceil(self.config.step_count / self.source.steps_per_epoch)
        meter = self.validation_meter
        summary = (
            f"Epoch {epoch}/{epoch_count}: loss {self.loop_state.logged_loss:.3f}, "
            f"{meter.compute_rates()['steps_per_second']:,.3g} steps/s"
        )
        if meter.wait_seconds > max(1.0, MIN_REPORTED_WAIT_FRACTION * meter.elapsed_seconds):
            summary += f", {meter.wait_seconds:,.0f} s spent waiting for data"
        return summary

    def _update_best_weights(
        self, objective: Objective, weights: Weights, metrics: dict[str, float]
    ) -> None:
        loop_state = self.loop_state
        loop_state.validations_since_best += 1
        score = objective.get_selection_score(metrics)
        if self.best_weights and loop_state.best_merit and len(loop_state.best_merit) != len(score):
            # The checkpoint ranked its weights by other metrics, so score them again.
            best_metrics = objective.validate(self.best_weights)
            loop_state.best_merit = objective.get_selection_score(best_metrics)
        if loop_state.best_merit is None or score > loop_state.best_merit:
            loop_state.best_merit = score
            loop_state.validations_since_best = 0
            self.best_weights = weights

    def _should_stop_early(self) -> bool:
        return self.loop_state.validations_since_best >= self.config.patience

    def _require_finite(self, value: float | jax.Array) -> None:
        if math.isfinite(value):
            return
        message = f"The loss is not finite at step {self.loop_state.step:,}."
        if self.last_saved_step:
            message += f" The checkpoint of step {self.last_saved_step:,} is kept."
        remedy = "Start a new run with a lower --learning-rate"
        if self.objective:  # a sparse step has no clipping setting
            remedy += ", or with --set clip_norm=1"
        raise ExemplaxError(f"{message} {remedy}.")

    def _get_best_weights(self) -> Weights:
        return self.best_weights or self.step.get_weights(self.state)

    def _save_checkpoint(self) -> None:
        loop_state = self.loop_state
        if loop_state.step > self.last_saved_step:
            is_complete = loop_state.validated_step == self.config.step_count
            loop_state.ended = is_complete or self._should_stop_early()
            trees = {"weights": jax.device_get(self._get_best_weights())}
            if not loop_state.ended:
                trees["trainer"] = flatten_by_path(to_host(self.state))
            # A step's loss precedes its update, so a finite loss does not imply finite weights.
            self._require_finite(sum(leaf.sum(dtype=np.float64) for leaf in jax.tree.leaves(trees)))
            loop_state.log_rows = self.log.row_count
            loop_state.seconds = time.monotonic() - self.directory.start_time
            contents = {
                **self.source.get_model_files(),
                **trees,
                "position.json": msgspec.json.encode(asdict(loop_state)),
            }
            self.checkpoint_writer.start_save(loop_state.step, contents)
        self.last_saved_step = loop_state.step
        self.last_save_time = time.monotonic()
        self.is_save_requested = False
