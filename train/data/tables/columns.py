"""Selection of the input and label columns. Two equally likely candidates are an error.

Each function takes the columns that `options` name, and otherwise infers them from the table.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath

from ...common.errors import ExemplaxError, format_names
from ...config.settings import ReadOptions
from ..images.class_directories import IMAGE_SUFFIXES
from .image_paths import has_image_file_names
from .names import (
    FALLBACK_LABEL_NAMES,
    FALLBACK_TEXT_NAMES,
    IMAGE_ID_NAMES,
    LABEL_NAMES,
    PATH_NAMES,
    SOURCE_NAMES,
    TARGET_NAMES,
    TEXT_NAMES,
    normalize_name,
)
from .table import Column, Table

TRUE_CELLS = {"1", "1.0", "true"}
FALSE_CELLS = {"0", "0.0", "false", ""}
_DOCUMENT_NAME = re.compile(r"(?i).+\.(txt|pdf|docx?|rtf|html?|xml|json|md|eml|msg|wav|mp[34])")


def get_text_columns(table: Table, options: ReadOptions) -> list[Column]:
    """Return the text column of `table`, or the two columns of a pair."""
    if columns := _get_requested_texts(table, options):
        return columns
    if not table.has_header:
        candidates = table.columns if len(table.columns) == 1 else _infer_text_columns(table)
    else:
        candidates = table.find_columns(TEXT_NAMES) or table.find_columns(FALLBACK_TEXT_NAMES)[:1]
        if not candidates and len(table.columns) == 1:
            candidates = list(filter(_is_prose, table.columns))
        is_canonical = bool(candidates) and normalize_name(candidates[0].name) == TEXT_NAMES[0]
        if is_canonical and (_is_prose(candidates[0]) or not any(map(_is_prose, candidates))):
            del candidates[1:]
    column = _require_one_candidate(table, candidates, "text", "--text-column")
    if _is_majority([bool(_DOCUMENT_NAME.fullmatch(cell)) for cell in column.sample]):
        raise ExemplaxError(
            f"The column {column.name!r} of {table} holds file names, such as "
            f"{column.sample[0]!r}. Name the column of text with --text-column, or put the files "
            "in a directory for each class."
        )
    return [column]


def get_pair_columns(table: Table, options: ReadOptions) -> list[Column]:
    """Return the source and the target column of the parallel text in `table`."""
    if options.text and not options.pair:
        raise ExemplaxError("--text-column needs two names: the source's, then the target's.")
    columns = _get_requested_texts(table, options)
    if len(columns) == 2:
        return columns
    sources = table.find_columns(SOURCE_NAMES)
    targets = table.find_columns(TARGET_NAMES)
    if sources and targets:
        return [sources[0], targets[0]]
    if len(table.columns) == 2:
        return table.columns
    if len(table.columns) < 2:
        raise ExemplaxError(
            f"{table} does not have two columns. Give two files, the source and then the target; "
            "or tables with both. To read its lines as they are, pass --data-format text."
        )
    if table.has_header:
        raise ExemplaxError(
            f"{table} has the columns {format_names(map(repr, table.header), 20)}. "
            "Name the source's and the target's with --text-column."
        )
    raise table.create_row_error(
        int(table.columns[2].get_blank_mask().argmin()),
        "more than two columns. Choose two by number, as in --text-column 1 2.",
    )


def get_source_column(table: Table, options: ReadOptions) -> Column:
    """Return the column of `table` to translate. It need not have a target column."""
    columns = _get_requested_texts(table, options) or table.find_columns(options.saved_inputs[:1])
    columns = columns or table.find_columns(SOURCE_NAMES + TEXT_NAMES)
    return (columns or get_pair_columns(table, options))[0]


def get_image_column(table: Table, options: ReadOptions) -> Column:
    """Return the column of `table` that has embedded images or their paths."""
    if options.path:
        return table.get_column(options.path, "--path-column")
    candidates = table.find_columns(options.saved_inputs[:1]) or find_image_columns(table)
    if len(candidates) > 1:
        candidates = [
            column for column in candidates if has_image_file_names(column, table)
        ] or candidates
        if normalize_name(candidates[0].name) == PATH_NAMES[0]:
            del candidates[1:]
    return _require_one_candidate(table, candidates, "path", "--path-column")


def has_image_inputs(table: Table, options: ReadOptions) -> bool:
    """Return whether the inputs of `table` are images, and not texts."""
    if options.path or options.text:
        return bool(options.path)
    return bool(find_image_columns(table))


def find_image_columns(table: Table) -> list[Column]:
    """Return the columns of `table` that could hold images, by their type, name or content."""
    if columns := [column for column in table.columns if column.images is not None]:
        return columns
    columns = table.find_columns(PATH_NAMES)
    if table.find_columns(TEXT_NAMES):  # images with captions, or texts with their file names
        return list(filter(has_image_suffixes, columns))
    identifiers = table.find_columns(IMAGE_ID_NAMES)
    return (
        columns
        or [
            column
            for column in table.columns
            if not column.is_nested and has_image_suffixes(column, mostly=True)
        ]
        or [column for column in identifiers if has_image_file_names(column, table)]
    )


def has_image_suffixes(column: Column, *, mostly: bool = False) -> bool:
    """Return whether any sampled cell of `column`, or with `mostly` most, has an image suffix."""
    matches = [PurePath(cell[-99:]).suffix.lower() in IMAGE_SUFFIXES for cell in column.sample]
    return _is_majority(matches) if mostly else any(matches)


def get_label_columns(table: Table, inputs: Sequence[Column], options: ReadOptions) -> list[Column]:
    """Return the label column of `table`, or its one-hot columns. `inputs` are excluded."""
    if options.label:
        is_list = "," in options.label and not table.find_columns([options.label])
        names = options.label.split(",") if is_list else [options.label]
        columns = [table.get_column(name.strip(), "--label-column") for name in names]
        if shared := [column.name for column in columns if column in inputs]:
            raise ExemplaxError(
                f"The column {shared[0]!r} of {table} is both the input and --label-column. "
                f"Its columns are {format_names(map(repr, table.header), 20)}."
            )
        return columns
    if options.saved_label:
        for names in ([options.saved_label], options.saved_label.split(",")):
            columns = table.find_columns(names)
            if len(columns) == len(names):
                return columns
    excluded = [*inputs, *table.find_columns(filter(None, [options.group]))]
    others = [column for column in table.columns if column not in excluded]
    if not table.has_header:
        candidates = [
            column for column in others if not _is_prose(column) and not _is_identifier(column)
        ]
        return [_require_one_candidate(table, candidates, "label", "--label-column")]
    candidates = [column for column in table.find_columns(LABEL_NAMES) if column in others]
    if candidates and normalize_name(candidates[0].name) in LABEL_NAMES[:2]:
        del candidates[1:]
    candidates = (
        candidates
        or table.find_columns(FALLBACK_LABEL_NAMES)[:1]
        or [column for column in others if column.class_names]
    )
    if not candidates:
        one_hot = list(filter(_is_binary, others))
        if len(one_hot) > 1 and all(
            column in one_hot or _is_identifier(column) for column in others
        ):
            return one_hot
        if len(one_hot) > 1:
            names = ",".join(column.name for column in one_hot)
            raise table.create_missing_error("label", f"--label-column, such as {names!r:.200}")
        list_columns = [column for column in others if column.is_list]
        if inputs[0].is_list and len(list_columns) == 1:
            return list_columns
    return [_require_one_candidate(table, candidates, "label", "--label-column")]


def _get_requested_texts(table: Table, options: ReadOptions) -> list[Column]:
    """Return the columns in `options`; or the model's training columns, if the table has them."""
    if options.text:
        names = filter(None, (options.text, options.pair))
        return [table.get_column(name, "--text-column") for name in names]
    columns = table.find_columns(options.saved_inputs)
    return columns if len(columns) == len(options.saved_inputs) else []


