"""The interfaces of the training loop: what it needs from a task, and from a compiled step."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from .checkpoints import CheckpointContents
from .devices import Runtime
from .resident import Batch, ResidentData, RowIndices
from .signals import STOP_SIGNALS
from .weights import Weights

Scalar = Float[Array, ""]
# A host's requests: the first to save, then one to stop for each of `STOPPING`. The step sums them
# over all devices, so that every host acts on a request at the same step.
ControlFlags = tuple[bool, ...]

NO_CONTROL_FLAGS: ControlFlags = (False,) * (1 + len(STOP_SIGNALS))


class BatchSource(Protocol):
    """The training data of a task."""

    @property
    def steps_per_epoch(self) -> int: ...

    def load_batch(self, step: int, rows: RowIndices, /) -> Batch:
        """Return `rows` of the batch of `step`. It must be deterministic and thread-safe."""
        ...

    def get_model_files(self) -> CheckpointContents:
        """Return the files that, with the weights, make a checkpoint a complete model."""
        ...


@runtime_checkable
class Objective(BatchSource, Protocol):
    """Batches with a loss for dense updates, and validation that selects the weights to keep.

    An objective may also implement `SupportsCarry`, `SupportsResidentData` and `SupportsClose`.
    """

    def compute_loss(self, module: Any, batch: Batch, /) -> tuple[Scalar, Scalar]:
        """Return the summed loss of `module` on `batch`, and its weight in examples or tokens."""
        ...

    def validate(self, weights: Weights, /) -> dict[str, float]:
        """Return the metrics of `weights`, including `loss`, or none without validation data."""
        ...

    def get_selection_score(self, metrics: dict[str, float], /) -> tuple[float, ...]:
        """Return the key by which validation `metrics` are ranked. Larger is better."""
        ...

    def format_headline(self, metrics: dict[str, float], /) -> str:
        """Return the main values of `metrics`, for a progress message."""
        ...


@runtime_checkable
class SupportsCarry(Protocol):
    """An objective whose loss passes state from one step to the next, as an LSTM's does."""

    @property
    def carry(self) -> PyTree:
        """The initial state, with one leading row for each row of the batch, or None.

        Unless it is None, `loss` takes the state as a third argument and returns the next one.
        """
        ...


@runtime_checkable
class SupportsResidentData(Protocol):
    """An objective whose dataset can stay in device memory."""

    @property
    def resident_data(self) -> ResidentData | None: ...


@runtime_checkable
class SupportsClose(Protocol):
    """A batch source with resources, such as worker processes, to release when training ends."""

    def close(self) -> None: ...


class CallInputs(NamedTuple):
    """The batches of `step_count` consecutive steps, laid out for the compiled call."""

    arrays: PyTree
    step_count: int


class StepMetrics(NamedTuple):
    """The metrics of one step or, with a leading axis, of each step in a call."""

    loss_sum: Float[Array, "*steps"]
    weight: Float[Array, "*steps"]
    gradient_norm: Float[Array, "*steps"] | None
    learning_rate: Float[Array, "*steps"] | None


class CallResult(NamedTuple):
    """What the loop reads back from a compiled call."""

    metrics: StepMetrics
    flag_counts: Float[Array, "flags"]  # for each control flag, the devices whose host set it


class CompiledStep[StateType](Protocol):
    """The update that the loop runs: `Step` or `SparseStep`. `StateType` is a tree of arrays."""

    @property
    def runtime(self) -> Runtime: ...

    @property
    def local_rows(self) -> Int[np.ndarray, "local_devices rows"]:
        """The rows of a batch that each device of this host reads."""
        ...

    @property
    def supports_multi_step(self) -> bool:
        """Whether one call can take several steps."""
        ...

    @property
    def resident_data(self) -> ResidentData | None:
        """The dataset on the devices, if there is one. `stage` then takes its sampled indices."""
        ...

    def create_initial_state(self) -> StateType:
        """Return the state before the first step."""
        ...

    def get_weights(self, state: StateType) -> Weights:
        """Return a copy of the model's weights in `state` that remains valid after donation."""
        ...

    def log_parameter_counts(self) -> None:
        """Log how many parameters are trained."""
        ...

    def stage_batches(self, batches: Sequence[Batch], capacity: int = 1) -> CallInputs:
        """Transfer consecutive `batches` of `local_rows`, padded to `capacity` steps."""
        ...

    def __call__(
        self,
        state: StateType,
        first_step: int,
        inputs: CallInputs,
        control_flags: ControlFlags = NO_CONTROL_FLAGS,
    ) -> tuple[StateType, CallResult]:
        """Take `inputs.step_count` steps from `first_step`. The buffers of `state` are donated."""
        ...

    def measure_memory(self, state: StateType, inputs: CallInputs) -> int:
        """Compile the call on `state` and `inputs`, and return its bytes on each device."""
        ...

    def get_working_bytes(self, state: StateType, inputs: CallInputs) -> int:
        """Return the bytes that all passes of one step use together, a proxy for its duration."""
        ...
