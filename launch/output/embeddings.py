"""The files that `embed` writes, row by row."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pyarrow
from jaxtyping import Float

from ...train.common.errors import format_count, format_names
from ...train.common.files import open_atomic
from ...train.common.progress import log_info
from .paths import get_embedding_paths
from .row_writers import (
    Row,
    RowWriter,
    append_record,
    encode_csv_row,
    open_row_writer,
    prefetch_first,
)

if TYPE_CHECKING:
    from ...train.metrics.prediction import Embedding

MAX_INPUT_NAME_LENGTH = 1000  # characters of a document, in an index
ROWS_PER_COMMIT = 64


def write_embeddings(
    rows: Iterable[tuple[Embedding, Sequence[int]]],
    width: int,
    output_path: Path,
    extra_columns: Sequence[str] = (),
) -> None:
    """Write vectors as a `.npy` array with a CSV index, or as a JSON Lines or Parquet table.

    Args:
        rows: Each embedding, with an integer for each of `extra_columns`.
        width: The length of a vector.
        output_path: The output file, whose suffix selects the format.
        extra_columns: The names of the columns after `input` and `status`.
    """
    _, rows = prefetch_first(rows)
    columns = {"input": pyarrow.string(), "status": pyarrow.string()}
    columns |= dict.fromkeys(extra_columns, pyarrow.int64())
    _, *index_paths = get_embedding_paths(output_path)
    if index_paths:
        writer = _open_array_writer(output_path, index_paths[0], list(columns), width)
    else:
        embedding_column = {"embedding": pyarrow.list_(pyarrow.float32())}
        writer = open_row_writer(output_path, columns | embedding_column)

    row_count = 0
    failed_names = defaultdict(list)  # by status
    with writer as write_row:
        for (name, vector, status), extra_values in rows:
            row = dict(zip(columns, (name, status, *extra_values), strict=True))
            write_row(row | {"embedding": vector.astype("<f4") if status == "ok" else None})
            row_count += 1
            if status != "ok":
                short_name = name[:MAX_INPUT_NAME_LENGTH].strip()
                failed_names[status].append(short_name or f"row {row_count}")

    placeholder = "A row of NaN" if index_paths else "A null embedding"
    for status, names in failed_names.items():
        input_count = format_count(len(names), "input")
        log_info(f"{placeholder} for {input_count} ({status}): {format_names(names)}")
    index_note = f", and their index to {index_paths[0]}" if index_paths else ""
    log_info(f"Wrote {row_count:,} x {width:,} values to {output_path}{index_note}.")


@contextmanager
def _open_array_writer(
    array_path: Path, index_path: Path, column_names: list[str], width: int
) -> Iterator[RowWriter]:
    """Each commit leaves both files valid, with the same rows. A failed commit is rolled back."""
    pending_rows: list[Row] = []
    row_count = 0

    def write_header(array_file: BinaryIO, committed_count: int) -> None:
        array_file.seek(0)  # NumPy pads the header, so its size does not depend on the row count
        header = {"descr": "<f4", "fortran_order": False, "shape": (committed_count, width)}
        np.lib.format.write_array_header_1_0(array_file, header)
        array_file.seek(0, os.SEEK_END)

    def commit_rows() -> None:
        nonlocal row_count
        rows = pending_rows.copy()
        pending_rows.clear()
        vectors: Float[np.ndarray, "rows width"] = np.full((len(rows), width), np.nan, "<f4")
        for index, row in enumerate(rows):
            if row["embedding"] is not None:
                vectors[index] = row["embedding"]
        lines = (
            encode_csv_row([str(row[name])[:MAX_INPUT_NAME_LENGTH] for name in column_names])
            for row in rows
        )
        sizes = {file: file.seek(0, os.SEEK_END) for file in (array_file, index_file)}
        try:
            append_record(array_file, vectors.tobytes())
            append_record(index_file, b"".join(lines))
            write_header(array_file, row_count + len(rows))
        except BaseException:
            for file, size in sizes.items():
                file.truncate(size)
            write_header(array_file, row_count)
            raise
        row_count += len(rows)

    def write_row(row: Row) -> None:
        pending_rows.append(row)
        if len(pending_rows) == ROWS_PER_COMMIT:
            commit_rows()

    with (
        open_atomic(array_path, keep_partial=True) as array_file,
        open_atomic(index_path, keep_partial=True) as index_file,
    ):
        append_record(index_file, encode_csv_row(column_names))
        write_header(array_file, 0)
        try:
            yield write_row
        finally:
            commit_rows()
