"""Measuring a run's throughput and its waits for data, and recording a JAX profile."""

import time
from collections.abc import Iterator
from pathlib import Path

import jax
from jaxtyping import PyTree

from ..common.progress import log_status

TIMING_KEYS = ("steps_per_second", "examples_per_second", "data_wait_seconds")  # in `log.jsonl`
PROFILED_STEPS = slice(3, 8)  # counted from the start or resumption, to exclude compilation


class ThroughputMeter:
    """Counts steps, examples and time spent waiting for data since the last `reset`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.step_count = 0
        self.example_count = 0.0
        self.wait_seconds = 0.0
        self._start_time = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        """The time since the last reset, less any excluded time. It is never zero."""
        return max(time.monotonic() - self._start_time, 1e-9)

    def record_step(self, example_count: float, wait_seconds: float) -> None:
        """Count a step over `example_count` examples that waited `wait_seconds` for them."""
        self.step_count += 1
        self.example_count += example_count
        self.wait_seconds += wait_seconds

    def exclude_time(self, seconds: float) -> None:
        """Subtract `seconds`, such as compilation time, from the elapsed time."""
        self._start_time += seconds

    def compute_rates(self) -> dict[str, float]:
        """Return the values of `TIMING_KEYS`, to four significant digits."""
        seconds = self.elapsed_seconds
        rates = {"steps_per_second": self.step_count / seconds}
        if self.example_count:
            rates["examples_per_second"] = self.example_count / seconds
        rates["data_wait_seconds"] = self.wait_seconds
        return {name: float(f"{value:.4g}") for name, value in rates.items()}


def iter_with_wait_times[T](items: Iterator[T]) -> Iterator[tuple[T, float]]:
    """Yield each of `items` with the seconds for which the consumer waited for it."""
    request_time = time.monotonic()
    for item in items:
        yield item, time.monotonic() - request_time
        request_time = time.monotonic()


class Profiler:
    """Writes to `directory` a trace of the `PROFILED_STEPS` of `steps`, or of all if few."""

    def __init__(self, directory: Path, steps: range) -> None:
        self._directory = directory
        self._steps = steps[PROFILED_STEPS] or steps
        self._is_tracing = False

    def update_trace(self, step: int, state: PyTree) -> None:
        """Start or stop the trace before the call that begins at `step`, once `state` is ready."""
        if self._is_tracing and step >= self._steps.stop:
            jax.block_until_ready(state)
            self.close()
        elif self._steps and not self._is_tracing and step >= self._steps.start:
            jax.block_until_ready(state)
            jax.profiler.start_trace(self._directory, create_perfetto_trace=True)
            self._is_tracing = True

    def close(self) -> None:
        """Stop and write the trace, if one is in progress."""
        if self._is_tracing:
            jax.profiler.stop_trace()
            log_status(f"Wrote a profile of {len(self._steps)} steps to {self._directory}.")
            self._is_tracing = False
            self._steps = range(0)
