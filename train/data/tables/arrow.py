"""Conversion of Arrow data to a table, with the class names in Hugging Face's metadata."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..limits import require_table_size
from ..origin import Origin
from .images import ImageColumnBuilder, is_image_value
from .table import Column, Table
from .values import is_binary_type, simplify_type, to_values

IMAGE_SEARCH_ROWS = 16
NESTED_NAME = "translation"  # where Hugging Face's data sets keep a field for each language


def convert_arrow(origin: Origin, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Table:
    """Return the table at `origin` from its `schema` and record `batches`, which are read once."""
    chunks: list[list[pa.Array]] = [[] for _ in schema]
    builders: dict[int, ImageColumnBuilder] = {}
    row_count = byte_count = 0
    for batch in batches:
        for index, array in enumerate(batch.columns):
            if not row_count and _has_image_values(array):
                builders[index] = ImageColumnBuilder()
            if index in builders:
                builders[index].add_images(value.as_py() for value in array)
            else:
                chunks[index].append(array)
                byte_count += array.nbytes
        if origin.path:  # binary columns that are not images stay in memory
            require_table_size(Path(origin.path), byte_count)
        row_count += batch.num_rows
    features = _read_features(schema)
    columns = [
        builders[index].build_column(field.name, 0)
        if index in builders
        else create_column(field.name, pa.chunked_array(chunks[index], field.type), features)
        for index, field in enumerate(schema)
        if not field.name.startswith("__index_level_")  # pandas' unnamed index
    ]
    return create_table(origin, columns, np.arange(1, row_count + 1), "row")


def create_column(
    name: str, values: pa.ChunkedArray, features: Mapping[str, object] | None = None
) -> Column:
    """Return the unnumbered column `name` of `values`, with its class names from `features`."""
    return Column(name, 0, simplify_type(values), _get_class_names((features or {}).get(name)))


def create_table(
    origin: Origin, columns: Sequence[Column], row_numbers: np.ndarray, unit: str
) -> Table:
    """Return a table of `columns`, numbered in order, with a nested `translation` flattened.

    `origin`, `row_numbers` and `unit` are as in `Table`.
    """
    flat_columns = []
    for column in columns:
        if column.name == NESTED_NAME and pa.types.is_struct(column.values.type):
            flat_columns += map(
                create_column, column.values.type.names, column.values.flatten(), strict=True
            )
        else:
            flat_columns.append(column)
    numbered = [replace(column, number=number) for number, column in enumerate(flat_columns, 1)]
    return Table(origin, numbered, row_numbers, unit=unit)


def _has_image_values(array: pa.Array) -> bool:
    could_hold = is_binary_type(array.type) or array.type == pa.binary_view()
    if not (could_hold or pa.types.is_struct(array.type)):
        return False
    return any(map(is_image_value, to_values(array.slice(0, IMAGE_SEARCH_ROWS))))


def _read_features(schema: pa.Schema) -> Mapping[str, object]:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    return {}


def _get_class_names(feature: object) -> tuple[str, ...]:
    """Return the names of a `ClassLabel`, or of a list of those."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            return tuple(map(str, names))
        case {"feature": inner} | [inner]:
            return _get_class_names(inner)
    return ()
