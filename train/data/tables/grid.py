"""Conversion of rows of text cells, as in a CSV file or a worksheet, to a table."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...common.errors import ExemplaxError
from ..origin import Origin
from .header import count_nonblank, get_modal_width
from .names import normalize_name
from .table import Column, Row, Table
from .values import compute

CELLS_PER_BATCH = 2**15


def build_table(
    origin: Origin, head: Sequence[Row], rest: Iterable[Row], header_index: int | None
) -> Table:
    """Return the table of the rows `head` and then `rest`, whose header is `head[header_index]`.

    Rows above the header and repeats of it are skipped, and recorded in `Table.omitted`.
    """
    file_name = Path(origin.path).name
    omitted = defaultdict(list)
    if header_index is None:
        rows = [cells for _, cells in head]
        # A comma may be part of a text, so a longer row is an error. A tab hardly ever is.
        width = get_modal_width(rows) if origin.format == "CSV" else max(map(len, rows), default=0)
        header = [str(number) for number in range(1, width + 1)]
    else:
        header = [cell.strip() for cell in head[header_index][1]]
        titles = [line for line, cells in head[:header_index] if count_nonblank(cells)]
        if titles:
            omitted["rows above the header"] = [f"{file_name} line {line}" for line in titles]
        head = head[header_index + 1 :]

    width = len(header)
    line_numbers = array("i")
    chunks: list[list[pa.Array]] = [[] for _ in header]
    for cells in _iter_cell_batches(origin, chain(head, rest), width, line_numbers):
        for index, column_chunks in enumerate(chunks):
            column_chunks.append(pa.array(cells[index::width], pa.large_string()))
    pa.default_memory_pool().release_unused()
    columns = [
        Column(name, number, pa.chunked_array(column_chunks, pa.large_string()))
        for number, (name, column_chunks) in enumerate(zip(header, chunks, strict=True), 1)
    ]
    columns = [
        column
        for column in columns
        if (column.name and header_index is not None) or not column.get_blank_mask().all()
    ]
    if not columns:
        raise ExemplaxError(f"{origin.path} is empty.")
    table = Table(origin, columns, np.array(line_numbers), has_header=header_index is not None)
    if len(columns) == 1:  # blank lines after the last cell are not rows
        is_kept = np.logical_or.accumulate(~table.get_blank_mask()[::-1])[::-1]
    else:
        is_kept = ~_find_repeated_headers(table)
        if not is_kept.all():
            omitted["repeated headers"] = table.get_row_names(~is_kept)
    return replace(table.select_rows(np.ascontiguousarray(is_kept)), omitted=dict(omitted))


def _iter_cell_batches(
    origin: Origin, rows: Iterable[Row], width: int, line_numbers: array[int]
) -> Iterator[list[str]]:
    """Yield the cells of whole `rows` as flat lists, and append to their `line_numbers`.

    Keeping a list for each row would make the garbage collector take most of the time.
    """
    batch: list[str] = []
    for line_number, cells in rows:
        if cells or width == 1:  # a blank line is a row only in a table of one column
            batch += cells if len(cells) == width else _fit_row(origin, line_number, cells, width)
            line_numbers.append(line_number)
        if len(batch) >= CELLS_PER_BATCH:
            yield batch
            batch = []
    yield batch


def _fit_row(origin: Origin, line: int, cells: list[str], width: int) -> list[str]:
    if count_nonblank(cells[width:]):
        raise ExemplaxError(
            f"{origin.path}, line {line}: {len(cells)} cells under {width} columns. "
            "Put quotes around a cell that holds the separator."
        )
    return (cells + [""] * width)[:width]


def _find_repeated_headers(table: Table) -> np.ndarray:
    is_header = np.full(len(table), table.has_header)
    for column in table.columns:
        if is_header.any():
            ignored = r"[\s_\-\x{feff}]*"
            characters = (f"\\x{{{ord(character):x}}}" for character in normalize_name(column.name))
            pattern = f"(?i)^{ignored}{ignored.join(characters)}{ignored}$"
            is_header &= compute.match_substring_regex(column.values, pattern).to_numpy()
    return is_header
