"""64-bit digests of images, by which a model recognizes those that it was trained on."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from ...common.cache import get_cache_directory, trim_cache
from ...common.errors import ExemplaxError
from ...common.files import compute_digest, compute_file_digest, compute_hex_digest, open_atomic
from ..hashing import Digests
from .decode import Source
from .records import RawRecord, Record
from .workers import map_chunks

DigestFunction = Callable[[Source], int]


def compute_content_digest(source: Source) -> int:
    """Return a digest of the content of `source`, or 0 if it cannot be read."""
    if isinstance(source, Record | RawRecord):
        return source.digest
    if isinstance(source, bytes):
        return compute_digest(source)
    try:
        if isinstance(source, Image.Image | np.ndarray):
            return compute_digest(source.tobytes())
        if source is not None and source.is_file():
            return compute_file_digest(source)
    except OSError, ValueError:
        pass
    return 0


def compute_name_digest(source: Source) -> int:
    """Return format 1's digest of a streamed `source`: its size and last three path components."""
    if not isinstance(source, Path):
        return compute_content_digest(source)
    try:
        return compute_digest(ascii((source.absolute().parts[-3:], source.stat().st_size)).encode())
    except OSError, ValueError:
        return 0


def compute_source_digests(sources: Sequence[Source], function: DigestFunction) -> Digests:
    """Return `function` of each of `sources`, computed in parallel."""
    use_workers = all(isinstance(source, Path) for source in sources)  # a record has its digest
    chunks = map_chunks(partial(_digest_chunk, function), sources, 1024, use_workers=use_workers)
    return np.fromiter(chain.from_iterable(chunks), np.uint64)


def _digest_chunk(function: DigestFunction, sources: Sequence[Source]) -> list[int]:
    return [function(source) for source in sources]


def load_cached_digests(sources: Sequence[Source]) -> Digests:
    """Return the content digests of `sources`, from the cache if no file has changed."""
    key = compute_hex_digest(compute_source_digests(sources, _compute_status_digest).tobytes())
    path = get_cache_directory() / "digests" / f"{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path, allow_pickle=False)
    digests = compute_source_digests(sources, compute_content_digest)
    # A read error may be transient, and the cache is optional.
    if digests.all():
        with suppress(OSError, ExemplaxError):
            staging_path = path.with_name(f"{key}.{uuid.uuid4().hex}.npy")  # hosts write together
            with open_atomic(staging_path) as file:
                np.save(file, digests)
            staging_path.replace(path)
            trim_cache("digests")
    return digests


def _compute_status_digest(source: Source) -> int:
    """Return a digest that changes whenever a file is written, without opening the file."""
    if not isinstance(source, Path):
        return compute_content_digest(source)
    try:
        status = source.stat()
    except OSError, ValueError:
        return 0
    times = status.st_mtime_ns, status.st_ctime_ns  # a copy can preserve only the first
    return compute_digest(ascii((str(source.absolute()), status.st_size, times)).encode())
