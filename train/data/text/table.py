"""Reading texts from a table: labeled, tagged per word, or as inputs for prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain, repeat

import numpy as np
import pyarrow as pa

from ...common.progress import log_info
from ...config.settings import ReadOptions
from ..categorical import Categorical
from ..examples import Listing
from ..tables.columns import get_label_columns, get_text_columns
from ..tables.labels import (
    create_labeled_origin,
    get_class_name,
    get_class_names,
    merge_label_rows,
    read_groups,
    read_targets,
)
from ..tables.names import TOKEN_NAMES
from ..tables.table import Column, RowMask, Table
from ..tables.values import ROWS_PER_CHUNK, is_flat_list_type
from ..targets import Target, clean_label
from .cells import has_list_cells, iter_lists, iter_strings, parse_list
from .examples import Text, TextColumns, normalize_string
from .spans import are_span_tags, parse_span, tag_words

type TaggedSentence = tuple[list[str], list[str]]  # the words, and their tags


def read_labeled_table(table: Table, options: ReadOptions, listing: Listing) -> TextColumns:
    """Return the rows of `table` that have a text, from the columns that `options` select.

    The table's origin and the skipped rows are recorded in `listing`.
    """
    table = listing.drop_blank_rows(table)
    inputs = get_text_columns(table, options)
    labels = get_label_columns(table, inputs, options)
    inputs, sentences = _find_sentences(table, inputs, labels, options)
    listing.origins.append(create_labeled_origin(table, inputs, labels))
    if sentences:
        words = [list(map(normalize_string, words)) for words, _ in sentences]
        word_array = pa.chunked_array([words], pa.list_(pa.large_string()))
        texts = (pa.chunked_array([list(map(" ".join, words))], pa.large_string()),)
        targets = Categorical.from_rows(
            Target("", tuple(map(clean_label, tags)) or None) for _, tags in sentences
        )
        has_text = np.array(list(map(bool, words)))
        is_merged = np.zeros(len(table), bool)
    else:
        texts, keys, has_text = _read_texts(table, inputs)
        word_array = None
        row_targets = read_targets(table, labels, options)
        listing.separator = listing.separator or row_targets.separator
        is_usable = has_text & ~row_targets.values.get_mask(lambda target: target.is_missing)
        targets, is_merged = merge_label_rows(table, keys, is_usable, row_targets, options)
    is_labeled = has_text & ~targets.get_mask(lambda target: target.is_missing)
    groups = read_groups(table, is_labeled, options)
    listing.add_omitted("no text", table.get_row_names(~has_text))
    prefixes = Categorical.repeat(table.row_prefix, len(table))
    examples = TextColumns(texts, word_array, targets, groups, prefixes, table.row_numbers)
    return examples.select_rows(has_text & ~is_merged)


def iter_table_texts(table: Table, options: ReadOptions, listing: Listing) -> Iterator[Text]:
    """Yield a text for each row of `table`, with the row's cells.

    `options` select the text columns, and skipped rows are recorded in `listing`.
    """
    table = listing.drop_blank_rows(table)
    inputs = get_text_columns(table, options)
    origin = replace(table.origin, input_columns=tuple(column.name for column in inputs))
    log_info(f"Reading {origin}.")
    texts = zip(*(iter_strings(column, table) for column in inputs), strict=True)
    words = iter_lists(inputs[0]) if len(inputs) == 1 and has_list_cells(inputs[0]) else repeat(())
    rows = zip(table.row_numbers, texts, words, table.iter_rows(), strict=False)
    prefix = table.row_prefix
    for number, row_texts, row_words, cells in rows:
        yield Text(
            f"{prefix} {number}",
            None,
            texts=tuple(normalize_string(text.strip()) for text in row_texts),
            words=tuple(map(normalize_string, row_words)),
            cells=cells,
        )


def _read_texts(
    table: Table, columns: Sequence[Column]
) -> tuple[tuple[pa.ChunkedArray, ...], np.ndarray, RowMask]:
    """Return each column's normalized texts, a key that equal rows share, and which have text."""
    arrays = []
    keys = np.zeros(len(table), np.int64)
    has_text = np.zeros(len(table), bool)
    for column in columns:
        is_reusable = column.values.type == pa.large_string() and not has_list_cells(column)
        chunks = []
        start = 0
        for cells in batched(iter_strings(column, table), ROWS_PER_CHUNK, strict=False):
            texts = tuple(map(normalize_string, map(str.strip, cells)))
            rows = slice(start, start + len(texts))
            start = rows.stop
            original = column.values[rows]
            if is_reusable and texts == cells and not original.null_count:
                chunks += original.chunks
            else:
                chunks.append(pa.array(texts, pa.large_string()))
            keys[rows] = 31 * keys[rows] + np.fromiter(map(hash, texts), np.int64, len(texts))
            has_text[rows] |= [text[:1].isalnum() or bool(clean_label(text)) for text in texts]
        arrays.append(pa.chunked_array(chunks, pa.large_string()))
    return tuple(arrays), keys, has_text


