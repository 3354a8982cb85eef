"""A description of how one source of examples was read."""

import re
from dataclasses import dataclass
from typing import Literal

from ..common.errors import format_names

type SourceFormat = Literal[
    "class directories",
    "CoNLL",
    "CSV",
    "data frame",
    "flat directory",
    "IDX",
    "JSON",
    "labeled lines",
    "memory",
    "pack",
    "Parquet",
    "tensorflow-datasets",
    "text",
    "TSV",
    "WebDataset",
    "workbook",
]

TFDS_PREFIX = "tfds:"
EXTRACTION_DIRECTORY = "extracted"  # in the cache; each archive has a subdirectory `DIGEST/NAME`
_EXTRACTION_PREFIX = re.compile(rf"^.*/{EXTRACTION_DIRECTORY}/[0-9a-f]{{16}}/")
_TEMPLATES: dict[SourceFormat, str] = {
    "class directories": "the class directories in {}",
    "CoNLL": "the CoNLL file {}",
    "data frame": "a table in memory",
    "flat directory": "{}",
    "IDX": "the IDX file {}",
    "labeled lines": "the labeled lines of {}",
    "memory": "memory",
    "pack": "the pack {}",
    "tensorflow-datasets": "{}",
    "text": "{}",
    "WebDataset": "the WebDataset shard {}",
}


@dataclass(frozen=True)
class Origin:
    """The file or directory that examples came from, and the columns that were read.

    Columns have their names or, in a table with no header, their numbers from 1.
    """

    format: SourceFormat
    path: str = ""
    encoding: str | None = None  # None for a binary format
    input_columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    note: str = ""
    declares_classes: bool = False  # so that labels are classes even if they are numbers

    def __str__(self) -> str:
        roles = {"inputs": self.input_columns, "labels": self.label_columns}
        details = [
            f"{role} in {format_names(map(repr, names))}" for role, names in roles.items() if names
        ]
        if self.note:
            details.append(self.note)
        name = _TEMPLATES.get(self.format, "the table {}").format(get_display_path(self.path))
        return f"{name} ({'; '.join(details)})" if details else name


def get_display_path(path: str) -> str:
    """Return `path`, starting at its archive's name if it is in an extracted archive."""
    return _EXTRACTION_PREFIX.sub("", path) if EXTRACTION_DIRECTORY in path else path
