"""The targets and groups of a table's rows, for images and texts alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int

from ...common.errors import ExemplaxError
from ...config.settings import ReadOptions
from ..categorical import Categorical
from ..label_checks import reject_label_lists, reject_multi_hot
from ..origin import Origin
from ..targets import DEFAULT_SEPARATOR, Target, clean_label, create_multi_label, parse_target
from .columns import FALSE_CELLS, TRUE_CELLS
from .table import Column, RowMask, Table
from .values import format_value, is_flat_list_type

MAX_UNLABELED_FRACTION = 0.05  # with more all-zero one-hot rows, the data is multi-label
MIN_REPEATED_FRACTION = 0.1  # of the inputs, for a table to look like one row for each label
MIN_REPEATED_INPUTS = 3


@dataclass(frozen=True)
class TableTargets:
    """The target of each row of a table."""

    values: Categorical[Target]
    separator: str = ""  # empty unless a row can have several labels


def read_targets(table: Table, columns: Sequence[Column], options: ReadOptions) -> TableTargets:
    """Return each row's target from `columns` of `table`: one label column, or one-hot ones.

    `options.separator` splits a cell into several labels.
    """
    if len(columns) > 1:
        return _read_one_hot(table, columns, options)
    (column,) = columns
    if is_flat_list_type(column.values.type):
        return _read_lists(table, column, options)
    if column.is_nested or column.images is not None or "binary" in str(column.values.type):
        raise create_type_error(table, column, "a label or a list of labels", "--label-column")
    cells = column.to_categorical()
    if column.class_names:
        names = get_class_names(column, options)
        cells = cells.map_values(lambda cell: get_class_name(cell, names, table))
    elif options.separator:
        reject_multi_hot(cells.values, str(table))
    elif options.separator is None:
        reject_label_lists(set(map(clean_label, cells.values)), str(table))
    targets = cells.map_values(lambda cell: parse_target(cell, options.separator))
    return TableTargets(targets, options.separator or "")


def create_labeled_origin(
    table: Table, inputs: Sequence[Column], labels: Sequence[Column]
) -> Origin:
    """Return the origin of `table`, with its selected `inputs` and `labels` columns."""
    has_class_name = labels[0].name.casefold() in ("class", "category", "cls")
    return replace(
        table.origin,
        input_columns=tuple(column.name for column in inputs),
        label_columns=tuple(column.name for column in labels),
        declares_classes=len(labels) > 1 or bool(labels[0].class_names) or has_class_name,
    )


def create_type_error(table: Table, column: Column, expected: str, option: str) -> ExemplaxError:
    """Return the error that `column` of `table` is not `expected`. It recommends `option`."""
    example = "".join(column.sample[:1])
    return ExemplaxError(
        f"The column {column.name!r} of {table} has the type {column.values.type}, as in "
        f"{example:.80}; expected {expected}. Name another column with {option}."
    )


def get_class_names(column: Column, options: ReadOptions) -> Sequence[str]:
    """Return the `ClassLabel` names of `column`, or their indices if `options` know only those."""
    indices = [str(index) for index in range(len(column.class_names))]
    known_labels = {label.casefold() for label in options.known_labels}
    if known_labels.isdisjoint(
        map(str.casefold, column.class_names)
    ) and not known_labels.isdisjoint(indices):
        return indices
    return column.class_names


def get_class_name(cell: str, names: Sequence[str], table: Table) -> str:
    """Return the entry of `names` that `cell` of `table` indexes. -1, for no label, gives ""."""
    if not names or not cell.removeprefix("-").isdecimal():
        return cell
    if int(cell) >= len(names):
        raise ExemplaxError(f"{table} has the class index {cell}, but names {len(names)} classes.")
    return names[int(cell)] if int(cell) >= 0 else ""


def _read_lists(table: Table, column: Column, options: ReadOptions) -> TableTargets:
    """Lists with at most one label each, as doccano writes them, are single labels."""
    rows = Categorical.from_rows(
        None if labels is None else tuple(map(format_value, labels))
        for labels in column.iter_values()
    )
    reject_multi_hot([" ".join(row or ()) for row in rows.values], str(table))
    names = get_class_names(column, options)
    is_multi_label = any(len(set(row or ())) > 1 for row in rows.values)
    separator = options.separator or (DEFAULT_SEPARATOR if is_multi_label else "")

    def create_target(row: tuple[str, ...] | None) -> Target:
        labels = [get_class_name(cell, names, table) for cell in row or ()]
        if not separator:
            return Target(clean_label("".join(labels[:1])))
        is_unlabeled = row is None and not options.separator
        return Target() if is_unlabeled else create_multi_label(labels, separator)

    return TableTargets(rows.map_values(create_target), separator)


def _read_one_hot(table: Table, columns: Sequence[Column], options: ReadOptions) -> TableTargets:
    indicators = np.zeros((len(table), len(columns)), bool)
    is_blank = np.ones(len(table), bool)
    for index, column in enumerate(columns):
        cells = column.to_categorical().map_values(lambda cell: cell.strip().lower())
        is_invalid = cells.get_mask(lambda cell: cell not in TRUE_CELLS | FALSE_CELLS)
        if is_invalid.any():
            row = int(is_invalid.argmax())
            problem = f"the one-hot column {column.name!r} has {cells[row]!r}; expected 0 or 1."
            raise table.create_row_error(row, problem)
        indicators[:, index] = cells.get_mask(TRUE_CELLS.__contains__)
        is_blank &= ~cells.get_mask(bool)
    counts = indicators.sum(1)[~is_blank]
    is_multi_label = (counts > 1).any() or (counts == 0).sum() > MAX_UNLABELED_FRACTION * len(
        counts
    )
    separator = options.separator or (DEFAULT_SEPARATOR if is_multi_label else "")

    def create_target(packed: bytes) -> Target:
        indices = np.flatnonzero(np.frombuffer(packed, bool)).tolist()
        if len(columns) in indices:  # the last flag is `is_blank`
            return Target()
        labels = [columns[index].name for index in indices]
        if separator:
            return create_multi_label(labels, separator)
        return parse_target("".join(labels), "")

    rows = Categorical.from_rows(map(bytes, np.column_stack([indicators, is_blank])))
    return TableTargets(rows.map_values(create_target), separator)


def read_groups(table: Table, is_labeled: RowMask, options: ReadOptions) -> Categorical[str]:
    """Return each row's cell in the column `options.group` of `table`.

    It must not be empty where `is_labeled`.
    """
    if not options.group:
        return Categorical.repeat("", len(table))
    cells = table.get_column(options.group, "--group-column").to_categorical()
    groups = cells.map_values(lambda cell: clean_label(cell).casefold())
    is_empty = is_labeled & ~groups.get_mask(bool)
    if is_empty.any():
        raise table.create_row_error(
            int(is_empty.argmax()),
            f"the column {options.group!r} is empty. Give every row its group, also where cells "
            "are merged.",
        )
    return groups


def merge_label_rows(
    table: Table,
    input_keys: Int[np.ndarray, "rows"],
    is_usable: RowMask,
    targets: TableTargets,
    options: ReadOptions,
) -> tuple[Categorical[Target], RowMask]:
    """Merge the rows of each input of a long-format table, which has one row per label.

    Single-label data is never merged, but is rejected if it looks like such a table.

    Args:
        table: The table, for error messages.
        input_keys: A key for each row, equal for equal inputs.
        is_usable: The rows that have both an input and a label.
        targets: The target of each row.
        options: An empty `separator` turns the rejection off.

    Returns:
        The targets, and a mask of the rows that were merged into an earlier one.
    """
    values = targets.values
    is_merged = np.zeros(len(table), bool)
    rows = np.flatnonzero(is_usable)
    rows = rows[np.argsort(input_keys[rows], kind="stable")]
    keys = input_keys[rows]
    codes = values.codes[rows]
    is_repeat = keys[1:] == keys[:-1]
    conflicting_keys = np.unique(keys[1:][is_repeat & (codes[1:] != codes[:-1])])
    rows_of_key = defaultdict(list)
    for row in rows[np.isin(keys, conflicting_keys)].tolist():
        rows_of_key[input_keys[row]].append(row)
    if not targets.separator:
        # Noisy labels repeat an input with the same label too, which this layout never does.
        distinct_count = sum(
            len(set(values.codes[key_rows])) - 1 for key_rows in rows_of_key.values()
        )
        threshold = max(MIN_REPEATED_INPUTS, MIN_REPEATED_FRACTION * (~is_repeat).sum())
        is_long_format = len(rows_of_key) >= threshold and distinct_count >= 0.95 * is_repeat.sum()
        if is_long_format and options.separator is None:
            first, second = table.get_row_names(np.array(min(rows_of_key.values())[:2]))
            raise ExemplaxError(
                f"{table} repeats {len(rows_of_key):,} inputs with another label, as at {first} "
                f"and {second}. To merge their labels, pass --label-separator ';'. To keep the "
                "rows as they are, pass --label-separator ''."
            )
        return values, is_merged
    if not rows_of_key:
        return values, is_merged
    merged = values.to_list()
    for first, *others in rows_of_key.values():
        labels = (label for row in (first, *others) for label in merged[row].labels)
        merged[first] = create_multi_label(labels, targets.separator)
        is_merged[others] = True
    return Categorical.from_rows(merged), is_merged