def _find_sentences(
    table: Table, inputs: list[Column], labels: Sequence[Column], options: ReadOptions
) -> tuple[list[Column], list[TaggedSentence]]:
    """Return the input columns and each row's sentence; or `inputs` and none, if it has no tags."""
    if len(inputs) > 1 or len(labels) > 1:
        return inputs, []
    (text_column,), (tag_column,) = inputs, labels
    if tag_column.is_list and not is_flat_list_type(tag_column.values.type):
        return inputs, list(_iter_span_sentences(table, text_column, tag_column))
    # Where a table has both the raw text and its tokens, the tags belong to the tokens.
    token_columns = [] if options.text else filter(has_list_cells, table.find_columns(TOKEN_NAMES))
    for column in dict.fromkeys([*token_columns, text_column]):
        if column is tag_column:
            continue
        if sentences := _read_sentences(table, column, tag_column, options):
            return [column], sentences
    return inputs, []


def _read_sentences(
    table: Table, text_column: Column, tag_column: Column, options: ReadOptions
) -> list[TaggedSentence]:
    """Return each row's words and tags; or nothing, if `tag_column` labels whole texts."""
    if options.task == "classification":
        return []
    is_requested = options.task == "tagging"
    has_span_tags = options.separator is None and _has_span_tags(tag_column)
    if not (is_requested or has_span_tags or has_list_cells(tag_column)):
        return []
    is_split = has_list_cells(text_column)
    if is_split:
        word_lists = iter_lists(text_column)
    else:
        word_lists = map(str.split, iter_strings(text_column, table))
    sentences = list(zip(word_lists, iter_lists(tag_column), strict=True))
    mismatches = [
        row for row, (words, tags) in enumerate(sentences) if tags and len(words) != len(tags)
    ]
    is_aligned = sum(len(words) == len(tags) > 1 for words, tags in sentences) > len(mismatches)
    # The labels of a text are a set, so a tag that repeats in its list belongs to a word.
    has_repeats = any(len(set(tags)) < len(tags) for _, tags in sentences)
    if not (has_span_tags or (is_aligned and (is_requested or is_split or has_repeats))):
        return []
    if mismatches:
        row = mismatches[0]
        word_count, tag_count = map(len, sentences[row])
        raise table.create_row_error(row, f"{word_count} words and {tag_count} tags.")
    names = get_class_names(tag_column, options)
    return [
        (words, _get_tag_names(tags, names, table, row))
        for row, (words, tags) in enumerate(sentences)
    ]


def _has_span_tags(column: Column) -> bool:
    """Return whether the cells are sequences of tags such as `O` and `B-PER`."""
    rows = list(map(parse_list, column.sample))
    has_sequences = any(len(row) > 1 for row in rows)
    return has_sequences and are_span_tags(column.class_names or chain.from_iterable(rows))


def _get_tag_names(tags: list[str], names: Sequence[str], table: Table, row: int) -> list[str]:
    """A sentence in which no word has a tag is unlabeled."""
    tag_names = [get_class_name(tag, names, table) for tag in tags]
    if any(tag_names) and not all(tag_names):
        raise table.create_row_error(row, f"word {tag_names.index('') + 1} has no tag.")
    return tag_names if any(tag_names) else []


def _iter_span_sentences(
    table: Table, text_column: Column, span_column: Column
) -> Iterator[TaggedSentence]:
    rows = zip(iter_strings(text_column, table), span_column.iter_values(), strict=True)
    for row, (text, spans) in enumerate(rows):
        try:
            words, tags = tag_words(text, map(parse_span, spans or ()) if text else ())
        except ValueError as error:
            raise table.create_row_error(
                row, f"in the column {span_column.name!r}, {error}"
            ) from None
        yield words, [] if spans is None else tags
