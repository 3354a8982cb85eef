"""A table as typed Arrow columns, with the source line of each row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Int

from ...common.errors import ExemplaxError, format_names
from ..categorical import Categorical
from ..cells import TypedCell
from ..origin import Origin, get_display_path
from .base import BaseTable
from .names import normalize_name
from .values import (
    ROWS_PER_CHUNK,
    CellValue,
    compute,
    format_value,
    is_list_type,
    is_string_type,
    to_values,
)

if TYPE_CHECKING:
    from ..images.decode import Source

SAMPLE_SIZE = 200
_FORMATS_WITH_LINES = ("CSV", "TSV", "workbook")

type Row = tuple[int, list[str]]  # a line number, and the cells of the row that starts there
type RowMask = Bool[np.ndarray, "rows"]


class MissingColumnError(ExemplaxError):
    """The table has no column with any of the names that were looked for."""


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a `Table`."""

    name: str
    number: int  # from 1, counting any empty columns before it
    values: pa.ChunkedArray
    class_names: tuple[str, ...] = ()  # of the indices in a Hugging Face `ClassLabel`
    images: Sequence[Source | str] | None = None  # images or paths; `values` has their names

    @property
    def is_list(self) -> bool:
        """Whether the cells are lists."""
        return is_list_type(self.values.type)

    @property
    def is_nested(self) -> bool:
        """Whether the cells are lists, structs, maps or JSON."""
        return pa.types.is_nested(self.values.type) or self.values.type == pa.json_()

    @cached_property
    def sample(self) -> list[str]:
        """Some non-empty cells from throughout the column, as stripped text."""
        rows = range(0, len(self.values), max(1, len(self.values) // SAMPLE_SIZE) | 1)
        if cells := self._get_nonblank_cells(rows):
            return cells
        filled_rows = np.flatnonzero(~self.get_blank_mask())  # the column is sparse
        return self._get_nonblank_cells(filled_rows[:SAMPLE_SIZE].tolist())

    def _get_nonblank_cells(self, rows: Iterable[int]) -> list[str]:
        cells = (format_value(*self._convert_values(self.values.slice(row, 1))) for row in rows)
        return list(filter(None, map(str.strip, cells)))

    def _convert_values(self, array: pa.ChunkedArray) -> list[CellValue]:
        try:
            return to_values(array)
        except (ValueError, OverflowError) as error:  # such as a date after the year 9999
            raise ExemplaxError(
                f"The column {self.name!r} has an unreadable value of type {array.type}: {error}. "
                "Correct the value, or remove the column."
            ) from None

    def iter_chunks(self) -> Iterator[pa.ChunkedArray]:
        """Yield `values` in slices of `ROWS_PER_CHUNK`."""
        for start in range(0, len(self.values), ROWS_PER_CHUNK):
            yield self.values.slice(start, ROWS_PER_CHUNK)

    def iter_values(self) -> Iterator[CellValue]:
        """Yield each cell as a Python value."""
        return chain.from_iterable(map(self._convert_values, self.iter_chunks()))

    def iter_cells(self) -> Iterator[str]:
        """Yield each cell as `format_value` gives it."""
        if is_string_type(self.values.type) and not self.values.null_count:
            return self.iter_values()
        return map(format_value, self.iter_values())

    def iter_typed_cells(self) -> Iterator[str]:
        """Yield each cell as text that also keeps its value, for output formats with types."""
        data_type = self.values.type
        if is_string_type(data_type) and not self.values.null_count:
            return self.iter_values()
        if isinstance(data_type, pa.BaseExtensionType):
            return self.iter_cells()
        return (
            TypedCell.create(format_value(value), value, data_type) for value in self.iter_values()
        )

    def to_categorical(self) -> Categorical[str]:
        """Return the cells as dictionary-encoded text."""
        return Categorical.from_rows(self.iter_cells())

    def get_blank_mask(self) -> RowMask:
        """Return which cells are null, NaN, empty or only whitespace."""
        if self.images is not None:
            return np.array([image is None for image in self.images], bool)
        if not is_string_type(self.values.type):
            return self.values.is_null(nan_is_null=True).to_numpy()
        is_blank = compute.or_(compute.equal(self.values, ""), compute.utf8_is_space(self.values))
        return is_blank.fill_null(True).to_numpy()


@dataclass(frozen=True, eq=False)
class Table(BaseTable):
    """Columns of equal length. Empty rows are kept, so that each can get a prediction."""

    origin: Origin
    columns: list[Column]
    row_numbers: Int[np.ndarray, "rows"]  # from 1
    has_header: bool = True
    omitted: dict[str, list[str]] = field(default_factory=dict)  # rows and sheets, by reason
    unit: str = "line"  # what `row_numbers` count

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __str__(self) -> str:
        return get_display_path(self.origin.path) or "the table in memory"

    @property
    def header(self) -> list[str]:
        """The column names."""
        return [column.name for column in self.columns]

    @property
    def directory(self) -> Path:
        """The directory that paths in the table are relative to."""
        return Path(self.origin.path).parent

    @property
    def row_prefix(self) -> str:
        """The part of each row's name that comes before its number."""
        return f"{Path(self.origin.path).name} {self.unit}".lstrip()

    def get_row_names(self, rows: np.ndarray | slice) -> list[str]:
        """Return names such as `a.csv line 3` for `rows`: indices, a mask or a slice."""
        return [f"{self.row_prefix} {number}" for number in self.row_numbers[rows].tolist()]

    def create_row_error(self, row: int, problem: str) -> ExemplaxError:
        """Return an error that states `problem` at the index `row`."""
        return ExemplaxError(f"{self}, {self.unit} {self.row_numbers[row]}: {problem}")

    def find_columns(self, names: Iterable[str]) -> list[Column]:
        """Return the columns that have any of `names`, in the order of `names`."""
        keys = [normalize_name(column.name) for column in self.columns]
        matches = []
        for name in dict.fromkeys(map(normalize_name, names)):
            if keys.count(name) > 1:
                raise ExemplaxError(f"{self} has two columns named {name!r}. Rename one.")
            if name in keys:
                matches.append(self.columns[keys.index(name)])
        return matches

    def get_column(self, name: str, option: str) -> Column:
        """Return the column with this `name` or number. An error recommends `option`."""
        by_number = [column for column in self.columns if str(column.number) == name]
        matches = self.find_columns([name]) or by_number
        if not matches:
            raise self.create_missing_error(name, option)
        return matches[0]

    def create_missing_error(self, name: str, option: str) -> MissingColumnError:
        """Return the error that there is no column `name`. It recommends `option`."""
        if self.has_header:
            names = format_names(map(repr, filter(None, self.header)), limit=20)
            problem = f"Its header has: {names}. Name the intended one with {option}."
        else:
            cells = (
                f"{column.number}: {''.join(column.sample[:1])[:30]!r}" for column in self.columns
            )
            problem = (
                f"It has no header, and its columns start with {format_names(cells, limit=20)}. "
                f"Pass the column's number with {option}."
            )
        return MissingColumnError(f"{self} has no column {name!r}. {problem}")

    def iter_rows(self) -> Iterator[tuple[tuple[str, str], ...]]:
        """Yield each row's (column name, cell) pairs."""
        header = self.header
        for cells in zip(*(column.iter_typed_cells() for column in self.columns), strict=True):
            yield tuple(zip(header, cells, strict=True))

    def get_blank_mask(self) -> RowMask:
        """Return which rows have only blank cells."""
        is_blank = np.ones(len(self), bool)
        for column in self.columns:
            if is_blank.any():
                is_blank &= column.get_blank_mask()
        return is_blank

    def select_rows(self, mask: RowMask) -> Table:
        """Return the table of the rows in `mask`."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask).tolist()
        columns = [
            replace(
                column,
                values=column.values.filter(mask),
                images=column.images and [column.images[row] for row in rows],
            )
            for column in self.columns
        ]
        return replace(self, columns=columns, row_numbers=self.row_numbers[mask])

    def drop_blank_rows(self) -> Table:
        """Return a grid without its empty rows. In other tables, an empty row is a record."""
        if self.origin.format not in _FORMATS_WITH_LINES or len(self.columns) == 1:
            return self
        is_blank = self.get_blank_mask()
        if not is_blank.any():
            return self
        omitted = self.omitted | {"empty rows": self.get_row_names(is_blank)}
        return replace(self.select_rows(~is_blank), omitted=omitted)
