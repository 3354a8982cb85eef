"""Coordination between hosts: running an action on one or all of them, and sharding evaluation."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax.experimental import multihost_utils

from ..common.errors import ExemplaxError, HostConnectionError, Interrupted

_NETWORK_ERROR_WORDS = ("gloo", "nccl", "connection", "coordinat", "heartbeat", "socket")
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2

_in_multi_host_scope = ContextVar("in_multi_host_scope", default=False)


class _Outcome(NamedTuple):
    """How an action ended on one host."""

    result: object = None
    error_message: str | None = None
    signal_number: int = 0


def is_primary() -> bool:
    """Return whether this is host 0, which writes the run's files."""
    return jax.process_index() == 0


def is_multi_host_scope() -> bool:
    """Return whether other hosts are running the same code, so that collectives are safe."""
    return _in_multi_host_scope.get()


@contextmanager
def multi_host_scope() -> Iterator[None]:
    """Mark a block that every host runs, so that `map_across_hosts` shards its work.

    Raises:
        HostConnectionError: A collective in the block failed because a host was lost.
    """
    is_multi_host = jax.process_count() > 1
    token = _in_multi_host_scope.set(is_multi_host)
    try:
        with _redirect_stdout_to_stderr() if is_multi_host else nullcontext():
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        message = str(error)
        if not is_multi_host or not any(word in message.lower() for word in _NETWORK_ERROR_WORDS):
            raise
        raise HostConnectionError(
            "Another host has stopped, or cannot be reached. Run the same command on every host "
            f"to resume. ({message.splitlines()[0][:200]})"
        ) from None
    finally:
        _in_multi_host_scope.reset(token)


def run_on_all_hosts[T](action: Callable[[], T]) -> list[T]:
    """Return each host's result of `action`. An error or signal on one host is raised on all."""
    if jax.process_count() == 1:
        return [action()]
    token = _in_multi_host_scope.set(False)  # `action` may do different work on each host
    try:
        local_outcome = _Outcome(result=action())
    except Interrupted as interruption:
        local_outcome = _Outcome(signal_number=interruption.signal_number)
    except (ExemplaxError, OSError) as error:
        local_outcome = _Outcome(error_message=str(error))
    finally:
        _in_multi_host_scope.reset(token)

    outcomes = _gather_objects(local_outcome)
    for host_index, outcome in enumerate(outcomes):
        if outcome.error_message is not None:
            raise ExemplaxError(f"On host {host_index}: {outcome.error_message}")
    for outcome in outcomes:
        if outcome.signal_number:
            raise Interrupted(outcome.signal_number)
    return [cast(T, outcome.result) for outcome in outcomes]


def run_on_primary(action: Callable[[], object]) -> None:
    """Run `action` on host 0, while the others wait. Its error is raised on all hosts."""

    def run_if_primary() -> None:
        if is_primary():
            action()

    run_on_all_hosts(run_if_primary)


def map_across_hosts[Result](
    compute: Callable[[Any], Iterable[Result]], items: Sequence[object] | np.ndarray
) -> list[Result]:
    """Return `list(compute(items))`. In a multi-host scope, each host computes one slice."""
    if not is_multi_host_scope():
        return list(compute(items))
    host_index, host_count = jax.process_index(), jax.process_count()
    start = len(items) * host_index // host_count
    stop = len(items) * (host_index + 1) // host_count
    shards = run_on_all_hosts(lambda: list(compute(items[start:stop])) if stop > start else [])
    return [result for shard in shards for result in shard]


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Gloo, which connects CPU hosts, logs each connection to standard output."""
    sys.stdout.flush()
    saved_stdout = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved_stdout, _STDOUT_DESCRIPTOR)
        os.close(saved_stdout)


def _gather_objects[T](value: T) -> list[T]:
    """Return each host's `value`. The pickles come from the job's processes, never from a file."""
    content = np.frombuffer(pickle.dumps(value), np.uint8)
    bit_lengths = multihost_utils.process_allgather(np.int32(len(content).bit_length()))
    # Padding to a power of two limits the number of shapes that are compiled.
    padded = np.resize(content, 2 ** max(10, int(bit_lengths.max())))
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]
