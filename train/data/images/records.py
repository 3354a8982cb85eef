"""Images inside larger files, which are read by position. Each is cheap to send to a worker."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Protocol

import numpy as np
from jaxtyping import UInt8

from ...common.errors import ExemplaxError
from .spool import ArrayFile

MAX_CACHED_FILES = 8192  # in each worker


class _RecordReader(Protocol):
    def read(self, positions: list[int], /) -> list[bytes]: ...
    def num_records(self) -> int: ...


@dataclass(slots=True)
class Record:
    """An encoded image, which `read_at(position)` returns, with the `digest` of its original."""

    read_at: Callable[[int], bytes]  # picklable, and called from threads
    position: int
    digest: int

    def __reduce__(self) -> tuple[object, ...]:  # several times faster than the default
        return Record, (self.read_at, self.position, self.digest)

    def read(self) -> bytes:
        return self.read_at(self.position)


@dataclass(slots=True)
class RawRecord:
    """An image's row-major RGB bytes, at byte `offset` of `file`."""

    file: ArrayFile
    offset: int
    height: int
    width: int
    digest: int = 0

    def __reduce__(self) -> tuple[object, ...]:
        return RawRecord, (self.file, self.offset, self.height, self.width, self.digest)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def read(self, top: int = 0, height: int | None = None) -> UInt8[np.ndarray, "height width 3"]:
        """Return `height` rows from `top`, by default all."""
        pixels = np.empty((height or self.height, self.width, 3), np.uint8)
        return self.file.read_into(pixels, self.offset + 3 * top * self.width)


class RecordFile:
    """An ArrayRecord file, as a function from a position to its bytes. It opens on first use."""

    def __init__(self, path: str, modified_ns: int | None = None) -> None:
        self.path = path
        self._modified_ns = Path(path).stat().st_mtime_ns if modified_ns is None else modified_ns
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return _get_cached_file, (self.path, self._modified_ns)

    def __call__(self, position: int) -> bytes:
        return self._get_reader().read([position])[0]

    def count_records(self) -> int:
        return self._get_reader().num_records()

    def _get_reader(self) -> _RecordReader:
        with self._lock:
            return self._reader

    @cached_property
    def _reader(self) -> _RecordReader:
        raise_open_file_limit()
        reader = import_array_record().ArrayRecordReader(
            self.path, options="readahead_buffer_size:0", file_reader_buffer_size=2**15
        )
        if not reader.ok():
            reader.close()  # raises the RuntimeError that opening did not
        return reader


@lru_cache(MAX_CACHED_FILES)
def _get_cached_file(path: str, modified_ns: int) -> RecordFile:
    """Opening a file reads its whole index, so a worker keeps it open between tasks."""
    return RecordFile(path, modified_ns)


def import_array_record() -> ModuleType:
    """Import the ArrayRecord bindings, which are not available on every platform."""
    try:
        from array_record.python import array_record_module  # type: ignore
    except ImportError:
        raise ExemplaxError("ArrayRecord files need `pip install array-record`.") from None
    return array_record_module


@cache
def raise_open_file_limit() -> None:
    """Raise the soft limit on open files: ImageNet alone has 1,024 shards, which all stay open."""
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS refuses its own hard limit, which is unlimited, and accepts OPEN_MAX.
    for limit in (hard_limit, max(soft_limit, 10_240)):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
            return
