"""Readers of texts outside tables: labeled lines, CoNLL, directories and Python values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...common.errors import ExemplaxError
from ...config.settings import ReadOptions
from ..examples import Listing
from ..images.class_directories import get_split_in_name
from ..origin import get_display_path
from ..sources.data_file import DataFile
from ..sources.formats import FASTTEXT_LABEL, find_label_delimiter
from ..sources.split_directories import is_table_path
from ..targets import (
    DEFAULT_SEPARATOR,
    clean_label,
    create_multi_label,
    is_list,
    is_missing,
    parse_target,
)
from ..text_file import LINE_END, NotTextError, TextFile
from ..walking import list_entries
from .conll import read_conll
from .examples import Text, normalize_string
from .lines import iter_files

_FASTTEXT_LABELS = re.compile(rf"(?<!\S){FASTTEXT_LABEL}(\S+)\s*")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def read_labeled_lines(file: DataFile, options: ReadOptions) -> tuple[list[Text], str | None]:
    """Return a text for each line of `file`, and the result of `find_label_delimiter`.

    `options.separator` splits multi-label targets.
    """
    lines = [line.lstrip(" \ufeff") for line in file.text.iter_lines()]
    delimiter = find_label_delimiter(lines, options)
    if delimiter == FASTTEXT_LABEL:
        texts = [_FASTTEXT_LABELS.sub("", line) for line in lines]
        label_lists = list(map(_FASTTEXT_LABELS.findall, lines))
        is_multi_label = any(len(set(labels)) > 1 for labels in label_lists)
        separator = options.separator or (DEFAULT_SEPARATOR if is_multi_label else "")
        if separator:
            targets = [create_multi_label(labels, separator) for labels in label_lists]
        else:
            targets = [parse_target(labels[0] if labels else "", "") for labels in label_lists]
    else:
        pairs = [_split_line(line, delimiter) for line in lines]
        texts = [text for _, text in pairs]
        targets = [parse_target(label, options.separator) for label, _ in pairs]
    return [
        Text(f"{file.path.name} line {number}", None, label, tags=tags, texts=(text.strip(),))
        for number, (text, (label, tags)) in enumerate(zip(texts, targets, strict=True), 1)
    ], delimiter


def _split_line(line: str, delimiter: str | None) -> Sequence[str]:
    """Return the label and the text. After a comma, a text may be quoted as in a CSV file."""
    if delimiter and delimiter not in line:
        return "", line
    cells = [*line.split(delimiter, 1), "", ""][:2]
    if delimiter in (None, "\t"):
        return cells
    return list(map(_unquote_cell, cells))


def _unquote_cell(cell: str) -> str:
    match = _QUOTED.fullmatch(cell.strip())
    return match[1].replace('""', '"') if match else cell


def read_sentences(file: DataFile, options: ReadOptions) -> list[Text]:
    """Return a text for each sentence of the CoNLL `file`. `options.label` is the tag column."""
    return [
        Text(
            f"{file.path.name} line {line}", None, tags=tags, texts=(" ".join(words),), words=words
        )
        for line, words, tags in read_conll(file.text, options)
    ]


def iter_class_directories(root: Path, options: ReadOptions, listing: Listing) -> Iterator[Text]:
    """Yield a text for each file, labeled with the name of its directory in `root`.

    Files are decoded with `options.encoding`, and skipped ones are recorded in `listing`.
    """
    for path in map(Path, list_entries(root, listing.omitted)):
        if path.is_dir():
            children = map(Path, list_entries(path))
            if any(is_table_path(child) and get_split_in_name(child.name) for child in children):
                raise ExemplaxError(
                    f"{path} holds tables that are named after splits, so it is a data set and "
                    "not a class. Pass that directory, or its tables, as DATA."
                )
            label = clean_label(path.name)
            yield from (
                replace(text, label=label) for text in iter_documents(path, options, listing)
            )
        else:
            listing.add_omitted("outside the class directories", [str(path)])


def iter_documents(directory: Path, options: ReadOptions, listing: Listing) -> Iterator[Text]:
    """Yield a text for each file below `directory`, decoded with `options.encoding`.

    Binary files are skipped, and recorded in `listing`.
    """
    encodings = set()
    for path in iter_files(directory, listing.omitted):
        file = TextFile(path, options.encoding, is_quiet=True)
        try:
            text = file.read_text().strip(LINE_END)
        except NotTextError:
            listing.add_omitted("not text", [str(path)])
            continue
        if not options.encoding and file.encoding not in encodings:  # one line for each encoding
            encodings.add(file.encoding)
            file.report_encoding()
        yield Text(get_display_path(str(path)), path, texts=(text,))


def convert_text(value: object, name: str) -> Text:
    """Return the text `name` for `value`: a string, a tuple of two strings, or a list of words."""
    if isinstance(value, str) or is_missing(value):
        return Text(name, None, texts=(normalize_string(value if isinstance(value, str) else ""),))
    parts: list[object] = list(value) if is_list(value) else [value]  # pyright: ignore[reportArgumentType]
    is_pair = isinstance(value, tuple) and len(parts) == 2
    if not all(isinstance(part, str) or (is_pair and is_missing(part)) for part in parts):
        raise ExemplaxError(f"{name} must be a string, a tuple of two, or a list of words.")
    strings = tuple(normalize_string(part) if isinstance(part, str) else "" for part in parts)
    if is_pair:
        return Text(name, None, texts=strings)
    return Text(name, None, texts=(" ".join(strings),), words=strings)
