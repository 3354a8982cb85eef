"""The first exchanges between the hosts of a job, before any of them reads data."""

import uuid
from contextlib import suppress
from pathlib import Path

import jax
from jax._src.distributed import global_state
from jax.experimental.compilation_cache import compilation_cache

from ..common.cache import get_cache_directory
from .hosts import is_primary, multi_host_scope, run_on_all_hosts

BARRIER_TIMEOUT_SECONDS = 24 * 3600  # a dead host is detected by its heartbeat, not by this


def connect_hosts() -> None:
    """Run the first collective, and disable a compilation cache that would deadlock the hosts.

    The first collective opens the connections, with a fixed timeout of 30 seconds on CPUs and
    10 minutes on GPUs. So the hosts enter it together, from the coordination service's barrier.
    """
    assert global_state.client
    global_state.client.wait_at_barrier("exemplax-connect", 1000 * BARRIER_TIMEOUT_SECONDS)
    # Until the cache is known to be safe, these collectives must not be read from it either.
    was_enabled = jax.config.jax_enable_compilation_cache  # type: ignore
    _set_cache_enabled(False)
    with multi_host_scope():
        is_enabled_everywhere = all(run_on_all_hosts(lambda: was_enabled))
        is_enabled = is_enabled_everywhere and can_use_cache(jax.default_backend())
    _set_cache_enabled(is_enabled)


def can_use_cache(platform: str) -> bool:
    """Return whether hosts of this `platform` can use the compilation cache. It is a collective.

    JAX writes the cache from process 0 only. GPU hosts divide autotuning among themselves, so one
    that compiles waits indefinitely for one that had a cache hit. CPU hosts deadlock in the first
    sum when only some of them have a cache hit.
    """
    if platform != "gpu":
        return platform != "cpu"
    directory = jax.config.jax_compilation_cache_dir or str(get_cache_directory() / "compiled")  # type: ignore
    if all(run_on_all_hosts(lambda: "://" in directory)):  # an object store
        return len(set(run_on_all_hosts(lambda: directory))) == 1
    return _is_shared_directory(Path(directory))


def _is_shared_directory(directory: Path) -> bool:
    """Return whether every host sees a file that the first host creates in `directory`."""
    probe_file = directory / run_on_all_hosts(lambda: f".probe-{uuid.uuid4().hex}")[0]

    def create_probe_file() -> None:
        if is_primary():
            with suppress(OSError):  # then no host sees the file
                directory.mkdir(parents=True, exist_ok=True)
                probe_file.touch()

    run_on_all_hosts(create_probe_file)
    try:
        return all(run_on_all_hosts(probe_file.exists))
    finally:
        with suppress(OSError):
            probe_file.unlink()


def _set_cache_enabled(is_enabled: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", is_enabled)
    compilation_cache.reset_cache()
