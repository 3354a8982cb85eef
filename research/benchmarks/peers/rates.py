"""The timer that both sides of a throughput benchmark use."""

import statistics
import sys
import time
from collections.abc import Callable
from functools import cache

WARMUP_CALL_COUNT = 2
READY_MESSAGE = "Compiled. Waiting for stdin to close."


def measure_rate(
    function: Callable[[int], object], item_count: int, repeats: int
) -> dict[str, float]:
    """Return the median items per second of `repeats` calls, after `WARMUP_CALL_COUNT` others.

    `function` takes the index of the call, and processes `item_count` items.
    """
    durations = []
    for index in range(WARMUP_CALL_COUNT + repeats):
        start_time = time.perf_counter()
        function(index)
        durations.append(time.perf_counter() - start_time)
    return {"per_second": item_count / statistics.median(durations[WARMUP_CALL_COUNT:])}


@cache
def wait_for_start() -> None:
    """Block, on the first call only, until the parent process reports that the machine is idle."""
    print(READY_MESSAGE, flush=True)
    sys.stdin.read()
