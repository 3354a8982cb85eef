"""Parquet files, whose decoded size is checked before they are decoded."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...common.errors import ExemplaxError
from ..limits import get_max_expanded_bytes, require_table_size
from ..origin import Origin
from .arrow import convert_arrow
from .table import Table
from .values import ROWS_PER_CHUNK, compute

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

BYTES_PER_BATCH = 2**24
BYTES_PER_VALUE = 8  # counted for each value, since runs of values take no space in the file


def read_parquet(path: Path) -> Table:
    """Read the file at `path`, unless it expands past the limits."""
    import pyarrow.parquet

    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(
                stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
            )
            text_bytes, binary_bytes = _measure_expanded_bytes(path, file.metadata)
            if binary_bytes > get_max_expanded_bytes(path):
                require_table_size(path, binary_bytes)
            row_bytes = 1 + (text_bytes + binary_bytes) // max(1, file.metadata.num_rows)
            batch_size = int(np.clip(BYTES_PER_BATCH // row_bytes, 1, ROWS_PER_CHUNK))
            batches = file.iter_batches(batch_size, use_threads=False)
            table = convert_arrow(Origin("Parquet", str(path)), batches, file.schema_arrow)
            if len(table) != file.metadata.num_rows:
                raise ValueError(f"expected {file.metadata.num_rows:,} rows; got {len(table):,}")
    except (pa.ArrowException, OSError, ValueError) as error:
        raise ExemplaxError(f"Cannot read {path} as Parquet: {error}") from None
    if not table.columns:
        raise ExemplaxError(f"{path} is empty.")
    return table


def _measure_expanded_bytes(path: Path, metadata: FileMetaData) -> tuple[int, int]:
    """Return the decoded size of the text and number columns, and that of the binary columns.

    Raises as soon as the first is past the limit. Only a dictionary is read to measure it.
    """
    text_bytes = binary_bytes = 0
    for index in range(metadata.num_columns):
        chunks = [
            metadata.row_group(group).column(index) for group in range(metadata.num_row_groups)
        ]
        text_bytes += BYTES_PER_VALUE * sum(chunk.num_values for chunk in chunks)
        require_table_size(path, text_bytes)
        column = metadata.schema.column(index)
        is_bytes = column.physical_type == "BYTE_ARRAY"
        is_binary = is_bytes and column.logical_type.type == "NONE"
        byte_count = sum(chunk.total_uncompressed_size for chunk in chunks)
        if not is_binary or byte_count > get_max_expanded_bytes(path):
            require_table_size(path, text_bytes + byte_count)
        if is_bytes and all(chunk.has_dictionary_page for chunk in chunks):
            byte_count = sum(_iter_dictionary_bytes(path, column.path))
        if is_binary:
            binary_bytes += byte_count
        else:
            text_bytes += byte_count
    require_table_size(path, text_bytes)
    return text_bytes, binary_bytes


def _iter_dictionary_bytes(path: Path, column_path: str) -> Iterator[int]:
    """Yield each row group's decoded size for one column, without repeating its values."""
    import pyarrow.parquet

    with path.open("rb") as stream:
        file = pyarrow.parquet.ParquetFile(stream, read_dictionary=[column_path])
        for group in range(file.num_row_groups):
            for array in file.read_row_group(group, [column_path]).column(0).chunks:
                while pa.types.is_nested(array.type):
                    is_struct = pa.types.is_struct(array.type)
                    array = array.field(0) if is_struct else array.values
                if pa.types.is_dictionary(array.type):
                    lengths = compute.binary_length(array.dictionary).take(array.indices)
                    yield compute.sum(lengths).as_py() or 0
                else:
                    yield array.nbytes
