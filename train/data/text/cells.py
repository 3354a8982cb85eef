"""Reading a table's text column, whose cells are strings or lists of words."""

import ast
import re
from collections.abc import Iterator

from ..tables.labels import create_type_error
from ..tables.table import Column, Table
from ..tables.values import format_value, is_binary_type, is_flat_list_type

_STRING_LITERAL = r"""'(?:[^'\\\n]|\\['\\nrt])*'|"(?:[^"\\\n]|\\["\\nrt])*\""""
_ITEM = re.compile(rf"{_STRING_LITERAL}|-?\d+")
_LIST_LITERAL = re.compile(rf"\[\s*(?:(?:{_ITEM.pattern})[,\s]*+)*+\]")


def has_list_cells(column: Column) -> bool:
    """Return whether the cells of `column` are lists, or list literals as pandas writes to CSV."""
    if column.is_nested:
        return is_flat_list_type(column.values.type)
    literal_count = sum(bool(_LIST_LITERAL.fullmatch(cell)) for cell in column.sample)
    return literal_count > 0.9 * len(column.sample)


def iter_lists(column: Column) -> Iterator[list[str]]:
    """Yield the items of each cell of `column`. A string that is no list is split at whitespace."""
    if column.is_list:
        return (list(map(format_value, items or ())) for items in column.iter_values())
    return map(parse_list, column.iter_cells())


def iter_strings(column: Column, table: Table) -> Iterator[str]:
    """Yield the text of each cell of `column` in `table`. A list of words is joined by spaces.

    Raises `ExemplaxError` for any other nested value.
    """
    if has_list_cells(column):
        return map(" ".join, iter_lists(column))
    if column.is_nested or column.images is not None:
        raise create_type_error(table, column, "text or a list of words", "--text-column")
    if is_binary_type(column.values.type):
        return (_decode_cell(cell, row, table) for row, cell in enumerate(column.iter_values()))
    return column.iter_cells()


def parse_list(cell: str) -> list[str]:
    """Return the items of the list literal in `cell`, or else its words."""
    if not (cell.lstrip().startswith("[") and cell.rstrip().endswith("]")):
        return cell.split()
    items = re.findall(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|-?\d+""", cell)
    return [_parse_literal(item) if item[0] in "'\"" else item for item in items]


def _parse_literal(literal: str) -> str:
    try:
        return ast.literal_eval(literal) if "\\" in literal else literal[1:-1]
    except ValueError, SyntaxError, SyntaxWarning:
        return literal[1:-1]


def _decode_cell(cell: bytes | None, row: int, table: Table) -> str:
    try:
        return (cell or b"").decode()
    except UnicodeDecodeError as error:
        raise table.create_row_error(row, f"byte {error.start} of the text is not UTF-8.") from None
