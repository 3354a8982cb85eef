"""Finding exact duplicates among files without reading all of their content."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ...common.files import compute_digest
from ...common.threads import map_chunked
from ..hashing import Digests
from .decode import Source
from .digests import compute_content_digest

TRAILER_BYTES = 4096


def compute_duplicate_digests(sources: Sequence[Source]) -> Digests:
    """Return the content digest of each file in `sources` that has a duplicate, and 0 otherwise.

    Sizes rule out most files without opening them, and trailers nearly all of the rest.
    """
    files = {index: source for index, source in enumerate(sources) if isinstance(source, Path)}
    candidates = np.fromiter(files, int)
    keys = np.zeros(0, np.uint64)
    for compute_key in (_get_file_size, _compute_trailer_digest, compute_content_digest):
        keys = _compute_keys([files[index] for index in candidates.tolist()], compute_key)
        _, key_ids, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_repeated = counts[key_ids] > 1
        candidates, keys = candidates[is_repeated], keys[is_repeated]
    digests = np.zeros(len(sources), np.uint64)
    digests[candidates] = keys
    return digests


def read_trailer(path: Path) -> bytes:
    """Return the last `TRAILER_BYTES` of the file `path`."""
    size = _get_file_size(path)
    if not size:  # this includes a named pipe, which would block on opening
        return b""
    with path.open("rb") as file:
        file.seek(max(0, size - TRAILER_BYTES))
        return file.read()


def _compute_keys(paths: list[Path], compute_key: Callable[[Path], int]) -> Digests:
    def compute_key_or_zero(path: Path) -> int:
        try:
            return compute_key(path)
        except OSError, ValueError:  # training reports the file when it reads it
            return 0

    return np.fromiter(map_chunked(compute_key_or_zero, paths, 256), np.uint64)


def _get_file_size(path: Path) -> int:
    return path.stat().st_size


def _compute_trailer_digest(path: Path) -> int:
    return compute_digest(read_trailer(path))
