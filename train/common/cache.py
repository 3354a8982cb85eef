"""The cache directory. Its entries only save time, and each is named by a digest of its inputs."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from .urls import require_local_path

MAX_CACHE_BYTES = 2 * 2**30  # of each part

_HEX_DIGIT = "[0-9a-f]"
_DIGEST_PATTERN = _HEX_DIGIT * 16


class CachePart(NamedTuple):
    """A subdirectory of the cache.

    The cache directory may also hold the user's files, so only `file_patterns` are ever deleted.
    """

    description: str
    file_patterns: tuple[str, ...]


CACHE_PARTS = {
    "compiled": CachePart("compiled programs", ("*-cache", "*-atime", "xla_gpu_*/*.textproto")),
    "tfds": CachePart("indexes of tensorflow-datasets", (f"{_DIGEST_PATTERN}.*",)),
    "digests": CachePart("digests of streamed images", (f"{_DIGEST_PATTERN}.*",)),
    "extracted": CachePart("extracted archives", (f"{_DIGEST_PATTERN}/**/*",)),
    "downloads": CachePart("the experiments' public data", (f"{_HEX_DIGIT * 32}-*",)),
}


def get_cache_directory() -> Path:
    """Return `EXEMPLAX_CACHE_DIR` or, if it is unset, the platform's user cache directory."""
    directory = Path(os.environ.get("EXEMPLAX_CACHE_DIR") or user_cache_path("exemplax"))
    require_local_path(directory)
    return directory.expanduser()


def list_cache_files(part: str) -> list[Path]:
    """Return the files of `part`, a key of `CACHE_PARTS`."""
    directory = get_cache_directory() / part
    return [
        path
        for pattern in CACHE_PARTS[part].file_patterns
        for path in directory.glob(pattern)
        if not path.is_dir()
    ]


def clear_cache() -> None:
    """Delete the files of every part."""
    for part in CACHE_PARTS:
        for file in list_cache_files(part):
            file.unlink(missing_ok=True)
    # An empty directory tree would be mistaken for an extracted archive.
    for directory in (get_cache_directory() / "extracted").glob(_DIGEST_PATTERN):
        shutil.rmtree(directory)


def trim_cache(part: str) -> None:
    """Delete the oldest files of `part` until it has at most `MAX_CACHE_BYTES`."""
    stats = {file: file.stat() for file in list_cache_files(part)}
    total_bytes = 0
    for file in sorted(stats, key=lambda file: -stats[file].st_mtime_ns):
        total_bytes += stats[file].st_size
        if total_bytes > MAX_CACHE_BYTES:
            file.unlink(missing_ok=True)
