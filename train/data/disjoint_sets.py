"""Union-find over example indices, which groups duplicates and related examples."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Shaped

from .splits import Indices


class DisjointSets:
    """A partition of `range(size)`. `ids[i]` is the representative of the set that holds `i`."""

    def __init__(self, size: int) -> None:
        self.ids = np.arange(size)
        self._members: dict[int, list[int]] = {}  # by representative; singletons are absent

    def join(self, first: int, second: int, max_size: float = np.inf) -> None:
        """Merge the sets of `first` and `second`, unless the result would exceed `max_size`."""
        representatives = int(self.ids[first]), int(self.ids[second])
        smaller, larger = sorted((self._members.get(i, [i]) for i in representatives), key=len)
        if smaller[0] != larger[0] and len(smaller) + len(larger) <= max_size:
            self._members.pop(smaller[0], None)
            self.ids[smaller] = larger[0]
            larger += smaller
            self._members[larger[0]] = larger

    def join_equal(self, keys: Sequence[object] | np.ndarray) -> None:
        """Merge the sets of the indices whose `keys` are equal. Empty and zero keys are ignored."""
        indexed_keys: Iterable[tuple[int, object]] = enumerate(keys)
        if isinstance(keys, np.ndarray):
            rows = find_repeated_rows(keys)
            indexed_keys = zip(rows.tolist(), keys[rows].tolist(), strict=True)
        first_indices: dict[object, int] = {}
        for index, key in indexed_keys:
            if key and first_indices.setdefault(key, index) != index:
                self.join(first_indices[key], index)


def find_repeated_rows(keys: Shaped[np.ndarray, "examples"]) -> Indices:
    """Return the indices, in order, of the nonzero `keys` that occur more than once."""
    ordered = np.sort(keys)
    repeated = np.unique(ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)])
    return np.flatnonzero(np.isin(keys, repeated))
