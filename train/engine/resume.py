"""Restoring a run from its newest undamaged checkpoint."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import msgspec

from ..common.errors import ExemplaxError
from ..common.progress import log_info
from ..storage.checksums import verify_checksums
from ..storage.run_directory import list_step_checkpoints
from .checkpoints import delete_step, read_tree
from .hosts import run_on_all_hosts, run_on_primary
from .protocols import CompiledStep
from .weights import Weights, flatten_by_path, require_same_tensors


@dataclass
class LoopState:
    """The content of `position.json`: all that a resumed run needs, apart from arrays.

    Attributes:
        step: The number of completed steps.
        validated_step: The step of the last validation.
        best_merit: The selection score of the best weights, once there has been a validation.
        validations_since_best: The count that early stopping compares with `patience`.
        loss_sum: The summed loss since the last log row.
        weight: The summed loss weight since the last log row.
        logged_loss: The mean loss in the last log row.
        log_rows: The number of rows in `log.jsonl`.
        seconds: The duration of the run so far.
        ended: Whether training and validation are complete, so that no optimizer state is saved.
    """

    step: int = 0
    validated_step: int = 0
    best_merit: tuple[float, ...] | None = None
    validations_since_best: int = 0
    loss_sum: float = 0.0
    weight: float = 0.0
    logged_loss: float = 0.0
    log_rows: int = 0
    seconds: float = 0.0
    ended: bool = False


class RestoredRun[StateType](NamedTuple):
    """Where the loop starts."""

    loop_state: LoopState
    state: StateType
    best_weights: Weights | None


def restore_latest_checkpoint[StateType](
    directory: Path, step: CompiledStep[StateType]
) -> RestoredRun[StateType]:
    """Return the newest checkpoint in `directory` that all hosts can read, or a new run of `step`.

    Newer checkpoints, which are damaged, are deleted.

    Raises:
        ExemplaxError: There are checkpoints, and none of them can be restored.
    """
    initial_state = step.create_initial_state()
    restored = RestoredRun(LoopState(), initial_state, None)

    def restore_checkpoint(path: Path) -> None:
        nonlocal restored  # a return value would be sent to every host
        restored = _read_checkpoint(path, step, initial_state)

    paths = list_step_checkpoints(directory)
    for index, path in enumerate(paths):
        try:
            run_on_all_hosts(partial(restore_checkpoint, path))
        except ExemplaxError as error:
            if path == paths[-1]:
                raise ExemplaxError(f"{error} To start again, delete {directory}.") from None
            log_info(f"{error} Using the previous checkpoint.")
        else:
            for damaged_path in paths[:index]:
                run_on_primary(partial(delete_step, damaged_path))
            break
    return restored


def _read_checkpoint[StateType](
    path: Path, step: CompiledStep[StateType], initial_state: StateType
) -> RestoredRun[StateType]:
    verify_checksums(path)
    try:
        loop_state = msgspec.json.decode((path / "position.json").read_bytes(), type=LoopState)
    except (OSError, msgspec.DecodeError) as error:
        raise ExemplaxError(f"The checkpoint {path} is damaged: {error}.") from None
    best_weights = None
    if loop_state.ended or loop_state.best_merit:
        best_weights = read_tree(path / "weights")
    if best_weights and loop_state.ended:
        require_same_tensors(step.get_weights(initial_state), best_weights, path)
        return RestoredRun(loop_state, initial_state, best_weights)

    expected_arrays = flatten_by_path(initial_state)
    saved_arrays = read_tree(path / "trainer")
    require_same_tensors(expected_arrays, saved_arrays, path)
    leaves = [saved_arrays[name] for name in expected_arrays]
    state = jax.tree.unflatten(jax.tree.structure(initial_state), leaves)
    return RestoredRun(loop_state, state, best_weights)
