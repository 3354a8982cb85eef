"""The text that the fingerprints in `run.json` hash, for model cards and question sets.

Saved format 1 hashed the `repr` of these records. The class and field names of that text are
fixed here, so that a change to a class does not make an existing run "a different run".
"""

import sys
from collections.abc import Sequence
from dataclasses import MISSING, Field, asdict, fields, is_dataclass

import numpy as np

# Never edit this table: `format_record` appends a later field if its value is not the default.
_FORMAT_1_RECORDS = {
    "Card": (
        "family",
        "options",
        "labels",
        "preprocessing",
        "temperature",
        "label_separator",
        "test_flip",
        "task",
        "format_version",
    ),
    "TextCard": (
        "family",
        "options",
        "task",
        "window",
        "labels",
        "temperature",
        "label_separator",
        "pairs",
        "numbered",
        "unit_length",
        "prefix",
        "prefixes",
        "beam",
        "length_penalty",
        "reranking",
        "format_version",
    ),
    "Preprocessing": (
        "size",
        "resize",
        "squash",
        "interpolation",
        "crop_rounding",
        "mean",
        "std",
        "exif_rotation",
        "bit_depth",
    ),
}
ANALOGIES_TEMPLATE = "Analogies(words={!r}, sections={!r})"
WORD_PAIRS_TEMPLATE = "WordPairs(words={!r}, ratings={!r})"
DOCUMENT_PAIRS_TEMPLATE = "DocumentPairs(documents={!r}, ratings={!r})"


def format_record(record: object) -> str:
    """Return the canonical text of `record`, a dataclass or a built-in value.

    It does not depend on the class name, the field order or `format_version`. A field added
    after format 1 appears only if its value differs from its default, and never if it is
    declared with `compare=False`.
    """
    if not is_dataclass(record) or isinstance(record, type):
        return repr(record)
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    for class_name, field_names in _FORMAT_1_RECORDS.items():
        if values.keys() >= set(field_names):
            added_names = sorted(
                field.name
                for field in fields(record)
                if field.compare
                and field.name not in field_names
                and values[field.name] != _get_default(field)
            )
            values["format_version"] = 1
            keys = [*field_names, *added_names]
            items = (f"{key}={format_record(values[key])}" for key in keys)
            return f"{class_name}({', '.join(items)})"
    return repr(asdict(record))


def format_evaluation_set(template: str, values: Sequence[object]) -> str:
    """Return `template` filled with `values`, with every array element written out."""
    with np.printoptions(threshold=sys.maxsize):
        return template.format(*values)


def _get_default(field: Field[object]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()
