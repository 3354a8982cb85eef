"""An example's labels, from a cell or from a value in memory."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

DEFAULT_SEPARATOR = ";"  # between labels that were given as a list

_LIST_ITEM = r"""'([^']*)'|"([^"]*)"|(-?\d+)"""
LIST_LITERAL = re.compile(rf"\[\s*(?:(?:{_LIST_ITEM})(?:[,\s]+(?:{_LIST_ITEM}))*)?\s*\]")
_BRACKETED = re.compile(rf"{LIST_LITERAL.pattern}|\[[^][]*\]|\{{[^{{}}]*\}}|\([^()]*\)")


class Target(NamedTuple):
    """One label; or `tags`, which are a set of labels or a label for each word."""

    label: str = ""
    tags: tuple[str, ...] | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if self.tags is None else self.tags

    @property
    def is_missing(self) -> bool:
        return not self.label and self.tags is None


def clean_label(label: str) -> str:
    """Return `label` in NFC, with single spaces and no invisible characters.

    macOS decomposes accents in file names, and typed cells often have extra spaces.
    """
    if label.isascii() and label.isprintable() and "  " not in label:
        return label.strip()
    readable = label.encode(errors="backslashreplace").decode()
    readable = re.sub("[\x00-\x08\u200b\ufeff]", "", readable)
    return " ".join(unicodedata.normalize("NFC", readable).split())


def create_multi_label(labels: Iterable[str], separator: str) -> Target:
    """Return the target with the distinct, non-empty `labels`, joined by `separator`."""
    tags = tuple(sorted({tag for label in labels if (tag := clean_label(label))}))
    return Target(separator.join(tags), tags)


def parse_target(cell: str, separator: str | None) -> Target:
    """Return the label in `cell` or, with a `separator`, its list of labels."""
    if not separator:
        return Target(clean_label(cell))
    return create_multi_label(split_labels(cell, separator), separator)


def convert_target(value: object, separator: str | None) -> Target:
    """Return the target for `value`: a label, a list of labels, or a missing value.

    `separator` splits a label, as in `parse_target`.
    """
    if is_list(value):
        separator = separator or DEFAULT_SEPARATOR
        return parse_target(separator.join(map(str, value)), separator)
    return parse_target("" if is_missing(value) else str(value), separator)


def split_labels(cell: str, separator: str) -> list[str]:
    """Split `cell` at `separator`. It may also be a list or a set as pandas writes those."""
    if brackets := _BRACKETED.fullmatch(cell.strip()):
        inside = brackets[0][1:-1].rstrip(", ")
        if LIST_LITERAL.fullmatch(f"[{inside}]"):
            return ["".join(groups) for groups in re.findall(_LIST_ITEM, inside)]
        return re.split(f",|{re.escape(separator)}", inside)
    if cell.strip() == "set()":
        return []
    return re.split(r"\s" if separator.isspace() else re.escape(separator), cell)


def is_list(value: object) -> TypeGuard[Collection[object]]:
    """Return whether `value` is a sequence, a set or an array, and not a string or a scalar."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence | set) and not isinstance(value, str | bytes)


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float | np.floating) and value != value
    return value is None or bool(is_nan) or type(value).__name__ in ("NAType", "NaTType")
