"""Measuring the memory and duration of a run, for a dry run to report."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from operator import attrgetter
from typing import NamedTuple, Protocol

import jax
from flax import nnx

from ..config.settings import Settings
from .devices import Runtime
from .loop import get_batch_loader, run_with_step
from .prefetch import MAX_PREFETCH_THREADS, iter_call_inputs
from .protocols import BatchSource, CompiledStep, Objective
from .step import Step

MEASUREMENT_SECONDS = 1.5  # the duration of each measurement


@dataclass(frozen=True)
class Plan:
    """The estimated cost of a run.

    Attributes:
        batch_size: The size of one batch, in `unit`.
        steps: The step count, which is 0 for a linear probe.
        memory_bytes: The memory on each device.
        loader_rate: The data loader's throughput, in `unit` per second.
        model_rate: The model's throughput, in `unit` per second.
        seconds: The estimated duration.
        note: Text that follows the printed duration.
        unit: The plural noun for what a batch holds.
    """

    batch_size: int
    steps: int
    memory_bytes: int
    loader_rate: float
    model_rate: float
    seconds: float
    note: str = ""
    unit: str = "images"

    @property
    def limit(self) -> str:
        """The slower of "loader" and "model"."""
        return "loader" if self.loader_rate < self.model_rate else "model"

    def __str__(self) -> str:
        bottleneck = f"the {self.limit}"
        if self.limit == "loader" and self.unit == "images":
            bottleneck += " (`exemplax pack` makes it faster)"
        lines = {
            "Batch": f"{self.batch_size:,} {self.unit}",
            "Steps": f"{self.steps:,}" if self.steps else "0 (a linear probe on cached features)",
            "Memory": f"{self.memory_bytes / 1e9:.2f} GB on each device",
            "Loader": f"{self.loader_rate:,.1f} {self.unit}/s",
            "Model": f"{self.model_rate:,.1f} {self.unit}/s",
            "Limit": bottleneck,
            "Estimated time": f"{timedelta(seconds=round(self.seconds))}{self.note}",
        }
        return "\n".join(f"{title}: {value}" for title, value in lines.items())


class StepRates(NamedTuple):
    """The memory on each device, and the loader's and the model's steps per second."""

    memory_bytes: int
    loader_rate: float
    model_rate: float


class TrainableModel(Protocol):
    """A module with the devices that it runs on."""

    @property
    def module(self) -> nnx.Module: ...

    @property
    def runtime(self) -> Runtime: ...


class ConfiguredObjective(Objective, Protocol):
    """An objective that holds the resolved settings of its run."""

    @property
    def settings(self) -> Settings: ...


def measure_step_rates[StateType](
    step: CompiledStep[StateType], source: BatchSource, first_step: int = 0
) -> StepRates:
    """Time the loader of `task` and the compiled `step` separately, from `first_step`."""
    state = step.runtime.replicate(step.create_initial_state())
    load_batch = get_batch_loader(step, source)
    steps = range(first_step, 2**31)
    with closing(iter_call_inputs(step, load_batch, state, steps, steps.stop)) as calls:
        # The first call ends at a multiple of the call length, so it can be short.
        inputs = max(islice(calls, 2), key=attrgetter("step_count"))
        memory_bytes = step.measure_memory(state, inputs)

        def load_calls() -> int:
            return sum(call.step_count for call in islice(calls, 1 + MAX_PREFETCH_THREADS))

        loader_rate = measure_rate(load_calls)
    pending_result = None

    def run_call() -> int:
        """As in training, one call is dispatched while the one before it runs."""
        nonlocal state, pending_result
        previous_result = pending_result
        state, pending_result = step(state, 0, inputs)
        jax.block_until_ready(pending_result if step.runtime.is_cpu else previous_result)
        return inputs.step_count

    run_call()
    return StepRates(memory_bytes, loader_rate, measure_rate(run_call))


def measure_steps[StateType](
    step: CompiledStep[StateType],
    source: BatchSource,
    step_count: int,
    units_per_step: float,
    unit: str,
) -> Plan:
    """Plan `step_count` runs of `step` on `source`, each over `units_per_step` of `unit`."""
    rates = measure_step_rates(step, source)
    return Plan(
        batch_size=round(units_per_step),
        steps=step_count,
        memory_bytes=rates.memory_bytes,
        loader_rate=units_per_step * rates.loader_rate,
        model_rate=units_per_step * rates.model_rate,
        seconds=step_count / min(rates.loader_rate, rates.model_rate),
        unit=unit,
    )


def measure_training(
    model: TrainableModel, objective: ConfiguredObjective, units_per_step: float, unit: str
) -> Plan:
    """Plan the training of `model` on `objective`, whose steps cover `units_per_step` of `unit`."""

    def measure_plan(step: Step) -> Plan:
        return measure_steps(step, objective, step.config.loop.step_count, units_per_step, unit)

    return run_with_step(measure_plan, model.module, objective, objective.settings, model.runtime)


def measure_rate(work: Callable[[], float]) -> float:
    """Return the throughput of `work`, which returns how much it did, after one warm-up call."""
    work()
    start_time = time.perf_counter()
    total = 0.0
    while not total or time.perf_counter() - start_time < MEASUREMENT_SECONDS:
        total += work()
    return total / (time.perf_counter() - start_time)
