"""A file of data, whose encoding, format and table are each resolved once."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ...common.files import get_suffix
from ...config.settings import DataFormat, ReadOptions
from ..origin import Origin, SourceFormat, get_display_path
from ..suffixes import TABLE_SUFFIXES, TAR_SUFFIXES
from ..text_file import TextFile
from .formats import detect_format

if TYPE_CHECKING:
    from ..tables.table import Table


class DataFile:
    """The file at `path`, read with `options`. It can be used wherever a path is expected."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options
        self.text = TextFile(path, options.encoding)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return get_display_path(str(self.path))

    @cached_property
    def format(self) -> DataFormat:
        """The format for labeled data and for prediction, which the content may decide."""
        return detect_format(self.text, self.options)

    @property
    def has_table_suffix(self) -> bool:
        """Whether a table can have its suffix. That includes `.txt` and `.tar`."""
        is_tar = self.path.name.lower().endswith(TAR_SUFFIXES)
        return is_tar or get_suffix(self.path) in TABLE_SUFFIXES

    @property
    def is_declared_table(self) -> bool:
        """Whether its name or an option makes it a table. Any content could be plain text."""
        if self.options.data_format:
            return self.options.data_format == "table"
        return self.has_table_suffix and (
            get_suffix(self.path) != ".txt" or bool(self.options.text)
        )

    def create_origin(self, source_format: SourceFormat) -> Origin:
        """Return this file's origin in `source_format`. Call it after the text has been read."""
        return Origin(source_format, str(self.path), self.text.encoding or "utf-8")

    @cached_property
    def table(self) -> Table:
        """The file's content, parsed as a table."""
        from ..tables.reading import read_table  # imported late: Arrow takes 0.1 s

        return read_table(self.text, self.options)
