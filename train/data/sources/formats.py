"""Detection of a file's format: a table, labeled lines, CoNLL or plain text."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

from ...common.errors import ExemplaxError
from ...common.files import get_suffix
from ...config.settings import DataFormat, ReadOptions
from ..suffixes import TABLE_SUFFIXES, TAR_SUFFIXES
from ..tables.names import INPUT_KEYS, LABEL_NAMES, normalize_name
from ..text_file import TextFile

SAMPLE_LINES = 20_000
FASTTEXT_LABEL = "__label__"
MAX_TITLE_LINES = 4
CELL_SEPARATORS = ",;|\t"


def detect_format(file: TextFile, options: ReadOptions) -> DataFormat:
    """Return `options.data_format`, or else the format that the name or content of `file` shows."""
    if options.data_format:
        return options.data_format
    suffix = get_suffix(file.path)
    if suffix in (".conll", ".conllu"):
        return "conll"
    if file.path.name.lower().endswith(TAR_SUFFIXES):
        return "table"
    if suffix in TABLE_SUFFIXES and (suffix not in (".txt", ".tsv") or options.text):
        return "table"
    if not file.path.is_file():  # a pipe can be read only once
        return "text"
    lines = "\n".join(map(str.strip, islice(file.iter_lines(), SAMPLE_LINES))).strip().split("\n")
    if _has_header(lines, options):
        return "table"
    nonblank_lines = list(filter(None, lines))
    delimiter = find_label_delimiter(nonblank_lines, options)
    if delimiter == FASTTEXT_LABEL:
        return "lines"
    first_cells = [line.split(delimiter, 1)[0].strip() for line in nonblank_lines]
    # In a text of very few words, the rest of each line is made of the same ones.
    later_words = [word for line in nonblank_lines[:1000] for word in line.split()[1:]]
    repeat_count = sum(map(set(first_cells).__contains__, later_words))
    is_labeled = _are_labels(first_cells, options.known_labels)
    is_labeled &= 2 * repeat_count < len(later_words)
    if not (options.detects_conll and _has_conll_structure(lines, options.known_labels)):
        if suffix == ".tsv":  # a first cell that occurs once may be a column's name
            has_two_cells = 2 * sum(line.count("\t") > 1 for line in nonblank_lines) < len(
                nonblank_lines
            )
            is_labeled &= has_two_cells and first_cells.count(first_cells[0]) > 1
            return "lines" if is_labeled else "table"
        return "lines" if is_labeled else "text"
    if is_labeled and len(set(first_cells)) < len({line.split()[-1] for line in nonblank_lines}):
        raise ExemplaxError(
            f"{file.path} could be CoNLL or labeled lines. Pass --data-format conll or lines."
        )
    return "conll"


def find_label_delimiter(lines: Sequence[str], options: ReadOptions) -> str | None:
    """Return the delimiter after the label in most of `lines`, or fastText's label prefix.

    None means any whitespace. `options.separator` is never a delimiter.
    """
    nonblank_lines = [line.strip() for line in lines[:SAMPLE_LINES] if line.strip()]
    for delimiter in (FASTTEXT_LABEL, "\t"):
        if 2 * sum(delimiter in line for line in nonblank_lines) > len(nonblank_lines):
            return delimiter
    for delimiter in CELL_SEPARATORS.replace(options.separator or "\t", ""):
        parts = [line.split(delimiter, 1) for line in nonblank_lines]
        pairs = [pair for pair in parts if len(pair) == 2 and len(pair[0].split()) <= 2]
        if pairs and len(pairs) >= 0.95 * len(nonblank_lines):
            labels = {label for label, _ in pairs}
            # In `cat,dog the text`, the comma is inside a list of labels.
            if 2 * sum(text.partition(" ")[0] in labels for _, text in pairs) < len(pairs):
                return delimiter
    return None


def _has_header(lines: Sequence[str], options: ReadOptions) -> bool:
    """Return whether an early line names an input and a label, and is not a sentence that does."""
    input_keys = INPUT_KEYS - {"word"} | set(map(normalize_name, options.saved_inputs))
    label_keys = set(map(normalize_name, filter(None, (*LABEL_NAMES, options.label))))
    indices = [index for index, line in enumerate(lines) if line][: MAX_TITLE_LINES + 1]
    for index in indices:
        for separator in CELL_SEPARATORS:
            cells = [cell.strip(' "') for cell in lines[index].split(separator)]
            keys = set(map(normalize_name, cells))
            if not (keys & input_keys and keys & label_keys):
                continue
            rows = [line for line in lines[index + 1 : index + 200] if line]
            fit_count = sum(line.count(separator) >= len(cells) - 1 for line in rows)
            follows_blank_line = index == 0 or not lines[index - 1].strip(separator)
            has_identifier_cells = all(re.fullmatch(r"\w*", cell) for cell in cells)
            if keys <= input_keys | label_keys or (
                (follows_blank_line or has_identifier_cells) and 2 * fit_count > len(rows)
            ):
                return True
    return False


def _are_labels(cells: list[str], known_labels: Collection[str]) -> bool:
    """About half of a text's distinct words occur only once, but hardly any labels do."""
    counts = Counter(cells)
    if counts and counts.keys() <= set(known_labels):
        return True
    singleton_count = sum(count == 1 for count in counts.values())
    max_singletons = max(int(len(cells) >= 50), len(counts) // 10)
    return len(counts) - singleton_count >= 2 and singleton_count <= max_singletons


def _has_conll_structure(lines: list[str], known_labels: Collection[str]) -> bool:
    """Return whether blank lines separate sentences whose lines nearly all have equal widths."""
    lines = [line for line in lines if not line.startswith("#")]
    rows = [line.split("\t") if "\t" in line else line.split() for line in lines]
    widths = Counter(len(row) for row in rows if row)
    if not widths or not 0 < 2 * lines.count("") < len(lines):
        return False
    width, row_count = widths.most_common(1)[0]
    spaced_count = sum(" " in row[0] for row in rows if row)
    if row_count < 0.9 * widths.total() or spaced_count > 0.1 * row_count:
        return False
    if width == 1:  # words to be tagged
        return bool(known_labels)
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    return any(
        2 * len(set(tags)) <= row_count or set(tags) <= set(known_labels) for tags in columns[1:]
    )
