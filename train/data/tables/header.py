"""Finding the header among the first rows of a grid, if it has one."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median

from ...config.settings import ReadOptions
from .names import (
    INPUT_KEYS,
    LABEL_NAMES,
    OTHER_KEYS,
    PATH_NAMES,
    SOURCE_NAMES,
    TEXT_NAMES,
    normalize_name,
)

HEADER_SEARCH_ROWS = 50
MAX_PREAMBLE_ROWS = 2  # as wide as a header whose only recognized name is in `_CANONICAL_KEYS`
MAX_LANGUAGE_NAME_WORDS = 4

_CANONICAL_KEYS = {PATH_NAMES[0], TEXT_NAMES[0], LABEL_NAMES[0], SOURCE_NAMES[0]}
_LANGUAGE = re.compile(
    "(?i)(arabic|chinese|czech|danish|deutsch|dutch|englisch|english|español|finnish|français|"
    "french|german|greek|hebrew|hindi|indonesian|italian|japanese|korean|norwegian|persian|polish|"
    r"portuguese|romanian|russian|spanish|swedish|thai|turkish|ukrainian|vietnamese)([ _-]\w+)?"
)
_LANGUAGE_CODE = re.compile(r"(?i)[a-z]{2}([-_][a-z]{2})?")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_FILE_NAME = re.compile(r".+\.[A-Za-z]\w{1,3}")

type Rows = Sequence[Sequence[str]]


def count_nonblank(cells: Collection[str]) -> int:
    """Return the number of `cells` that are not blank."""
    return sum(bool(cell.strip()) for cell in cells)


def get_modal_width(rows: Rows) -> int:
    """Return the most common number of cells in the non-empty `rows`; of ties, the largest."""
    widths = Counter(len(cells) for cells in rows if count_nonblank(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_header(rows: Rows, options: ReadOptions) -> int | None:
    """Return the header's index in `rows`, or None if they have none. `options` name columns."""
    index = find_named_header(rows, options)
    return _infer_header(rows) if index is None else index


def find_named_header(rows: Rows, options: ReadOptions) -> int | None:
    """Return the index of the first of `rows` with recognized column names, or `options`' own."""
    names = (options.path, options.text, options.pair, options.label, *options.saved_inputs)
    requested = {normalize_name(name) for name in names if name and not name.isdecimal()}
    known = requested | INPUT_KEYS | OTHER_KEYS
    keys = [set(map(normalize_name, cells)) for cells in rows[:HEADER_SEARCH_ROWS]]
    # A title, alone in its row, may repeat a column's name.
    for index in sorted(range(len(keys)), key=lambda index: count_nonblank(rows[index]) < 2):
        if keys[index] & requested or (keys[index] & INPUT_KEYS and len(keys[index] & known) > 1):
            return index
        if keys[index] & known and _could_be_header(rows, index):
            return index
    return None


def _could_be_header(rows: Rows, index: int) -> bool:
    """A label or a word may be `image` or `text`, so one name is weak evidence."""
    cells = rows[index]
    is_separated = index > 0 and not count_nonblank(rows[index - 1])
    preamble_count = sum(count_nonblank(row) >= count_nonblank(cells) for row in rows[:index])
    is_canonical = not _CANONICAL_KEYS.isdisjoint(map(normalize_name, cells))
    if preamble_count > (MAX_PREAMBLE_ROWS if is_canonical else 0) and not is_separated:
        return False
    others = [row for row in rows[index + 1 :] if row != cells]
    return not any(
        len(cell) > 100 or (cell.strip() and cell.strip() in _get_column(others, column_index))
        for column_index, cell in enumerate(cells)
    )


def _infer_header(rows: Rows) -> int | None:
    """Return the first full row if it has names, and some column's other cells are unlike it."""
    cell_counts = list(map(count_nonblank, rows))
    width = median(list(filter(None, cell_counts)) or [0])
    min_count = max(width - 1, min(2, width))
    index = next((index for index, count in enumerate(cell_counts) if count >= min_count), None)
    if index is None:
        return None
    cells = [cell.strip() for cell in rows[index]]
    names = list(filter(None, cells))
    if len(names) > 1 and names == [str(number) for number in range(len(names))]:
        return index  # pandas' default names
    other_rows = [row for row in rows[index + 1 :] if row != rows[index]]
    columns = [
        (cell, _get_column(other_rows, column_index))
        for column_index, cell in enumerate(cells)
        if cell
    ]
    if _has_language_names(columns):
        return index
    if not all(re.fullmatch(r"[^\W\d][\w\-#():? ]{0,60}", name) for name in names):
        return None
    if any(name in values for name, values in columns):
        return None
    if any(_differs_in_type(values) for _, values in columns):
        return index
    is_short = all(len(name.split()) == 1 for name in names)
    is_brief = all(len(name.split()) <= 3 for name, values in columns if _is_prose(values))
    has_classes = any(1 < len(set(values)) <= len(values) / 4 for _, values in columns)
    has_prose = any(_is_prose(values) for _, values in columns)
    return index if (is_short and has_prose) or (is_brief and has_classes) else None


def _has_language_names(columns: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """`columns` are (first cell, other cells). `English` may also be the label of a row of data."""
    if any(
        values.count(name) > 1
        or len(name.split()) > MAX_LANGUAGE_NAME_WORDS
        or _FILE_NAME.fullmatch(name)
        for name, values in columns
    ):
        return False
    code_count = sum(bool(_LANGUAGE_CODE.fullmatch(name)) for name, _ in columns)
    return code_count > 1 or any(_LANGUAGE.fullmatch(name) for name, _ in columns)


def _get_column(rows: Rows, column_index: int) -> list[str]:
    """Return the non-blank cells of one column, stripped."""
    return list(
        filter(None, (row[column_index].strip() for row in rows if column_index < len(row)))
    )


def _differs_in_type(values: Sequence[str]) -> bool:
    return bool(values) and any(
        all(map(pattern.fullmatch, values)) for pattern in (_NUMBER, _FILE_NAME)
    )


def _is_prose(values: Sequence[str]) -> bool:
    return len(values) > 1 and median(len(value.split()) for value in values) >= 3
