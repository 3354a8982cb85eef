"""A fast check of many image files, which reads their headers and trailers but not their pixels."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ...common.progress import track_progress
from ..disjoint_sets import DisjointSets
from ..examples import Listing, report_unreadable
from ..partition import Partition, concatenate_splits, get_split_indices, require_readable
from .decode import Source, UnreadableImageError, open_image, read_samples
from .duplicates import compute_duplicate_digests, read_trailer

END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82", "GIF": b"\0;"}


def check_headers(splits: dict[str, Listing]) -> Partition:
    """Return the readable images of `splits`, with exact duplicates grouped.

    No validation split is drawn, and only duplicates have a content digest.
    """
    listed = [example for listing in splits.values() for example in listing.examples]
    errors = [
        _find_error(example.source) for example in track_progress(listed, "Reading", len(listed))
    ]
    report_unreadable(
        [(example, error) for example, error in zip(listed, errors, strict=True) if error]
    )
    readable = np.array([not error for error in errors])
    require_readable(splits, readable)
    examples, split_names, classes, label_names, targets = concatenate_splits(splits, readable)
    digests = compute_duplicate_digests([example.source for example in examples])
    duplicates = DisjointSets(len(examples))
    duplicates.join_equal(digests.tolist())
    duplicates.join_equal([example.group for example in examples])
    return Partition(
        examples=examples,
        digests=np.where(digests > 0, digests, np.arange(len(examples), dtype=np.uint64)),
        classes=classes,
        label_names=label_names,
        targets=targets,
        groups=duplicates.ids,
        duplicate_groups=duplicates.ids,
        **get_split_indices(split_names),
        valid_was_drawn=False,
    )


def _find_error(source: Source) -> str | None:
    """Return the reason that `source` is unreadable, or None."""
    try:
        with open_image(source) as image:
            end_marker = END_MARKERS.get(image.format or "", b"")
            # The file is truncated, or has data after the image, as a phone's motion photo has.
            if isinstance(source, Path) and not read_trailer(source).endswith(end_marker):
                image.draft("RGB", (1, 1))
                image.load()
    except UnreadableImageError as error:
        with suppress(UnreadableImageError), read_samples(source, keep_depth=False):
            return None  # a dtype that Pillow does not open
        return str(error)
    return None
