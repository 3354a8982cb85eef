"""Anonymous shared memory, which worker processes write and this process reads in place.

It has no name in /dev/shm, so that directory's size does not limit it and no crash leaks it.
Other processes open it through /proc, which requires Linux.
"""

import ctypes
import mmap
import os
import threading
import weakref
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

_MFD_CLOEXEC = 1


def get_descriptor_path(descriptor: int) -> Path:
    """Return the path by which another process opens this process's file `descriptor`."""
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")


@cache
def _load_libc() -> ctypes.CDLL:
    """Some builds of Python lack `os.memfd_create`."""
    return ctypes.CDLL(None, use_errno=True)


class SharedFile:
    """A file in memory, which is freed when this object and every mapping of it are."""

    def __init__(self) -> None:
        self.descriptor: int = _load_libc().memfd_create(b"exemplax", _MFD_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, os.close, self.descriptor)
        self.path = get_descriptor_path(self.descriptor)

    def pop_content(self) -> bytes:
        """Return what has been written, and empty the file for reuse."""
        content = self.path.read_bytes()
        os.ftruncate(self.descriptor, 0)
        return content


@cache
def has_shared_memory() -> bool:
    """Return whether a `SharedFile` can be created and reopened on this system."""
    try:
        file = SharedFile()
        file.path.read_bytes()
    except AttributeError, TypeError, OSError:
        return False
    return True


class _Buffer(NamedTuple):
    file: SharedFile
    mapping: mmap.mmap


class BufferPool:
    """Reuses shared buffers, because the first write to each page costs a page fault."""

    def __init__(self) -> None:
        self._free: list[_Buffer] = []
        self._lock = threading.Lock()

    def allocate_array(self, byte_count: int) -> tuple[UInt8[np.ndarray, "bytes"], Path]:
        """Return an uninitialized array of `byte_count` bytes, and the path of its file.

        The buffer is reused once the array and its views, including JAX's, are unreferenced.
        """
        with self._lock:  # the finalizer only appends, which needs no lock
            buffer = self._free.pop() if self._free else None
        if buffer is None or len(buffer.mapping) < byte_count:
            file = SharedFile()
            os.ftruncate(file.descriptor, byte_count)
            buffer = _Buffer(file, mmap.mmap(file.descriptor, byte_count))
        array = np.frombuffer(buffer.mapping, np.uint8, byte_count)
        weakref.finalize(array, self._free.append, buffer)
        return array, buffer.file.path
