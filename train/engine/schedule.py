"""Learning rate schedules whose length and peak are run-time arguments of the compiled step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

ScheduleKind = Literal["cosine", "linear", "step", "constant"]

STEP_DECAY_FACTOR = 0.1
STEP_DECAY_STAGES = 3


class ScheduleParameters(NamedTuple):
    """Scalars that a compiled step receives as arguments, so a change needs no recompilation."""

    peak: np.float32 | Array
    warmup_steps: np.int32 | Array
    step_count: np.int32 | Array


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up followed by the decay that `kind` names.

    Optax's schedules take their lengths as Python numbers, whereas `parameters` may be traced.
    """

    kind: ScheduleKind
    parameters: ScheduleParameters

    def __call__(self, step: ArrayLike) -> Float[Array, "..."]:
        """Return the learning rate at `step`, counted from 0."""
        peak, warmup_steps, step_count = self.parameters
        step = jnp.asarray(step)
        decay_steps = step_count - warmup_steps
        elapsed = jnp.clip(step - warmup_steps, 0, decay_steps)
        match self.kind:
            case "cosine":
                decay = (1 + jnp.cos(jnp.pi * elapsed / decay_steps)) / 2
            case "linear":
                decay = 1 - elapsed / decay_steps
            case "step":
                stage_length = -(-decay_steps // STEP_DECAY_STAGES)
                decay = STEP_DECAY_FACTOR ** (elapsed // stage_length)
            case "constant":
                decay = 1.0
        # The warm-up starts above zero, so that the first update has an effect.
        return peak * jnp.where(step < warmup_steps, (step + 1) / (warmup_steps + 1), decay)

    def scale_peak(self, factor: float) -> Schedule:
        """Return this schedule with every learning rate multiplied by `factor`."""
        peak = self.parameters.peak * factor
        return replace(self, parameters=self.parameters._replace(peak=peak))

    def compress_steps(self, fraction: float) -> Callable[[ArrayLike], Float[Array, "..."]]:
        """Return this schedule compressed into the first `fraction` of the steps, and then 0."""
        if fraction == 1:
            return self
        end_step = fraction * self.parameters.step_count

        def get_learning_rate(step: ArrayLike) -> Float[Array, "..."]:
            step = jnp.asarray(step)
            return jnp.where(step < end_step, self(step / fraction), 0)

        return get_learning_rate


@dataclass(frozen=True)
class ScheduleConfig:
    """A schedule as the settings describe it. `warmup` is a fraction of `step_count`."""

    kind: ScheduleKind
    learning_rate: float
    warmup: float
    step_count: int

    def create_schedule(self) -> Schedule:
        """Return the schedule, with NumPy scalars as its parameters."""
        parameters = ScheduleParameters(
            peak=np.float32(self.learning_rate),
            warmup_steps=np.int32(int(self.warmup * self.step_count)),
            step_count=np.int32(self.step_count),
        )
        return Schedule(self.kind, parameters)
