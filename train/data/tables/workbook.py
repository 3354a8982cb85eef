"""Spreadsheet workbooks: the one sheet of data, beside notes, codebooks and hidden sheets."""

from dataclasses import replace
from pathlib import Path

from ...common.errors import ExemplaxError, format_names
from ...config.settings import ReadOptions
from ..origin import Origin
from .grid import build_table
from .header import HEADER_SEARCH_ROWS, count_nonblank, find_header, find_named_header
from .names import normalize_name
from .table import Row, Table
from .values import format_value

MIN_DATA_ROWS = 5  # in a sheet that shares nothing with the sheet of data


def read_sheets(path: Path) -> tuple[dict[str, list[Row]], list[str]]:
    """Return the rows of each non-empty visible sheet of `path`, and the hidden sheets' names."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    sheets = {}
    hidden_names = []
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.visible != SheetVisibleEnum.Visible:
                    hidden_names.append(metadata.name)
                    continue
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                grid = sheet.to_python(skip_empty_area=False)
                rows = [
                    (number, list(map(format_value, cells))) for number, cells in enumerate(grid, 1)
                ]
                if any(count_nonblank(cells) for _, cells in rows):
                    sheets[metadata.name] = rows
    except Exception as error:  # each format has its own family of errors
        raise ExemplaxError(f"Cannot read {path} as a workbook: {error}") from None
    return sheets, hidden_names


def read_workbook(path: Path, options: ReadOptions) -> Table:
    """Read the longest sheet of `path` with a recognized header, or one that `options` name.

    Raises `ExemplaxError` if another visible sheet also holds data.
    """
    sheets, hidden_names = read_sheets(path)
    if not sheets:
        raise ExemplaxError(f"{path} is empty.")
    heads = {
        name: [cells for _, cells in rows[: 2 * HEADER_SEARCH_ROWS]]
        for name, rows in sheets.items()
    }
    name = max(
        sheets,
        key=lambda name: (find_named_header(heads[name], options) is not None, len(sheets[name])),
    )
    origin = Origin("workbook", str(path), note=f"sheet {name!r}" if len(sheets) > 1 else "")
    table = build_table(origin, sheets.pop(name), [], find_header(heads[name], options))
    if data_names := [other for other, rows in sheets.items() if _is_data_sheet(rows, table)]:
        names = format_names(map(repr, [name, *data_names]))
        raise ExemplaxError(
            f"{path} has {1 + len(data_names)} sheets of data: {names}. "
            "Save each as a file, or hide all but one."
        )
    sheet_names = {"hidden sheets": hidden_names, "sheets of notes": list(sheets)}
    omitted = {reason: names for reason, names in sheet_names.items() if names}
    return replace(table, omitted=table.omitted | omitted)


def _is_data_sheet(rows: list[Row], table: Table) -> bool:
    """A codebook lists each class or column of `table` once. A sheet of data repeats classes."""
    grid = [[normalize_name(cell) for cell in cells] for _, cells in rows if count_nonblank(cells)]
    header = set(map(normalize_name, table.header)) if table.has_header else set()
    if header and any(header <= set(cells) for cells in grid[:HEADER_SEARCH_ROWS]):
        return True
    columns = [list(filter(None, column)) for column in zip(*grid, strict=True) if any(column)]
    known_sets = [header]
    for column in table.columns:
        classes = column.to_categorical().values
        if len(classes) <= len(table) / 2:
            known_sets.append(set(map(normalize_name, classes)))
    is_codebook = False
    for cells in columns:
        for known in known_sets:
            matches = [cell for cell in cells if cell in known]
            has_repeats = len(set(matches)) < len(matches)
            if has_repeats and len(matches) >= len(cells) - 1:
                return True
            is_codebook |= len(matches) > 1 and 2 * len(set(matches)) >= len(known)
    is_wide = len(columns) >= min(2, len(table.columns))
    return is_wide and len(grid) >= MIN_DATA_ROWS and not is_codebook
