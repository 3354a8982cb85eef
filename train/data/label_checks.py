"""Detection of labels that are one class under two spellings, or that may not be classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from ..common.errors import ExemplaxError, format_names
from .categorical import Categorical
from .targets import LIST_LITERAL, Target, create_multi_label, split_labels

MAX_ORDINAL_CLASSES = 10  # such as star ratings
MIN_INDEX_DENSITY = 0.8  # the fraction of a range of class indices that must occur
MAX_PLACEHOLDER_FRACTION = 0.1

_UNLABELED_NAMES = {"unsup", "unlabeled", "unlabelled"}  # as in the IMDb set and Roboflow's exports
_INTEGER = re.compile(r"([-+]?)0*(\d+)(?:[.,]0{1,2}|\.0*)?", re.ASCII)
_NUMBER = re.compile(r"(?i)[-+]?[$€£]?[\d.,]*\d(e[-+]?\d+)? ?[%$€£]?")
_QUANTITY_NAME = re.compile(
    r"(?i)(?<![a-z])(age|price|count|score|rating|year|amount|weight|height|length|votes|likes)s?"
    r"(?![a-z])"
)
_LIST_SEPARATORS = ";|,/+&\uff0c\u3001\uff1b"  # the last three are CJK commas and semicolon


def parse_integer(label: str) -> int | None:
    """Return the integer that `label` spells, as `1`, `01`, `1.0` and `1,0` do, or None."""
    match = _INTEGER.fullmatch(label) if len(label) < 100 else None
    return int(match[1] + match[2]) if match else None


def normalize_targets(targets: Categorical[Target], separator: str) -> Categorical[Target]:
    """Return `targets` with one spelling per integer, and no label that means "unlabeled".

    `separator` joins the labels of a multi-label target. If nothing changes, `targets` is returned.
    """
    labels = {label for target in targets.values for label in target.labels} - {""}
    renames = _get_integer_renames(labels)
    placeholders = {label for label in labels if label.casefold() in _UNLABELED_NAMES}
    has_antonym = any(label.casefold() in ("labeled", "labelled", "sup") for label in labels)
    if len(labels - placeholders) > 1 and not has_antonym:
        renames |= dict.fromkeys(placeholders, "")

    def rename_target(target: Target) -> Target:
        renamed = [renames.get(label, label) for label in target.labels]
        if target.tags is None:
            return Target(renamed[0])
        return Target() if renamed == [""] else create_multi_label(renamed, separator)

    return targets.map_values(rename_target) if renames else targets


def _get_integer_renames(labels: Collection[str]) -> dict[str, str]:
    """Among names, `01` is a code that differs from `1`. Among numbers, it is the same label."""
    is_numeric = all(map(_NUMBER.fullmatch, labels))
    spellings = defaultdict(list)
    for label in labels:
        value = parse_integer(label)
        if value is not None and (is_numeric or not _is_zero_padded(label)):
            spellings[value].append(label)
    return {
        label: str(value) for value, group in spellings.items() if len(group) > 1 for label in group
    }


def _is_zero_padded(label: str) -> bool:
    return bool(re.match(r"0\d", label))


def reject_quantities(counts: Mapping[str, int], source: str, column_name: str) -> int:
    """Raise if numeric labels may be a quantity or contain a placeholder.

    Args:
        counts: The number of examples with each label.
        source: The name of the data, for the message.
        column_name: The header of the label column, which may name a quantity.

    Returns:
        The number of numeric classes, or 0 if most examples have other labels.
    """
    numbers = sorted(filter(_NUMBER.fullmatch, counts), key=lambda label: (len(label), label))
    if 2 * sum(counts[label] for label in numbers) <= sum(counts.values()):
        return 0
    integers = {value: label for label in numbers if (value := parse_integer(label)) is not None}
    remedy = "If each value is a class, pass --task classification."
    if None in map(parse_integer, numbers) or _is_quantity(integers, column_name):
        raise ExemplaxError(
            f"The labels in {source} are {len(numbers):,} continuous numbers "
            f"({format_names(numbers, 3)}), and may not be classes. {remedy} Otherwise name a "
            "column of classes with --label-column."
        )
    if sorted(integers)[:3] == [-1, 0, 1]:
        row_count = counts[integers[-1]]
        if len(integers) > 3 or row_count < MAX_PLACEHOLDER_FRACTION * sum(counts.values()):
            raise ExemplaxError(
                f"{row_count:,} examples in {source} have the label -1, which may mean that they "
                f"have no label. If so, empty those cells. {remedy}"
            )
    return len(numbers)


def _is_quantity(integers: Mapping[int, str], column_name: str) -> bool:
    """Many integers are classes only if they are zero-padded codes, or indices from 0 or 1."""
    if len(integers) <= MAX_ORDINAL_CLASSES or any(map(_is_zero_padded, integers.values())):
        return False
    is_dense = len(integers) >= MIN_INDEX_DENSITY * max(integers)
    is_index_range = min(integers) in (-1, 0, 1) and is_dense
    return not is_index_range or bool(_QUANTITY_NAME.search(column_name))


def reject_label_lists(labels: Collection[str], source: str) -> None:
    """Raise if one of `labels` is made of other labels, and so could be one class or several.

    `source` names the data in the message.
    """
    names = sorted(label for label in labels if label and not _NUMBER.fullmatch(label))
    separators = dict.fromkeys([";", *re.findall(r"\W|_", "".join(names))])
    for separator in sorted(separators, key=str.isspace):
        if separator in "[](){}'\"":
            continue
        parts_by_name = {
            name: {part.strip() for part in split_labels(name, separator)} - {""}
            for name in names
            if separator in name or name[0] in "[({"
        }
        singletons = (parts for parts in parts_by_name.values() if len(parts) == 1)
        standalone_labels = set(labels).union(*singletons)
        lists = {name: parts for name, parts in parts_by_name.items() if len(parts) > 1}
        # A hierarchy has no more combinations than parts, so more imply lists even if no part
        # occurs alone.
        part_count = len(set().union(*lists.values()))
        is_combinatorial = separator in _LIST_SEPARATORS and len(lists) > part_count
        for name in parts_by_name:
            is_list = name in lists and (is_combinatorial or lists[name] <= standalone_labels)
            if is_list or LIST_LITERAL.fullmatch(name):
                raise ExemplaxError(
                    f"{source}: {name!r:.200} could be one class or a list of labels. For lists, "
                    f"pass --label-separator '{separator}'; for one class, --label-separator ''."
                )


def reject_multi_hot(cells: Collection[str], source: str) -> None:
    """Raise if `cells` hold a 0 or a 1 for every class. `source` names the data in the message."""
    rows = {cell: re.findall(r"[\w.]+", cell.casefold()) for cell in cells}
    indicator_values = {"0", "1", "0.", "1.", "0.0", "1.0", "true", "false"}
    repeating_cells = [cell for cell, row in rows.items() if len(set(row)) < len(row)]
    if repeating_cells and all(map(indicator_values.issuperset, rows.values())):
        raise ExemplaxError(
            f"{source}: {repeating_cells[0]!r} is a multi-hot vector. List only the labels "
            "that each example has, as in 'cat;dog', or give each class a column."
        )
