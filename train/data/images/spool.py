"""Arrays at known offsets of a file, which take no memory and which any process can read."""

import io
import tempfile
import threading
import weakref
from functools import cached_property
from pathlib import Path

import numpy as np

from ...common.cache import get_cache_directory
from ...common.files import report_write_errors
from .shared_memory import get_descriptor_path

_REMEDY = "Free some space, or name another directory in EXEMPLAX_CACHE_DIR"


class ArrayFile:
    """The file at `path`. It is opened on first use, and pickled as its path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return ArrayFile, (self.path,)

    @cached_property
    def _file(self) -> io.BufferedReader | io.BufferedRandom:
        file = self.path.open("rb")
        weakref.finalize(self, file.close)
        return file

    def read_into(self, array: np.ndarray, offset: int) -> np.ndarray:
        """Fill and return `array` from byte `offset`. Raises `OSError` at the end of the file."""
        with self._lock:
            self._file.seek(offset)
            if self._file.readinto(array.data) != array.nbytes:
                raise OSError(f"{self.path} ends before byte {offset + array.nbytes:,}")
        return array


class Spool(ArrayFile):
    """An unlinked temporary file in the cache directory, which not even a crash leaves behind."""

    def __init__(self) -> None:
        self.size = 0  # in bytes
        self._directory = get_cache_directory()
        with report_write_errors(self._directory, _REMEDY):
            self._directory.mkdir(parents=True, exist_ok=True)
            # Not the system's temporary directory, which is often in memory.
            self._file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        super().__init__(get_descriptor_path(self._file.fileno()))

    def append(self, array: np.ndarray) -> int:
        """Write `array` at the end of the file, and return its byte offset."""
        with self._lock, report_write_errors(self._directory, _REMEDY):
            offset = self._file.seek(self.size)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
            self.size += array.nbytes
        return offset

    def map_rows(self, row_shape: tuple[int, ...]) -> np.ndarray:
        """Return the content as a read-only memory map of uint8 rows of `row_shape`."""
        with self._lock:
            return np.asarray(np.memmap(self._file, np.uint8, "r")).reshape(-1, *row_shape)

    @cached_property
    def is_shareable(self) -> bool:
        """Whether `path` opens. Some file systems cannot reopen a file that has no name."""
        try:
            self.path.open("rb").close()
        except OSError:
            return False
        return True
