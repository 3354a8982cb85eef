"""The overhead of the training loop: per step, and per background checkpoint."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from ...models import build
from ...models.kernels.compute import set_compute
from ...train.config.settings import Settings
from ...train.engine.checkpoints import CheckpointContents
from ...train.engine.devices import Runtime, configure_process
from ...train.engine.loop import train_module
from ...train.engine.weights import ModuleGraph, Weights, get_weights
from ...train.storage.run_directory import RunDirectory
from .processes import print_table

type Batch = tuple[np.ndarray, np.ndarray]  # images and labels
type BareState = tuple[optax.Params, optax.OptState]

LEARNING_RATE = 1e-4
FREQUENT_SAVE_SECONDS = 3.0
NEVER_SAVE_SECONDS = 1e9


class _ConstantBatchObjective:
    """Repeats one batch, so that no loader is measured, and records when epochs and saves occur."""

    def __init__(
        self, batch_size: int, image_size: int, steps_per_epoch: int, runtime: Runtime
    ) -> None:
        rng = np.random.default_rng(0)
        shape = (batch_size, image_size, image_size, 3)
        images = rng.normal(size=shape).astype(runtime.compute.dtype)
        self.constant_batch = images, rng.integers(10, size=batch_size, dtype=np.int32)
        self.batch_size = batch_size
        self.steps_per_epoch = steps_per_epoch
        self.between_epochs: Callable[[], None] = lambda: None
        self.epoch_end_times: list[float] = []
        self.epoch_start_times: list[float] = []  # from the second epoch on
        self.save_times: list[float] = []

    def load_batch(self, step: int, rows: np.ndarray) -> Batch:
        return self.constant_batch

    def compute_loss(self, module: Any, batch: Batch) -> tuple[jax.Array, jax.Array]:
        images, labels = batch
        logits = module(images).astype(np.float32)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses.sum(), jnp.float32(len(losses))

    def validate(self, weights: Weights) -> dict[str, float]:
        self.epoch_end_times.append(time.perf_counter())
        self.between_epochs()
        self.epoch_start_times.append(time.perf_counter())
        return {}

    def get_model_files(self) -> CheckpointContents:
        self.save_times.append(time.perf_counter())
        return {}

    def get_selection_score(self, metrics: dict[str, float]) -> tuple[float, ...]:
        return ()

    def format_headline(self, metrics: dict[str, float]) -> str:
        return ""


def benchmark_overhead(
    *, batches: tuple[int, ...] = (32, 128), steps: int = 100, rounds: int = 40
) -> None:
    """Time a LeNet step in the training loop, against the same update as a bare jitted function.

    Args:
        batches: The batch sizes.
        steps: The number of steps in each round.
        rounds: The number of alternations between the two.
    """
    configure_process()
    rows = []
    for batch_size in batches:
        bare_seconds, loop_seconds = _time_bare_and_loop_steps(batch_size, steps, rounds)
        overhead = np.median(np.divide(loop_seconds, bare_seconds)) - 1
        durations = [f"{median(seconds) * 1e3:.2f} ms" for seconds in (bare_seconds, loop_seconds)]
        rows.append([str(batch_size), *durations, f"{overhead:+.1%}"])
    print_table(["Batch", "Bare step", "In the engine", "Overhead"], rows)


def benchmark_saving(*, batch: int = 16, steps: int = 10, rounds: int = 4) -> None:
    """Measure how long one checkpoint delays a ResNet-50, from runs with and without them.

    Args:
        batch: The batch size.
        steps: The number of steps in each epoch.
        rounds: The number of timed epochs in each run.
    """
    configure_process()
    runtime = Runtime.select()
    module = build("resnet50", 1000, rngs=nnx.Rngs(0))
    objective = _ConstantBatchObjective(batch, 224, steps, runtime)
    time_steps = partial(_time_loop_steps, module, objective, runtime, rounds)

    baseline_seconds = time_steps(NEVER_SAVE_SECONDS)
    saving_seconds = time_steps(FREQUENT_SAVE_SECONDS)
    start_time, end_time = objective.epoch_end_times[0], objective.epoch_end_times[-1]
    save_count = sum(start_time < save_time < end_time for save_time in objective.save_times)
    baseline_seconds += time_steps(NEVER_SAVE_SECONDS)

    step_seconds = median(baseline_seconds)
    delay = (sum(saving_seconds) - rounds * step_seconds) * steps / save_count
    interval = Settings().save_seconds
    print_table(
        ["Step", "Saves", "Delay per save", f"Overhead, saving every {interval:g} s"],
        [[f"{step_seconds:.3f} s", str(save_count), f"{delay:.2f} s", f"{delay / interval:.1%}"]],
    )


def _time_loop_steps(
    module: nnx.Module,
    objective: _ConstantBatchObjective,
    runtime: Runtime,
    epoch_count: int,
    save_seconds: float | None = None,
) -> list[float]:
    """Return the seconds per step in each of `epoch_count` epochs, after one that compiles."""
    objective.epoch_end_times.clear()
    objective.epoch_start_times.clear()
    settings = Settings(
        epochs=1 + epoch_count,
        optimizer="adamw",
        learning_rate=LEARNING_RATE,
        batch_size=objective.batch_size,
        micro_batch_size=objective.batch_size // len(runtime.devices),
    )
    if save_seconds:
        settings = replace(settings, save_seconds=save_seconds)
    with tempfile.TemporaryDirectory() as run_directory:
        train_module(module, objective, settings, runtime, RunDirectory(Path(run_directory)))
    epoch_seconds = np.subtract(objective.epoch_end_times[1:], objective.epoch_start_times[:-1])
    return (epoch_seconds / objective.steps_per_epoch).tolist()


def _time_bare_and_loop_steps(
    batch_size: int, step_count: int, round_count: int
) -> tuple[list[float], list[float]]:
    """Return each round's seconds per bare step and per loop step. The two alternate by epoch."""
    runtime = Runtime.select()
    module = build("lenet", 10, rngs=nnx.Rngs(0))
    objective = _ConstantBatchObjective(batch_size, 32, step_count, runtime)
    set_compute(module, runtime.compute)
    graph = ModuleGraph(module)
    optimizer = optax.adamw(LEARNING_RATE)

    def compute_loss(weights: Weights, batch: Batch) -> jax.Array:
        return objective.compute_loss(graph.bind(weights), batch)[0]

    @partial(jax.jit, donate_argnums=0, compiler_options=runtime.compiler_options)
    def apply_update(state: BareState, batch: Batch) -> BareState:
        weights, optimizer_state = state
        gradients = jax.grad(compute_loss)(weights, batch)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, weights)
        return optax.apply_updates(weights, updates), optimizer_state

    weights = jax.tree.map(np.array, get_weights(module))
    state = apply_update((weights, optimizer.init(weights)), objective.constant_batch)
    bare_seconds = []

    def time_bare_steps() -> None:
        nonlocal state
        start_time = time.perf_counter()
        for _ in range(step_count):
            state = apply_update(state, objective.constant_batch)
        jax.block_until_ready(state)
        bare_seconds.append((time.perf_counter() - start_time) / step_count)

    objective.between_epochs = time_bare_steps
    loop_seconds = _time_loop_steps(module, objective, runtime, round_count)
    return bare_seconds[1:], loop_seconds
