"""Worker processes for per-image work, which the interpreter lock serializes in threads.

Workers import no JAX. Large results return through shared memory, which keeps each message on
loky's pipe atomic, so that a worker which is killed cannot leave half of one.
"""

import math
import os
import pickle
import signal
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import closing, contextmanager
from itertools import pairwise
from multiprocessing import current_process, resource_tracker
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from ...common.errors import ExemplaxError
from ...common.threads import CPU_COUNT, map_ordered
from .shared_memory import BufferPool, SharedFile, has_shared_memory

MAX_WORKER_COUNT = 96
# One pass over a data set repays starting workers from this many images x additional cores.
MIN_PARALLEL_WORK = 20_000
MIN_ROWS_PER_TASK = 64  # each task costs this process several hundred microseconds
ROWS_PER_WRITE = 16  # a worker's private copy of them stays in its cache
MAX_INLINE_RESULT_BYTES = 2048  # a pipe's writes are atomic up to 4,096
IDLE_TIMEOUT_SECONDS = 10
PARENT_POLL_SECONDS = 0.5
WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Failures = dict[int, str]  # the reason, by row
Column = Sequence[object] | np.ndarray  # one item per image
# Called as `fill(output, *columns)`, where `output` and each column have one row per image
FillFunction = Callable[..., Failures]


