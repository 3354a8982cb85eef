"""Writing rows as CSV, JSON Lines or Parquet, so that a partial file never ends mid-row."""

import io
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import pyarrow

from ...train.common.errors import ExemplaxError
from ...train.common.files import open_atomic
from ...train.common.progress import UNPRINTABLE_PATTERN, escape_control_characters
from ...train.common.spreadsheet import format_csv
from ...train.data.cells import TypedCell
from .paths import get_table_format, is_special_file

type Columns = Mapping[str, pyarrow.DataType]
type Row = Mapping[str, object]  # a column that it lacks is null
type RowWriter = Callable[[Row], None]

ROW_GROUP_SIZE = 4096


def prefetch_first[T](items: Iterable[T]) -> tuple[T | None, Iterator[T]]:
    """Return the first of `items`, or None if there is none, and an iterator over all of them.

    Call it before opening an output, so that an error in a lazy input leaves no file.
    """
    iterator = iter(items)
    prefetched = list(islice(iterator, 1))
    return (prefetched[0] if prefetched else None), chain(prefetched, iterator)


def open_output(path: Path | None) -> AbstractContextManager[BinaryIO]:
    """Open `path` for `append_record`, or standard output if it is None."""
    if path is None:
        sys.stdout.flush()
        return nullcontext(sys.stdout.buffer)
    return path.open("wb") if is_special_file(path) else open_atomic(path, keep_partial=True)


def append_record(file: BinaryIO, content: bytes) -> None:
    """Write `content` to `file` unbuffered. After a short write, remove the part written."""
    raw_file = _get_unbuffered_file(file)
    written_count = 0
    try:
        while written_count < len(content):
            written_count += raw_file.write(content[written_count:]) or 0
    except OSError:
        if written_count and raw_file.seekable():
            raw_file.truncate(raw_file.seek(-written_count, os.SEEK_CUR))
        raise


def append_line(file: BinaryIO, line: str) -> None:
    """Write `line` and a newline to `file`. On a terminal, control characters are escaped."""
    line = escape_control_characters(line) if file.isatty() else line
    append_record(file, f"{line}\n".encode(errors="backslashreplace"))


def encode_csv_row(cells: list[str], delimiter: str = ",") -> bytes:
    """Return `cells` as one line of UTF-8 CSV with `delimiter`."""
    return format_csv([cells], delimiter).encode(errors="backslashreplace")


def format_json_row(row: Row) -> str:
    """Return `row` as JSON on one line, with control characters and line separators escaped."""
    text = json.dumps(_to_json_value(row), ensure_ascii=False, default=msgspec.to_builtins)
    pattern = f"{UNPRINTABLE_PATTERN}|[\u2028\u2029]"
    return re.sub(pattern, lambda match: f"\\u{ord(match[0]):04x}", text)


@contextmanager
def open_row_writer(path: Path | None, columns: Columns) -> Iterator[RowWriter]:
    """Yield a function that writes one row.

    Args:
        path: The output file, whose suffix selects the format. None is CSV on standard output.
        columns: The name and type of each column, in order.
    """
    table_format = get_table_format(path)
    with open_output(path) as file:
        if table_format == "parquet":
            with _open_parquet_writer(file, columns) as write_row:
                yield write_row
        elif table_format == "jsonl":
            yield _create_jsonl_writer(file, columns)
        else:
            yield _create_csv_writer(file, columns, "\t" if table_format == "tsv" else ",")


def _get_unbuffered_file(file: BinaryIO) -> BinaryIO | io.RawIOBase:
    return file.raw if isinstance(file, io.BufferedWriter | io.BufferedRandom) else file


def _create_csv_writer(file: BinaryIO, columns: Columns, delimiter: str) -> RowWriter:
    is_terminal = file.isatty()

    def format_cell(value: object) -> str:
        if value is None:
            return ""
        text = f"{value:.4f}" if isinstance(value, float) else str(value)
        return escape_control_characters(text) if is_terminal else text

    def write_row(row: Row) -> None:
        cells = [format_cell(row.get(name)) for name in columns]
        append_record(file, encode_csv_row(cells, delimiter))

    write_row({name: name for name in columns})
    return write_row


def _create_jsonl_writer(file: BinaryIO, columns: Columns) -> RowWriter:
    def write_row(row: Row) -> None:
        append_line(file, format_json_row({name: row.get(name) for name in columns}))

    return write_row


@contextmanager
def _open_parquet_writer(file: BinaryIO, columns: Columns) -> Iterator[RowWriter]:
    """The footer is written after an interruption too. If it cannot be, `file` is emptied."""
    from pyarrow.parquet import ParquetWriter

    pending_rows: list[Row] = []

    def write_row_group() -> None:
        rows = pending_rows.copy()
        pending_rows.clear()
        arrays = [_create_arrow_array(rows, name, data_type) for name, data_type in columns.items()]
        writer.write_table(pyarrow.Table.from_arrays(arrays, schema=schema))

    def write_row(row: Row) -> None:
        pending_rows.append(row)
        if len(pending_rows) == ROW_GROUP_SIZE:
            write_row_group()

    schema = pyarrow.schema(list(columns.items()))
    writer = ParquetWriter(file, schema)
    try:
        try:
            yield write_row
        finally:
            with writer:
                if pending_rows:
                    write_row_group()
            file.flush()
    except OSError:
        with suppress(OSError):
            os.ftruncate(file.fileno(), 0)
            _get_unbuffered_file(file).close()  # discards the buffer, which close() would write
        raise


def _create_arrow_array(rows: list[Row], name: str, data_type: pyarrow.DataType) -> pyarrow.Array:
    is_text = pyarrow.types.is_string(data_type) or pyarrow.types.is_large_string(data_type)

    def convert_value(value: object) -> object:
        if isinstance(value, TypedCell) and (value.value is None or not is_text):
            return value.value
        # A file name that is not UTF-8 contains lone surrogates.
        return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    try:
        return pyarrow.array([convert_value(row.get(name)) for row in rows], data_type)
    except (pyarrow.ArrowException, OverflowError, UnicodeEncodeError) as error:
        raise ExemplaxError(
            f"The column {name!r} has a value that is not {data_type}: {error}. "
            "Give --out the suffix .jsonl."
        ) from None


def _to_json_value(value: object) -> object:
    """Convert arrays to lists, and NaN and infinity, which JSON lacks, to null."""
    if isinstance(value, TypedCell):
        value = value.value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
