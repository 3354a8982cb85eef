"""Digests of the examples of a custom task."""

import hashlib
import math
from pathlib import Path

import jax
import numpy as np

from ...common.errors import ExemplaxError
from ...common.progress import track_progress
from ...data.examples import Digests
from .interface import Examples

MAX_SAMPLED_EXAMPLES = 10_000


def require_examples(data: object) -> Examples:
    """Return `data` if it is a nonempty sequence, and otherwise raise `ExemplaxError`."""
    if isinstance(data, str | Path | dict) or not isinstance(data, Examples) or not len(data):
        raise ExemplaxError(
            "A custom task's data must be a nonempty sequence of examples, each a tree of arrays; "
            f"got a value of type {type(data).__name__}."
        )
    return data


def compute_example_digests(examples: Examples, *, sample: bool) -> Digests:
    """Return a digest for each of `examples`; with `sample`, for those of `get_sample_indices`."""

    def compute_digest(index: int) -> bytes:
        leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(examples[index])]
        if any(leaf.dtype.kind in "OSU" for leaf in leaves):
            raise ExemplaxError(f"Example {index:,} holds a value that is not numeric.")
        return hashlib.sha256(b"".join(leaf.tobytes() for leaf in leaves)).digest()[:8]

    indices = get_sample_indices(len(examples)) if sample else range(len(examples))
    digests = map(compute_digest, track_progress(indices, "Reading", len(indices), "examples"))
    return np.frombuffer(b"".join(digests), np.uint64)


def get_sample_indices(example_count: int) -> range:
    """Return up to `MAX_SAMPLED_EXAMPLES` evenly spaced indices below `example_count`."""
    return range(0, example_count, math.ceil(example_count / MAX_SAMPLED_EXAMPLES))


def format_sample_names(example_count: int) -> list[str]:
    """Return a name, for messages, for each of `get_sample_indices(example_count)`."""
    return [f"example {index}" for index in get_sample_indices(example_count)]
