"""Preparing the inputs of each compiled call in threads, and transferring them ahead of it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import batched, chain, groupby

from ..common.threads import CPU_COUNT, map_ordered
from .devices import get_signature
from .hosts import run_on_all_hosts
from .protocols import CallInputs, CompiledStep
from .resident import Batch, count_bytes

MAX_STEPS_PER_CALL = 10  # calls end at multiples of this, where the log has its rows
MAX_BYTES_PER_CALL = 2**23  # larger batches have steps that are long enough alone
# A step's duration is roughly proportional to the memory of its passes. This much takes a GPU under
# a second, which bounds the delay of a signal or a timed save. Unlike a timing, hosts agree on it.
MAX_WORKING_BYTES_PER_CALL = 2**36
BYTES_PER_THREAD_TASK = 2**21
MAX_STEPS_PER_THREAD_TASK = 16
MAX_PREFETCH_THREADS = 4


def iter_call_inputs[StateType](
    step: CompiledStep[StateType],
    load_batch: Callable[[int], Batch],
    state: StateType,
    steps: range,
    boundary: int,
) -> Generator[CallInputs]:
    """Yield the inputs of the calls that cover `steps`.

    Args:
        step: The compiled step, which lays out and transfers the batches.
        load_batch: Maps a step index to this host's batch. It is called from several threads.
        state: The step's state, which is used only for its shapes.
        steps: The step indices.
        boundary: No call crosses a multiple of this.
    """
    if not steps:
        return
    first_batch = load_batch(steps.start)
    capacity = _get_capacity(step, first_batch)
    steps_per_call = capacity
    if capacity > 1:
        working_bytes = step.get_working_bytes(state, step.stage_batches([first_batch], capacity))
        steps_per_call = min(
            run_on_all_hosts(lambda: MAX_WORKING_BYTES_PER_CALL // max(1, working_bytes))
        )

    def stage_calls(calls: Sequence[range]) -> list[CallInputs]:
        call_inputs: list[CallInputs] = []
        for call in calls:
            batches = [first_batch if index == steps.start else load_batch(index) for index in call]
            if step.supports_multi_step:
                call_inputs.extend(_stage_batches(step, batches))
            else:
                call_inputs.append(step.stage_batches(batches))
        return call_inputs

    calls = split_steps(steps, max(1, steps_per_call), boundary)
    yield from stage_calls([next(calls)])
    # Small batches are prepared several at a time, since waking a thread would delay their step.
    batch_bytes = max(1, count_bytes(first_batch))
    steps_per_task = min(BYTES_PER_THREAD_TASK // batch_bytes, MAX_STEPS_PER_THREAD_TASK)
    tasks = batched(calls, max(1, steps_per_task // capacity), strict=False)
    thread_count = min(CPU_COUNT, MAX_PREFETCH_THREADS)
    prefetched = map_ordered(
        stage_calls, tasks, buffer_size=thread_count, worker_count=thread_count
    )
    with closing(prefetched):
        yield from chain.from_iterable(prefetched)


def _get_capacity[StateType](step: CompiledStep[StateType], batch: Batch) -> int:
    """Return the program's maximum steps per call.

    It depends on `batch` alone, so that a resumed run takes each step with the same program.
    """
    is_small = count_bytes(batch) * MAX_STEPS_PER_CALL <= MAX_BYTES_PER_CALL
    return MAX_STEPS_PER_CALL if step.supports_multi_step and is_small else 1


def _stage_batches[StateType](
    step: CompiledStep[StateType], batches: Sequence[Batch]
) -> Iterator[CallInputs]:
    """Yield one call for `batches`, or more if progressive resizing changes their shapes."""
    for _, group in groupby(batches, get_signature):
        same_shape = list(group)
        capacity = _get_capacity(step, same_shape[0])
        for part in batched(same_shape, capacity, strict=False):
            yield step.stage_batches(part, capacity)


def split_steps(steps: range, steps_per_call: int, boundary: int) -> Iterator[range]:
    """Split `steps` into calls of at most `steps_per_call` steps.

    A call also ends at each multiple of `boundary` and of `MAX_STEPS_PER_CALL`.
    """
    start = steps.start
    while start < steps.stop:
        next_multiples = (
            start + period - start % period for period in (boundary, MAX_STEPS_PER_CALL)
        )
        stop = min(start + steps_per_call, steps.stop, *next_multiples)
        yield range(start, stop)
        start = stop
