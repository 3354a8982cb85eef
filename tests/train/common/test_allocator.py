"""The `mallopt` calls, against a mock of the C library."""

from unittest import mock

import pytest

from exemplax.train.common import allocator

PAGE_BYTES = 4096
PAGE_COUNT = 2**21
MAX_RETAINED_BYTES = PAGE_BYTES * PAGE_COUNT // 8


@pytest.fixture
def mallopt(monkeypatch):
    """A machine with glibc and 8 GiB of memory."""
    library = mock.Mock()
    system_values = {"SC_PHYS_PAGES": PAGE_COUNT, "SC_PAGE_SIZE": PAGE_BYTES}
    monkeypatch.setattr(allocator, "ctypes", mock.Mock(CDLL=lambda _name: library))
    monkeypatch.setattr(allocator, "os", mock.Mock(sysconf=system_values.get))
    monkeypatch.setattr(allocator, "platform", mock.Mock(libc_ver=lambda: ("glibc", "2.41")))
    return library.mallopt


def test_configure_allocator_retains_pages_in_one_arena(mallopt):
    allocator.configure_allocator.__wrapped__()
    # M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX in malloc.h
    assert mallopt.call_args_list == [mock.call(-1, 2**31 - 1), mock.call(-4, 0), mock.call(-8, 1)]


def test_limit_retained_memory_enables_mmap_only_above_limit(mallopt):
    allocator.limit_retained_memory(MAX_RETAINED_BYTES)
    mallopt.assert_not_called()
    allocator.limit_retained_memory(MAX_RETAINED_BYTES + 1)
    # M_MMAP_THRESHOLD and M_MMAP_MAX in malloc.h
    assert mallopt.call_args_list == [mock.call(-3, 2**25), mock.call(-4, 2**16)]


def test_allocator_is_unchanged_without_glibc(mallopt):
    allocator.platform.libc_ver = lambda: ("", "")
    allocator.configure_allocator.__wrapped__()
    allocator.limit_retained_memory(2**60)
    mallopt.assert_not_called()
