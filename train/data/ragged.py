"""Integer lists of different lengths, concatenated in one array."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

Ids = Int[np.ndarray, "ids"]


class RaggedArray(NamedTuple):
    """Row `i` is `items[starts[i] : starts[i + 1]]`."""

    items: Ids
    starts: Int[np.ndarray, "rows+1"]

    @classmethod
    def from_sizes(cls, items: Ids, sizes: Ids | Sequence[int]) -> RaggedArray:
        """Divide `items` into consecutive rows of these `sizes`."""
        return cls(items, np.append(0, np.cumsum(sizes, dtype=int)))

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> RaggedArray:
        """Return an int32 array with one row for each of `lists`."""
        items = np.fromiter(chain.from_iterable(lists), np.int32)
        return cls.from_sizes(items, list(map(len, lists)))

    @classmethod
    def from_row_ids(cls, items: Ids, row_ids: Ids, row_count: int) -> RaggedArray:
        """Group `items` into `row_count` rows by `row_ids`, keeping their order within a row."""
        sizes = np.bincount(row_ids, minlength=row_count)
        return cls.from_sizes(items[np.argsort(row_ids, kind="stable")], sizes)

    @classmethod
    def concatenate(cls, parts: Sequence[RaggedArray]) -> RaggedArray:
        """Return the rows of all `parts`, in order."""
        items = np.concatenate([part.items for part in parts])
        return cls.from_sizes(items, np.concatenate([part.sizes for part in parts]))

    @property
    def sizes(self) -> Ids:
        """The length of each row."""
        return np.diff(self.starts)

    @property
    def row_ids(self) -> Ids:
        """The row of each item."""
        return np.repeat(np.arange(len(self.starts) - 1), self.sizes)

    def take(self, rows: Ids) -> RaggedArray:
        """Return the rows at the indices `rows`."""
        starts = self.starts[rows]
        sizes = self.starts[rows + 1] - starts
        return RaggedArray.from_sizes(self.items[concatenate_ranges(starts, sizes)], sizes)


def concatenate_ranges(starts: Ids, sizes: Ids) -> Ids:
    """Return the concatenation of `arange(start, start + size)` over `starts` and `sizes`."""
    return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
