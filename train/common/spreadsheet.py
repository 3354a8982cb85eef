"""Writing CSV in which users' text stays text when a spreadsheet opens it."""

import re
from collections.abc import Iterable
from itertools import count

_NUMBER = re.compile(r"[-+]((\d+[.,]\d+|[.,]?\d+)([eE][-+]?\d+)?)?")
# Two operands with only a space between them are not a valid formula.
_PHONE_NUMBER = re.compile(r"\+\d+ [\d(][\d ().-]*")
# A spreadsheet whose locale splits at ";" honors quotes only at the start of a line. In later
# columns it starts a cell after each of these separators, and evaluates a formula there.
_EMBEDDED_FORMULA = re.compile(
    r"""(?<=[;\t\r\n])(?="*(=\ *[\w("'{@+-]|[-+@][^;\t\r\n]*\w[(|]))""",
)
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')


def format_csv(rows: Iterable[Iterable[str]], delimiter: str = ",") -> str:
    """Return `rows` as CSV, with an apostrophe before anything that would run as a formula.

    Args:
        rows: The cells of each row.
        delimiter: A comma or a tab. A cell that contains either, or a semicolon, is quoted.
    """
    lines = (delimiter.join(map(_format_cell, row, count())) or '""' for row in rows)
    return "".join(f"{line}\r\n" for line in lines)


def _format_cell(cell: str, column_index: int) -> str:
    stripped = cell.strip()
    if column_index > 0:
        cell = cell.replace(stripped, _EMBEDDED_FORMULA.sub("'", stripped), 1)
    if stripped.startswith(("=", "+", "-", "@")) and not (
        _NUMBER.fullmatch(stripped) or _PHONE_NUMBER.fullmatch(stripped)
    ):
        cell = f"'{cell}"
    if _NEEDS_QUOTES.search(cell):
        return '"' + cell.replace('"', '""') + '"'
    return cell
