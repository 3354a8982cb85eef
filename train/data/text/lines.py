"""Reading blocks of lines from files, directories, tables and iterables."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched, groupby
from pathlib import Path
from typing import Literal, cast

from ...common.errors import ExemplaxError
from ...common.files import get_suffix, require_existing_path
from ...config.settings import ReadOptions
from ..examples import Listing
from ..origin import Origin
from ..sources.data_file import DataFile
from ..sources.items import Data, Item, get_table, is_table, open_items
from ..text_file import LINE_END, NotTextError
from ..walking import OmittedNames, walk_files
from .tokenization import Block

LINES_PER_BLOCK = 4096


class LineReader:
    """Lines of text, which can be iterated once. A cell or a string is one line."""

    def __init__(self, data: Data, options: ReadOptions, boundaries: str = LINE_END) -> None:
        """Prepare to read `data` lazily.

        Args:
            data: Its paths are files, its strings are lines, and its lists of strings are words.
            options: The encoding, the format and the text column of files.
            boundaries: The characters at which a block of a file may end.
        """
        self._items = open_items(data, options)
        self._options = options
        self._boundaries = boundaries
        self._listing = Listing()
        self.origins = self._listing.origins

    def __iter__(self) -> Iterator[Block]:
        for kind, items in groupby(self._items, _get_kind):
            if kind == "source":
                for item in items:
                    yield from self._read_source(item)
                continue
            if Origin("memory") not in self.origins:
                self.origins.append(Origin("memory"))
            if kind == "line":
                yield from _join_lines(cast("Iterator[str]", items))
            else:
                yield from _batch_words(cast("Iterator[Iterable[str]]", items))

    def format_omissions(self) -> list[str]:
        """Return a message for each reason that files or rows have been skipped so far."""
        return self._listing.format_omissions()

    def _read_source(self, item: Item) -> Iterator[Block]:
        if isinstance(item, Path) and require_existing_path(item).is_dir():
            self.origins.append(Origin("text", str(item)))
            yield from self._read_directory(item)
            return
        item = DataFile(item, self._options) if isinstance(item, Path) else item
        if not isinstance(item, DataFile) or item.is_declared_table:
            yield from self._read_table(item, self.origins)
        else:
            yield from item.text.iter_blocks(self._boundaries)
            self.origins.append(item.create_origin("text"))

    def _read_directory(self, directory: Path) -> Iterator[Block]:
        for path in iter_files(directory, self._listing.omitted):
            file = DataFile(path, self._options)
            if get_suffix(path) == ".json":  # here it is usually metadata
                self._listing.add_omitted("not text", [str(path)])
            elif file.is_declared_table:
                from ..tables.table import MissingColumnError

                try:
                    yield from self._read_table(file, [])
                except MissingColumnError:
                    self._listing.add_omitted("tables with no column of text", [str(path)])
            else:
                try:
                    yield from file.text.iter_blocks(self._boundaries)
                except NotTextError:
                    self._listing.add_omitted("not text", [str(path)])

    def _read_table(self, item: Item, origins: list[Origin]) -> Iterator[Block]:
        from ..tables.columns import get_text_columns
        from .cells import iter_strings

        table = self._listing.drop_blank_rows(get_table(item))
        column = get_text_columns(table, self._options)[0]
        origins.append(replace(table.origin, input_columns=(column.name,)))
        return _join_lines(iter_strings(column, table))


def iter_files(directory: Path, omitted: OmittedNames) -> Iterator[Path]:
    """Yield the regular files below `directory`, and add pipes and broken links to `omitted`."""
    for path in walk_files(directory, omitted):
        if path.is_file():
            yield path
        else:
            omitted["not text"].append(str(path))


def _get_kind(item: object) -> Literal["line", "source", "words"]:
    if isinstance(item, str):
        return "line"
    if isinstance(item, os.PathLike) or is_table(item):
        return "source"
    if isinstance(item, Iterable) and not isinstance(item, bytes):
        return "words"
    raise ExemplaxError(f"A line must be a string or a list of words, not {item!r:.40}.")


def _join_lines(lines: Iterable[str]) -> Iterator[str]:
    for batch in batched(lines, LINES_PER_BLOCK, strict=False):
        block = "".join(line.replace(LINE_END, " ") + LINE_END for line in batch)
        yield block.encode(errors="replace").decode()  # replaces lone surrogates


def _batch_words(lines: Iterable[Iterable[str]]) -> Iterator[list[list[str]]]:
    for batch in batched(map(list, lines), LINES_PER_BLOCK, strict=False):
        for words in batch:
            if not all(isinstance(word, str) for word in words):
                raise ExemplaxError(f"Words must be strings; got {words!r:.60}.")
        yield list(batch)