class WorkerPool:
    """Worker processes, which stop when the pool is garbage-collected or this process dies."""

    def __init__(self) -> None:
        import loky
        from loky.backend import resource_tracker as loky_resource_tracker

        self.worker_count = min(CPU_COUNT, loky.cpu_count(), MAX_WORKER_COUNT)
        self.is_broken = False
        self._buffers = BufferPool()
        self._free_result_files: SimpleQueue[SharedFile] = SimpleQueue()
        # Starting a resource tracker unblocks signals, so it must precede starting the workers.
        for tracker in (resource_tracker, loky_resource_tracker):
            with _block_stop_signals():
                tracker.ensure_running()
        with _block_stop_signals():
            self._executor = loky.ProcessPoolExecutor(
                self.worker_count,
                initializer=_initialize_worker,
                initargs=(os.getpid(),),
                env=WORKER_ENVIRONMENT,
            )
            self._executor.submit(int)  # starts every worker

    def call_function[R](self, function: Callable[..., R], *arguments: object) -> R:
        """Return `function(*arguments)`, computed in one worker."""
        return self._get_results([(function, *arguments)])[0]

    def fill_rows(
        self, fill: FillFunction, shape: tuple[int, ...], *columns: Column
    ) -> tuple[np.ndarray, Failures]:
        """Return a uint8 array of `shape` in shared memory, and the rows that are unreadable.

        Each worker calls `fill` on its slice of the array and of each of `columns`.
        """
        array, path = self._buffers.allocate_array(math.prod(shape))
        task_count = max(1, min(shape[0] // MIN_ROWS_PER_TASK, self.worker_count))
        bounds = [shape[0] * index // task_count for index in range(task_count + 1)]
        tasks = [
            (
                _fill_shared_rows,
                fill,
                str(path),
                start,
                shape[1:],
                [column[start:stop] for column in columns],
            )
            for start, stop in pairwise(bounds)
        ]
        failures = {
            row: reason for part in self._get_results(tasks) for row, reason in part.items()
        }
        return array.reshape(shape), failures

    def _get_results(self, tasks: Sequence[tuple[object, ...]]) -> list[Any]:
        files = [self._get_result_file() for _ in tasks]
        directory = os.getcwd()  # noqa: PTH109
        futures: list[Future[bytes | None]] = []
        try:
            for file, task in zip(files, tasks, strict=True):
                futures.append(self._executor.submit(_run_task, directory, str(file.path), *task))
            inline_results = [future.result() for future in futures]
        except BrokenExecutor as error:
            self.is_broken = True
            raise ExemplaxError(
                "A loader worker process died, for example from the out-of-memory killer or a "
                "decoder's crash. Run the same command again to resume."
            ) from error
        except BaseException:
            wait(futures)  # a running task must not write to a buffer that has been reused
            raise
        results = []
        for file, content in zip(files, inline_results, strict=True):
            results.append(pickle.loads(content or file.pop_content()))
            self._free_result_files.put(file)
        return results

    def _get_result_file(self) -> SharedFile:
        try:
            return self._free_result_files.get_nowait()
        except Empty:
            return SharedFile()


_pool_lock = threading.Lock()
_pools: weakref.WeakSet[WorkerPool] = weakref.WeakSet()


def get_worker_pool(*, start: bool) -> WorkerPool | None:
    """Return the running pool or, with `start`, a new one. On None, the caller uses threads."""
    with _pool_lock:
        pool = next((pool for pool in _pools if not pool.is_broken), None)
        if pool or not start:
            return pool
        # A daemonic process, such as a worker of `multiprocessing.Pool`, cannot have children.
        if CPU_COUNT <= 1 or not has_shared_memory() or current_process().daemon:
            return None
        try:
            pool = WorkerPool()
        except OSError, NotImplementedError:  # no semaphores, or a limit on processes
            return None
        _pools.add(pool)
        return pool


def get_pool_for_pass(image_count: int) -> WorkerPool | None:
    """Return the pool for one pass over `image_count` images, starting it if that saves time."""
    return get_worker_pool(start=image_count * (CPU_COUNT - 1) >= MIN_PARALLEL_WORK)


def map_chunks[T, R](
    function: Callable[[Sequence[T]], R], items: Sequence[T], max_size: int, *, use_workers: bool
) -> Generator[R]:
    """Yield `function` of consecutive chunks of at most `max_size` items, in order.

    With `use_workers`, the arguments are picklable, and a large pass runs in worker processes.
    """
    pool = get_pool_for_pass(len(items)) if use_workers else None
    size = max(1, min(max_size, len(items) // (4 * CPU_COUNT)))
    chunks = (items[start : start + size] for start in range(0, len(items), size))
    if pool is None:
        yield from map_ordered(function, chunks, buffer_size=2 * CPU_COUNT)
        return
    thread_count = pool.worker_count + 2  # a task is queued while a result is read
    results = map_ordered(
        lambda chunk: pool.call_function(function, chunk),
        chunks,
        buffer_size=thread_count,
        worker_count=thread_count,
    )
    # The timer holds a reference, so that a pass which follows soon finds the workers running.
    timer = threading.Timer(IDLE_TIMEOUT_SECONDS, id, [pool])
    timer.daemon = True
    with closing(results):
        yield from results
    timer.start()


@contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Child processes inherit the mask, so a signal to the process group stops only the trainer."""
    stop_signals = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(parent_id: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    os.nice(5)  # the trainer's dispatch and compilation take priority over prefetching
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_task(
    directory: str, result_path: str, function: Callable[..., object], *arguments: object
) -> bytes | None:
    """Return the pickled result if it is small, and else write it to `result_path`."""
    os.chdir(directory)  # relative paths follow the parent's working directory
    content = pickle.dumps(function(*arguments))
    if len(content) <= MAX_INLINE_RESULT_BYTES:
        return content
    Path(result_path).write_bytes(content)
    return None


def _fill_shared_rows(
    fill: FillFunction, path: str, first_row: int, row_shape: tuple[int, ...], columns: list[Column]
) -> Failures:
    failures: Failures = {}
    buffer = np.empty((ROWS_PER_WRITE, *row_shape), np.uint8)
    # Written, not mapped: loky restarts a worker whose resident memory grows.
    with Path(path).open("r+b") as file:
        file.seek(first_row * buffer[0].nbytes)
        for start in range(0, len(columns[0]), ROWS_PER_WRITE):
            block = [column[start : start + ROWS_PER_WRITE] for column in columns]
            output = buffer[: len(block[0])]
            failures |= {
                first_row + start + row: reason for row, reason in fill(output, *block).items()
            }
            file.write(output.data)
    return failures
