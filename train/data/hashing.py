"""Digests of many short byte strings."""

import hashlib
from collections.abc import Iterable
from itertools import batched

import numpy as np
from jaxtyping import UInt64

Digests = UInt64[np.ndarray, "examples"]


def compute_digests(contents: Iterable[bytes]) -> Digests:
    """Return `files.compute_digest` of each of `contents`, without its per-call overhead."""
    digests = bytearray()
    sha256 = hashlib.sha256
    for batch in batched(contents, 2**14, strict=False):
        digests += b"".join([sha256(content).digest()[:8] for content in batch])
    return np.frombuffer(digests, ">u8").astype(np.uint64)