def _infer_text_columns(table: Table) -> list[Column]:
    """With no header, a column that is sometimes empty could be the rest of a text."""
    candidates = list(filter(_is_prose, table.columns))
    others = [column for column in table.columns if column not in candidates]
    if len(others) > 1 and any(column.get_blank_mask().any() for column in others):
        return []
    return candidates


def _require_one_candidate(
    table: Table, candidates: Sequence[Column], role: str, option: str
) -> Column:
    if not candidates:
        raise table.create_missing_error(role, option)
    if len(candidates) > 1:
        names = format_names(
            repr(column.name) if table.has_header else column.name for column in candidates
        )
        raise ExemplaxError(
            f"{table} has {len(candidates)} columns that could be the {role}: {names}. "
            f"Choose with {option}."
        )
    return candidates[0]


def _is_majority(matches: Sequence[bool]) -> bool:
    return 2 * sum(matches) > len(matches)


def _is_prose(column: Column) -> bool:
    """Return whether the cells are mostly phrases, in any script, and not a few repeated ones."""
    cells = column.sample
    is_phrase = [" " in cell or (len(cell) > 5 and not cell.isascii()) for cell in cells]
    is_long = sum(map(len, cells)) > 20 * len(cells)
    return _is_majority(is_phrase) and (is_long or len(set(cells)) > len(cells) / 4)


def _is_identifier(column: Column) -> bool:
    return len(set(column.sample)) == len(column.sample)


def _is_binary(column: Column) -> bool:
    """A few other cells are allowed here, so that reading the column can name them."""
    binary_count = sum(cell.lower() in TRUE_CELLS | FALSE_CELLS for cell in column.sample)
    return binary_count > 0.9 * len(column.sample)
