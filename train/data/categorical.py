"""A column with few distinct values, each of which is stored and processed once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int


@dataclass(frozen=True)
class Categorical[T: Hashable]:
    """Row `i` has the value `values[codes[i]]`. Every value is distinct, and used by some row."""

    values: list[T]
    codes: Int[np.ndarray, "rows"]

    @staticmethod
    def from_rows[V: Hashable](rows: Iterable[V]) -> Categorical[V]:
        """Encode `rows`, with the values in order of first occurrence."""
        codes_by_value: dict[V, int] = {}
        codes = np.fromiter(
            (codes_by_value.setdefault(row, len(codes_by_value)) for row in rows), np.int32
        )
        return Categorical(list(codes_by_value), codes)

    @staticmethod
    def repeat[V: Hashable](value: V, row_count: int) -> Categorical[V]:
        """Return a column of `row_count` rows that all have `value`."""
        return Categorical([value] if row_count else [], np.zeros(row_count, np.int32))

    @staticmethod
    def concatenate[V: Hashable](parts: Sequence[Categorical[V]]) -> Categorical[V]:
        """Return the rows of all `parts` in order, with equal values merged."""
        merged = Categorical.from_rows(value for part in parts for value in part.values)
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = [
            merged.codes[start:][part.codes] for part, start in zip(parts, starts, strict=False)
        ]
        return Categorical(merged.values, np.concatenate(codes or [merged.codes]))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> T:
        return self.values[self.codes[row]]

    def map_values[V: Hashable](self, function: Callable[[T], V]) -> Categorical[V]:
        """Apply `function` once to each distinct value, and merge equal results."""
        mapped = Categorical.from_rows(map(function, self.values))
        return Categorical(mapped.values, mapped.codes[self.codes])

    def get_mask(self, predicate: Callable[[T], object]) -> Bool[np.ndarray, "rows"]:
        """Return the rows whose value satisfies `predicate`, which is called once per value."""
        return np.array([bool(predicate(value)) for value in self.values], bool)[self.codes]

    def select_rows(self, rows: np.ndarray | slice) -> Categorical[T]:
        """Return the selected `rows`, which are indices, a mask or a slice."""
        codes = self.codes[rows]
        is_used = np.bincount(codes, minlength=len(self.values)) > 0
        values = [self.values[code] for code in np.flatnonzero(is_used).tolist()]
        return Categorical(values, (is_used.cumsum(dtype=np.int32) - 1)[codes])

    def count_values(self) -> dict[T, int]:
        """Return the number of rows that have each value."""
        return dict(zip(self.values, np.bincount(self.codes).tolist(), strict=True))

    def to_list(self) -> list[T]:
        """Return the value of each row."""
        return [self.values[code] for code in self.codes.tolist()]
