"""Reading labeled texts from tables, lines, CoNLL files, directories and lists."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from ...common.errors import ExemplaxError, format_names
from ...common.files import is_existing_path, require_existing_path
from ...config.settings import ReadOptions
from ..label_checks import normalize_targets, reject_label_lists
from ..origin import Origin
from ..sources.data_file import DataFile
from ..sources.description import NoLabelsError
from ..sources.items import Item, get_table, is_table, looks_like_path
from ..sources.layout import list_tables
from ..tables.names import LABEL_NAMES
from ..targets import DEFAULT_SEPARATOR, clean_label, convert_target, is_list
from .examples import Text, TextColumns, TextListing
from .files import convert_text, iter_class_directories, read_labeled_lines, read_sentences

MIN_LINES_WITH_HEADER = 20


class PlainTextError(NoLabelsError):
    """The data is text in a format that has no labels."""


def read_labeled_texts(items: Iterable[Item], options: ReadOptions) -> TextListing:
    """Read `items` with `options`: files, directories, tables, and examples in memory.

    An example is (text, label), ((text, text), label) or (words, tags). Raises `NoLabelsError` if
    no text has a label.
    """
    listing = TextListing()
    parts: list[TextColumns] = []
    for is_source, group in groupby(enumerate(items), lambda pair: _is_source(pair[1])):
        if is_source:
            parts += [_read_source(item, options, listing) for _, item in group]
        else:
            texts = [_convert_pair(item, f"item {index}", options) for index, item in group]
            parts.append(_convert_texts(texts, Origin("memory"), options, listing))
    parts = list(filter(len, parts))
    _require_one_form({part.form for part in parts}, listing)
    if parts:
        examples = TextColumns.concatenate(parts)
        if examples.words is None:
            examples = replace(
                examples, targets=normalize_targets(examples.targets, listing.separator)
            )
        is_unlabeled = examples.targets.get_mask(lambda target: target.is_missing)
        listing.add_omitted("no label", examples.get_names(is_unlabeled))
        listing.examples = examples.select_rows(~is_unlabeled)
    if not listing.examples:
        problem = f"No labeled texts in {format_names(listing.origins) or 'the data'}."
        raise NoLabelsError("\n".join([problem, *listing.format_omissions()]))
    return listing


def _is_source(item: Item) -> bool:
    """Return whether `item` is a path or a table, as opposed to one example."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike) or is_table(item)
    is_phrase = " " in item.strip() and not is_existing_path(item)
    if is_phrase and not looks_like_path(item.split()[-1]):
        raise PlainTextError(f"{item[:40]!r} is neither a file nor a (text, label) pair.")
    return True


def _read_source(item: Item, options: ReadOptions, listing: TextListing) -> TextColumns:
    if isinstance(item, str | os.PathLike) and not isinstance(item, DataFile):
        path = require_existing_path(item)
        if path.is_dir():
            return _read_directory(path, options, listing)
        item = DataFile(path, options)
    if not isinstance(item, DataFile) or item.format == "table":
        from .table import read_labeled_table

        return read_labeled_table(get_table(item), options, listing)
    if item.format == "lines":
        texts, _ = read_labeled_lines(item, options)
        texts = [text for text in texts if text.label or not text.is_blank]
        header_names = (*LABEL_NAMES, "sentiment", "target")
        if len(texts) > MIN_LINES_WITH_HEADER and texts[0].label.casefold() in header_names:
            listing.add_omitted("headers", [texts.pop(0).name])
        return _convert_texts(texts, item.create_origin("labeled lines"), options, listing)
    if item.format == "conll":
        texts = read_sentences(item, options)
        if texts and texts[0].tags:
            return _convert_texts(texts, item.create_origin("CoNLL"), options, listing)
    raise PlainTextError(
        f"{item} seems to have no labels. If each line starts with one, pass --data-format lines; "
        "if each line is a word and its tag, --data-format conll."
    )


def _read_directory(directory: Path, options: ReadOptions, listing: TextListing) -> TextColumns:
    if tables := list_tables(directory, options):
        raise NoLabelsError(
            f"The tables {format_names(tables)} have different or unrecognized columns. Pass the "
            "intended ones as DATA, or name the text column with --text-column."
        )
    origin = Origin("class directories", str(directory), declares_classes=True)
    texts = list(iter_class_directories(directory, options, listing))
    return _convert_texts(texts, origin, options, listing)


def _convert_pair(item: Item, name: str, options: ReadOptions) -> Text:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise ExemplaxError("Labeled data in memory must be a table, or (text, label) pairs.")
    value, label = item
    is_pair = isinstance(value, tuple) and len(value) == 2 and not isinstance(label, tuple)
    if is_list(value) and is_list(label) and not is_pair:
        if len(value) != len(label):
            raise ExemplaxError(f"{name} has {len(value)} words and {len(label)} tags.")
        tags = tuple(clean_label(str(tag)) for tag in label)
        return replace(convert_text(list(value), name), tags=tags)
    target = convert_target(label, options.separator)
    return replace(convert_text(value, name), words=(), **target._asdict())


def _convert_texts(
    texts: Sequence[Text], origin: Origin, options: ReadOptions, listing: TextListing
) -> TextColumns:
    """Return the `texts` that are not blank as columns, and record the rest in `listing`."""
    if origin not in listing.origins:
        listing.origins.append(origin)
    listing.add_omitted("no text", [text.name for text in texts if text.is_blank])
    texts = [text for text in texts if not text.is_blank]
    _require_one_form({(len(text.texts), bool(text.words)) for text in texts}, listing)
    if any(text.tags is not None and not text.words for text in texts):
        listing.separator = listing.separator or options.separator or DEFAULT_SEPARATOR
    elif options.separator is None and origin.format == "labeled lines":
        reject_label_lists({text.label for text in texts}, str(origin))
    return TextColumns.from_texts(texts)


def _require_one_form(forms: set[tuple[int, bool]], listing: TextListing) -> None:
    if len(forms) > 1:
        raise ExemplaxError(
            f"{format_names(listing.origins)} mix single texts, pairs or tagged words. "
            "Pass data of one kind."
        )
