"""Deleting damaged entries of JAX's compilation cache, which JAX itself never overwrites."""

from functools import cache
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache


@cache
def enable_cache_repair() -> None:
    """Make an entry that cannot be loaded a cache miss, so that it is compiled and written again.

    JAX writes an entry in place, so a kill or a full disk truncates it.
    """
    load_entry = compilation_cache.get_executable_and_time

    def load_or_delete_entry(
        cache_key: str, *arguments: Any, **keywords: Any
    ) -> tuple[object, int | None]:
        try:
            return load_entry(cache_key, *arguments, **keywords)
        except OSError:  # a lock timeout or a permission error says nothing about the entry
            raise
        except Exception:  # the decompressor's and XLA's errors have no narrower base
            directory = jax.config.jax_compilation_cache_dir  # type: ignore
            Path(directory, f"{cache_key}-cache").unlink(missing_ok=True)
            return None, None

    compilation_cache.get_executable_and_time = load_or_delete_entry
