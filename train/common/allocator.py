"""Configuring glibc's allocator to retain freed pages, which the next step needs again."""

import ctypes
import os
import platform
from functools import cache

MAX_RETAINED_FRACTION = 1 / 8  # of physical memory, for one step's buffers

# Parameters of `mallopt`, from malloc.h
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4
M_ARENA_MAX = -8


@cache
def configure_allocator() -> None:
    """Retain freed memory. XLA frees its buffers after each step, and page faults cost up to 1/3.

    Call this before any library starts a thread: a thread's own arena always releases its pages.
    """
    if _is_glibc():
        _set_malloc_parameters({M_TRIM_THRESHOLD: 2**31 - 1, M_MMAP_MAX: 0, M_ARENA_MAX: 1})


def limit_retained_memory(step_bytes: int) -> None:
    """Unmap large blocks when they are freed, if `step_bytes` exceeds the retained limit.

    A small allocation can split a retained block, and the next step then needs a new one. A few
    such steps would exhaust the memory.
    """
    if _is_glibc():
        physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if step_bytes > MAX_RETAINED_FRACTION * physical_bytes:
            _set_malloc_parameters({M_MMAP_THRESHOLD: 2**25, M_MMAP_MAX: 2**16})


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def _set_malloc_parameters(parameters: dict[int, int]) -> None:
    for parameter, value in parameters.items():
        ctypes.CDLL(None).mallopt(parameter, value)
