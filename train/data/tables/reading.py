"""Reading a table file in the format that its suffix names."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ...common.files import get_suffix
from ...config.settings import ReadOptions
from ..limits import require_expanded_size
from ..suffixes import JSON_SUFFIXES, RECORD_SUFFIXES, TAR_SUFFIXES, WORKBOOK_SUFFIXES
from ..text_file import TextFile
from .delimited import SEPARATORS, read_delimited, read_rows_before_error
from .parquet import read_parquet
from .records import read_json
from .table import Row, Table
from .webdataset import read_webdataset
from .workbook import read_sheets, read_workbook


def read_table(file: TextFile, options: ReadOptions) -> Table:
    """Read `file` as a table. The column names in `options` help to find its header."""
    path = file.path
    suffix = get_suffix(path)
    if suffix == ".parquet":
        return read_parquet(path)
    if path.name.lower().endswith(TAR_SUFFIXES):
        return read_webdataset(path)
    require_expanded_size(path)
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook(path, options)
    table = read_json(file) if suffix in JSON_SUFFIXES else read_delimited(file, options)
    return replace(table, origin=replace(table.origin, encoding=file.encoding or "utf-8"))


def read_candidate_rows(path: Path) -> list[Iterable[Row]]:
    """Return the rows of `path` under each separator, or in each sheet, including any header."""
    file = TextFile(path)
    suffix = get_suffix(path)
    if suffix in RECORD_SUFFIXES:
        table = read_table(file, ReadOptions())
        rows = ([cell for _, cell in row] for row in table.iter_rows())
        return [[(0, table.header), *zip(table.row_numbers.tolist(), rows, strict=True)]]
    require_expanded_size(path)
    if suffix in WORKBOOK_SUFFIXES:
        return list(read_sheets(path)[0].values()) or [[]]
    text = "".join(file.iter_blocks(lone_cr_ends_line=False))
    return [read_rows_before_error(file, text, separator, len(text)) for separator in SEPARATORS]
