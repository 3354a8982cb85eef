"""Reporting validation and test data that a run also learns from, for tasks without classes."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..common.errors import format_names
from ..common.progress import log_info
from .hashing import Digests
from .splits import Mask
from .text.digests import compute_line_digests

SPLIT_TITLES = {"train": "training", "valid": "validation", "test": "test"}


def report_overlap(is_leaked: Mask, names: Sequence[str], subject: str, origin: str) -> None:
    """Log how many examples are leaked, with the names of the first ones.

    Args:
        is_leaked: Whether each example also occurs in `origin`.
        names: The name of each example.
        subject: A plural noun phrase for the examples, such as "test lines".
        origin: A noun phrase for the data that they leak from.
    """
    leaked_names = [names[index] for index in np.flatnonzero(is_leaked).tolist()]
    if leaked_names:
        log_info(
            f"{len(leaked_names):,} of the {len(is_leaked):,} {subject} also occur in {origin}. "
            f"This data leakage inflates the score: {format_names(leaked_names, 3)}"
        )


def report_split_overlap(
    digests: Mapping[str, Digests], names: Mapping[str, Sequence[str]], noun: str
) -> None:
    """Log the overlap of `valid` and `test` with `train`, and of `test` with `valid`.

    `digests` and `names` have one item for each example of a split. `noun` is a plural.
    """
    for split, origin in (("valid", "train"), ("test", "train"), ("test", "valid")):
        if split in digests and origin in digests:
            report_overlap(
                np.isin(digests[split], digests[origin]),
                names[split],
                f"{SPLIT_TITLES[split]} {noun}",
                f"the {SPLIT_TITLES[origin]} data",
            )


def report_line_overlap(splits: Mapping[str, Sequence[str]]) -> dict[str, Digests]:
    """Log the overlap between the lines of `splits`, and return the digests of each split."""
    digests = {split: compute_line_digests(lines) for split, lines in splits.items()}
    names = {
        split: [f"{line.strip()[:40]!r}" for line in lines if line.strip()]
        for split, lines in splits.items()
        if split != "train"
    }
    report_split_overlap(digests, names, "lines")
    return digests


def count_trained_lines(lines: Sequence[str], trained: Digests) -> dict[str, int]:
    """Return the metric `trained_on` for `lines`, unless the model has no `trained` digests."""
    if not trained.size:
        return {}
    return {"trained_on": int(np.isin(compute_line_digests(lines), trained).sum())}
