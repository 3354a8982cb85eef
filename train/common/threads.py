"""Ordered maps over a thread pool. Decoders release the GIL, and threads are safe with JAX."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

CPU_COUNT = os.process_cpu_count() or 1


def map_ordered[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    buffer_size: int = 64,
    worker_count: int = CPU_COUNT,
) -> Generator[R]:
    """Map `function` over `items` in `workers` threads, buffering at most `ahead` results."""
    pool = ThreadPoolExecutor(worker_count)
    try:
        yield from pool.map(function, items, buffersize=buffer_size)
    finally:
        pool.shutdown(cancel_futures=True)


def map_chunked[T, R](
    function: Callable[[T], R], items: Sequence[T], max_chunk_size: int = 16
) -> Iterator[R]:
    """Map `function` over `items` in threads, up to `max_chunk_size` items for each task.

    This suits a function that is as cheap as submitting a task to the pool.
    """

    def map_chunk(chunk: Sequence[T]) -> list[R]:
        return [function(item) for item in chunk]

    chunk_size = max(1, min(max_chunk_size, len(items) // (4 * CPU_COUNT)))
    chunks = batched(items, chunk_size, strict=False)
    for results in map_ordered(map_chunk, chunks, buffer_size=2 * CPU_COUNT):
        yield from results
