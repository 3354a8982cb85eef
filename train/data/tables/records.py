"""Records with named fields: JSON, JSON Lines, and dictionaries in memory."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain
from typing import Any

import numpy as np
import pyarrow as pa

from ...common.errors import ExemplaxError
from ...common.files import get_suffix
from ..origin import Origin
from ..targets import is_list
from ..text_file import TextFile
from .arrow import IMAGE_SEARCH_ROWS, create_column, create_table
from .images import ImageColumnBuilder, is_image_value
from .names import INPUT_KEYS, normalize_name
from .table import Column, Table
from .values import ROWS_PER_CHUNK, concatenate_arrays, create_array, replace_surrogates

type NumberedRecord = tuple[int, Mapping[str, object]]


def read_json(file: TextFile) -> Table:
    """Read `file`: JSON Lines, an array of objects or, if it is `.json`, an object of columns."""
    origin = Origin("JSON", str(file.path))
    is_array = file.path.is_file() and next(file.iter_blocks("[\n"), "").lstrip().startswith("[")
    if is_array or get_suffix(file.path) == ".json":
        try:
            document = json.loads(file.read_text())
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":  # Hugging Face and pandas write lines under this suffix
                raise ExemplaxError(f"{file.path} is not valid JSON: {error}") from None
        except ValueError, RecursionError:
            raise ExemplaxError(f"{file.path} has a value that is too large or deep.") from None
        else:
            return _convert_document(origin, document)
    return _build_table(origin, _iter_json_lines(file), "line")


def _iter_json_lines(file: TextFile) -> Iterator[NumberedRecord]:
    for line_number, line in enumerate(file.iter_lines(), 1):
        if line := line.strip("\ufeff \t"):
            try:
                record = json.loads(line)
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise ExemplaxError(f"{file.path}, line {line_number}: expected one JSON object.")
            yield line_number, record


def _convert_document(origin: Origin, document: object) -> Table:
    if isinstance(document, dict):
        arrays = [value for value in document.values() if isinstance(value, list) and value]
        is_record = any(
            isinstance(value, str) and normalize_name(name) in INPUT_KEYS
            for name, value in document.items()
        )
        if is_record or len(arrays) != 1 or not isinstance(arrays[0][0], dict):
            return convert_columns(origin, document)
        document = arrays[0]  # as in {"version": 1, "data": [...]}
    if not isinstance(document, list) or not all(isinstance(row, dict) for row in document):
        raise ExemplaxError(f"{origin.path} must hold a JSON array with an object for each row.")
    return convert_records(origin, document)


def convert_records(origin: Origin, records: Sequence[Mapping[str, object]]) -> Table:
    """Return the table at `origin` with a row for each of `records`."""
    names = dict.fromkeys(chain.from_iterable(records))
    columns = [_convert_column(name, [row.get(name) for row in records]) for name in names]
    return _require_columns(create_table(origin, columns, np.arange(1, len(records) + 1), "row"))


def convert_columns(origin: Origin, columns: Mapping[str, Any]) -> Table:
    """Return the table at `origin` of `columns`. If any is a scalar, they are one row's fields."""
    if all(isinstance(values, Mapping) for values in columns.values()):  # pandas' `to_dict`
        rows = dict.fromkeys(chain.from_iterable(columns.values()))
        columns = {name: [values.get(row) for row in rows] for name, values in columns.items()}
    if not all(is_list(values) or hasattr(values, "to_numpy") for values in columns.values()):
        return convert_records(origin, [columns])
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ExemplaxError(f"The columns of {origin} must have equal lengths; got {lengths}.")
    converted = [_convert_column(name, values) for name, values in columns.items()]
    row_numbers = np.arange(1, max(lengths.values(), default=0) + 1)
    return _require_columns(create_table(origin, converted, row_numbers, "row"))


def _convert_column(name: object, values: Any) -> Column:
    values = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
    name = replace_surrogates(str(name))
    if any(map(is_image_value, values[:IMAGE_SEARCH_ROWS])):
        builder = ImageColumnBuilder()
        builder.add_images(values)
        return builder.build_column(name, 0)
    return create_column(name, create_array(values))


def _build_table(origin: Origin, records: Iterable[NumberedRecord], unit: str) -> Table:
    """Convert `records` a chunk at a time, since built-in values take ten times the memory."""
    arrays: dict[str, list[pa.ChunkedArray]] = {}
    row_numbers = [np.zeros(0, np.int32)]
    row_count = 0
    for batch in batched(records, ROWS_PER_CHUNK, strict=False):
        numbers, rows = zip(*batch, strict=True)
        for name in dict.fromkeys(chain(arrays, *rows)):
            chunks = arrays.setdefault(name, [pa.chunked_array([pa.nulls(row_count)])])
            chunks.append(create_array([row.get(name) for row in rows]))
        row_numbers.append(np.array(numbers, np.int32))
        row_count += len(rows)
    columns = [
        create_column(replace_surrogates(name), concatenate_arrays(parts))
        for name, parts in arrays.items()
    ]
    return _require_columns(create_table(origin, columns, np.concatenate(row_numbers), unit))


def _require_columns(table: Table) -> Table:
    if not table.columns:
        raise ExemplaxError(f"{table} is empty.")
    return table
