"""The reader of CSV and TSV files, with separator detection."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice

import numpy as np

from ...common.errors import ExemplaxError
from ...common.files import get_suffix
from ...config.settings import ReadOptions
from ..origin import Origin
from ..text_file import LINE_END, TextFile
from .grid import build_table
from .header import HEADER_SEARCH_ROWS, count_nonblank, find_header, find_named_header
from .table import Row, Table

SEPARATORS = ",;\t|"
_QUOTED_TEXT = r'(?:[^"\t]|"")*+'
_TAB_CELL = re.compile(rf'(?:"({_QUOTED_TEXT})"|([^\t\n]*))(\t|\n|\Z)')
_OPENS_QUOTE = re.compile(rf'(?:^|\t)"{_QUOTED_TEXT}\Z')
_CONTINUES_QUOTE = re.compile(_QUOTED_TEXT)


class _QuoteError(ExemplaxError):
    """This is an error in the file only if the separator is the right one."""


def read_delimited(file: TextFile, options: ReadOptions) -> Table:
    """Read `file` in one pass, with the separator that best fits its first rows and `options`."""
    blocks = file.iter_blocks(lone_cr_ends_line=False)
    with closing(blocks):
        first_block = next(blocks, "")
        separator = _choose_separator(file, first_block, options)
        rows = iter_rows(file, chain([first_block], blocks), separator or "\t")
        head = list(islice(rows, 2 * HEADER_SEARCH_ROWS))
        origin = Origin("TSV" if separator == "\t" else "CSV", str(file.path))
        table = build_table(origin, head, rows, find_header([cells for _, cells in head], options))
    if separator and separator != "\t":
        _reject_merged_rows(table, separator)
    return table


def iter_rows(file: TextFile, blocks: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the rows in `blocks` of `file`, split at `separator`. A lone CR is read as a space."""
    blocks = (re.sub(r"\r(?![\r\n])", " ", block) if "\r" in block else block for block in blocks)
    if separator == "\t":
        lines = (io.StringIO(block, newline=None) for block in blocks)
        yield from _iter_tab_rows(chain.from_iterable(lines))
        return
    csv.field_size_limit(2**31 - 1)
    lines = chain.from_iterable(io.StringIO(block, newline="") for block in blocks)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error:
        raise _QuoteError(
            f"{file.path}, line {line_number}: a quote is misplaced. Close or double it."
        ) from None


def read_rows_before_error(file: TextFile, text: str, separator: str, limit: int) -> list[Row]:
    """Return up to `limit` rows of `text`, stopping at a quote that `separator` makes invalid."""
    rows = []
    try:
        for row in islice(iter_rows(file, [text], separator), limit):
            rows.append(row)
    except _QuoteError:
        pass
    return rows


def _iter_tab_rows(lines: Iterable[str]) -> Iterator[Row]:
    """An unmatched quote must not merge the rows after it, so a quoted cell cannot hold a tab."""
    pending: list[str] = []  # the lines since a quote was opened
    line_number = 0
    for line_number, line in enumerate(lines, 1):
        if not pending and '"' not in line:
            yield line_number, line[:-1].split("\t") if line != LINE_END else []
            continue
        is_open = _OPENS_QUOTE.search(line) or (pending and _CONTINUES_QUOTE.fullmatch(line))
        pending.append(line)
        if not is_open:
            yield from _parse_tab_rows("".join(pending), line_number + 1 - len(pending))
            pending.clear()
    yield from _parse_tab_rows("".join(pending), line_number + 1 - len(pending))


def _parse_tab_rows(text: str, line_number: int) -> Iterator[Row]:
    cells = []
    next_line_number = line_number
    for match in _TAB_CELL.finditer(text):
        quoted, plain, terminator = match.groups()
        cells.append(plain if quoted is None else quoted.replace('""', '"'))
        next_line_number += match[0].count(LINE_END)
        if terminator == LINE_END:
            yield line_number, [] if match[0] == LINE_END and len(cells) == 1 else cells
            cells = []
            line_number = next_line_number


def _choose_separator(file: TextFile, text: str, options: ReadOptions) -> str | None:
    """Return the separator that gives a header, or else equal widths. None means one column."""
    is_csv = get_suffix(file.path) == ".csv"
    separators = SEPARATORS if get_suffix(file.path) != ".tsv" else "\t,;|"
    samples = {
        separator: [row for _, row in read_rows_before_error(file, text, separator, 100)]
        for separator in separators
    }
    scores = {}
    for separator, rows in samples.items():
        index = find_named_header(rows, options)
        if index is not None:
            fits = all(len(cells) <= len(rows[index]) for cells in rows[index:])
            scores[separator] = count_nonblank(rows[index]), fits
    if scores:
        return max(scores, key=lambda separator: scores[separator])
    # Sentences have commas, so those separate columns only in a CSV file or on request.
    is_requested = options.label or options.path or (options.text and not options.pair)
    for separator in "\t;,|" if is_csv or is_requested else "\t":
        scores[separator] = _score_width_consistency(samples[separator])
    best = max(scores, key=lambda separator: scores[separator])
    return best if scores[best][0] else None


def _score_width_consistency(rows: Sequence[list[str]]) -> tuple[bool, int]:
    """Return whether most rows have one width above 1, and how many do."""
    widths = [len(cells) for cells in rows if cells]
    count = max((widths.count(width) for width in set(widths) if width > 1), default=0)
    return count > len(widths) / 2, count


def _reject_merged_rows(table: Table, separator: str) -> None:
    """Raise if an unmatched quote and a later one, as in `27"`, merged rows into one cell."""
    is_followed_by_gap = np.diff(table.row_numbers, append=np.iinfo(np.int32).max) > 1
    rows = np.flatnonzero(is_followed_by_gap).tolist()
    width = table.columns[-1].number
    for column in table.columns:
        cells = column.values.filter(is_followed_by_gap).to_pylist()
        for row, cell in zip(rows, cells, strict=True):
            if LINE_END not in cell:
                continue
            lines = [line.split(separator) for line in cell.splitlines() if line]
            lines[:1] = [[""] * (column.number - 1) + (lines[0] if lines else [])]
            full_rows = [line for line in lines[:-1] if len(line) == width]
            if 2 * len(full_rows) < len(lines) or len(lines[-1]) != column.number:
                continue
            is_grid = len(full_rows) == len(lines) - 1
            if _matches_other_rows(table, column.number, [*full_rows, lines[-1]]) or (
                is_grid and len(lines) > 2 and cell[-1].isdigit()
            ):
                raise table.create_row_error(
                    row,
                    f"a quote opens a cell that holds the next {cell.count(LINE_END)} lines, which "
                    "look like rows. Close or double the quote.",
                )


def _matches_other_rows(table: Table, quoted_number: int, lines: Sequence[list[str]]) -> bool:
    """Return whether `lines` have, in some other column, the numbers or labels of other rows."""
    for column in table.columns:
        if column.number != quoted_number and column.sample:
            complete = lines[:-1] if column.number > quoted_number else lines[1:]
            cells = [line[column.number - 1].strip() for line in complete]
            is_numeric = all(map(str.isdecimal, [*cells, *column.sample]))
            if is_numeric or 2 * sum(cell in column.sample for cell in cells) > len(cells):
                return True
    return False
