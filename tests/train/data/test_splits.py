"""Drawing the validation split."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exemplax.train.data.splits import draw_validation


def draw_split(labels, groups, seed=0, digests=None):
    empty_mask = np.zeros(len(labels), bool)
    digests = np.arange(len(labels), dtype=np.uint64) if digests is None else digests
    return draw_validation(
        labels, groups, digests, 0.2, seed, pinned_train=empty_mask, pinned_valid=empty_mask
    )


def test_draw_validation_is_stratified_and_ignores_file_order():
    labels = np.repeat([0, 1, 2, 3], [200, 50, 2, 1])
    indices = np.arange(len(labels))
    valid = draw_split(labels, indices)
    assert np.bincount(labels[valid], minlength=4).tolist() == [40, 10, 1, 0]
    reversed_valid = draw_split(labels[::-1], indices, digests=indices[::-1].astype(np.uint64))
    assert (reversed_valid[::-1] == valid).all()
    assert (draw_split(labels, indices, seed=1) != valid).any()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1), st.integers(0, 9))
def test_draw_validation_keeps_groups_whole_and_every_class_in_training(pairs, seed):
    labels, groups = np.array(pairs).T
    valid = draw_split(labels, groups, seed)
    assert not set(groups[valid]) & set(groups[~valid])
    assert set(labels[~valid]) == set(labels)


def draw_by_brute_force(labels, groups, digests, fraction, pinned_train, pinned_valid):
    """Visit every group in the order of its SHA-256 rank, in each of the three passes."""
    members = [np.flatnonzero(groups == group) for group in dict.fromkeys(groups)]
    members = [rows for rows in members if not pinned_train[rows].any()]
    members.sort(key=lambda rows: hashlib.sha256(f"3 {digests[rows].min()}".encode()).digest())
    sizes, valid = np.bincount(labels), np.zeros(len(labels), bool)

    def count_classes(rows):
        return np.bincount(labels[rows], minlength=len(sizes))

    def compute_error(valid_counts):
        return ((valid_counts - sizes * fraction) ** 2 / np.maximum(sizes, 1)).sum()

    conditions = (
        lambda rows, valid_counts, added: pinned_valid[rows].any(),
        lambda rows, valid_counts, added: (
            compute_error(valid_counts + added) < compute_error(valid_counts)
        ),
        lambda rows, valid_counts, added: (
            not valid_counts[labels[rows]].all() and all(2 * added <= sizes - valid_counts)
        ),
    )
    for condition, order in zip(
        conditions, (members, members, sorted(members, key=len)), strict=True
    ):
        for rows in order:
            valid_counts, added = count_classes(valid), count_classes(rows)
            if condition(rows, valid_counts, added) and all(
                (valid_counts + added < sizes) | (added == 0)
            ):
                valid[rows] = True
    return valid


@given(st.integers(0, 2**32), st.integers(1, 80), st.sampled_from([0.05, 0.2, 0.5]))
def test_draw_validation_matches_brute_force(seed, row_count, fraction):
    rng = np.random.default_rng(seed)
    labels, groups = rng.geometric(0.5, row_count), rng.integers(0, row_count, row_count)
    digests = rng.integers(0, 2**64, row_count, np.uint64)
    pinned_train, pinned_valid = rng.random((2, row_count)) < 0.05
    pinned = {"pinned_train": pinned_train, "pinned_valid": pinned_valid}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("exemplax.train.data.splits.GROUPS_PER_FILTER", 3)
        actual = draw_validation(labels, groups, digests, fraction, 3, **pinned)
    expected = draw_by_brute_force(labels, groups, digests, fraction, **pinned)
    np.testing.assert_array_equal(actual, expected)
