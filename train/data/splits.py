"""Drawing a validation split that is stratified by class and never divides a group."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool, Int, UInt64

from .hashing import Digests, compute_digests

GROUPS_PER_FILTER = 4096

Mask = Bool[np.ndarray, "examples"]
Indices = Int[np.ndarray, "indices"]
ClassCounts = Int[np.ndarray, "classes"]


def draw_validation(
    labels: Int[np.ndarray, "examples"],
    groups: Int[np.ndarray, "examples"],
    digests: Digests,
    fraction: float,
    seed: int,
    *,
    pinned_train: Mask,
    pinned_valid: Mask,
) -> Mask:
    """Return which examples to hold out for validation.

    Args:
        labels: The class index of each example. Every class keeps a training example.
        groups: The group of each example. A group is held out whole or not at all.
        digests: Content digests, which with `seed` determine the order in which groups are
            considered. File names and file order therefore have no effect.
        fraction: The approximate fraction of each class to hold out.
        seed: The seed of that order.
        pinned_train: Examples whose groups stay in training, which takes precedence.
        pinned_valid: Examples whose groups are held out.
    """
    rows = np.flatnonzero(~np.isin(groups, groups[pinned_train]))
    if not rows.size:
        return np.zeros(len(labels), bool)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    starts = np.flatnonzero(np.append(True, groups[rows[1:]] != groups[rows[:-1]]))
    group_sizes = np.diff(starts, append=len(rows))
    sort_keys = _compute_sort_keys(np.minimum.reduceat(digests[rows], starts), seed)
    order = np.lexsort((rows[starts], sort_keys))

    def iter_groups(candidates: Indices, get_mask: Callable[[], Mask]) -> Iterator[Indices]:
        """Yield the members of the `candidates` that have an example in a shrinking mask."""
        while True:
            is_in_mask = np.logical_or.reduceat(get_mask()[rows], starts)
            candidates = candidates[is_in_mask[candidates]]
            if not candidates.size:
                return
            for group in candidates[:GROUPS_PER_FILTER].tolist():
                yield rows[starts[group] : starts[group] + group_sizes[group]]
            candidates = candidates[GROUPS_PER_FILTER:]

    class_sizes = np.bincount(labels)
    target_counts = class_sizes * fraction
    valid_counts = np.zeros_like(class_sizes)
    is_valid = np.zeros(len(labels), bool)

    def count_classes(members: Indices) -> ClassCounts:
        return np.bincount(labels[members], minlength=len(class_sizes))

    def hold_out_group(members: Indices) -> None:
        added = count_classes(members)
        if not is_valid[members[0]] and np.all((valid_counts + added < class_sizes) | (added == 0)):
            valid_counts[:] += added
            is_valid[members] = True

    def compute_error(counts: ClassCounts) -> float:
        return float(((counts - target_counts) ** 2 / np.maximum(class_sizes, 1)).sum())

    for members in iter_groups(order, lambda: pinned_valid):
        hold_out_group(members)
    # A group can reduce the error only for a class that is half an example below its target.
    for members in iter_groups(order, lambda: (valid_counts + 0.49 < target_counts)[labels]):
        if compute_error(valid_counts + count_classes(members)) < compute_error(valid_counts):
            hold_out_group(members)
    # If all groups of a class are too large for its target, its smallest is still held out.
    by_size = order[np.argsort(group_sizes[order], kind="stable")]
    for members in iter_groups(by_size, lambda: (valid_counts == 0)[labels]):
        if valid_counts[labels[members]].all():
            continue
        if np.all(2 * count_classes(members) <= class_sizes - valid_counts):
            hold_out_group(members)
    return is_valid


def _compute_sort_keys(
    digests: UInt64[np.ndarray, "groups"], seed: int
) -> UInt64[np.ndarray, "groups"]:
    """Return a pseudorandom sort key for each of `digests`."""
    values = (value for batch in np.array_split(digests, 64) for value in batch.tolist())
    return compute_digests(b"%d %d" % (seed, value) for value in values)


def draw_unlabeled_validation(
    digests: UInt64[np.ndarray, "examples"],
    fraction: float | None,
    seed: int,
    *,
    groups: UInt64[np.ndarray, "examples"] | None = None,
    pinned_train: Mask | None = None,
    pinned_valid: Mask | None = None,
) -> Mask:
    """Return `draw_validation` for a single class. By default, equal `digests` form the `groups`.

    Nothing is held out if `fraction` is None or 0.
    """
    empty_mask = np.zeros(len(digests), bool)
    if not fraction:
        return empty_mask
    return draw_validation(
        np.zeros(len(digests), int),
        digests if groups is None else groups,
        digests,
        fraction,
        seed,
        pinned_train=empty_mask if pinned_train is None else pinned_train,
        pinned_valid=empty_mask if pinned_valid is None else pinned_valid,
    )
