"""Parallel text: two line-aligned files, or a table with a source and a target column."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...common.errors import ExemplaxError, format_count, format_names, format_omissions
from ...common.files import get_suffix, require_existing_path
from ...common.progress import log_info
from ...config.settings import ReadOptions
from ..origin import Origin
from ..sources.data_file import DataFile
from ..sources.items import Data, Item, convert_paths, get_table, is_table, open_items
from ..text_file import TextFile
from .examples import Text
from .unlabeled import compute_lines_fingerprint

if TYPE_CHECKING:
    from ..tables.table import Table

_PAIR_INPUT_REMEDY = "Give two files, the source and then the target; or tables with both."

type PairRow = tuple[str, str, str]  # the source, the target and the row's name


@dataclass(frozen=True)
class Pairs:
    """Sentence pairs.

    Attributes:
        sources: The source of each pair.
        targets: Its translation.
        locations: The line or row of each pair, for messages.
        origin: A description of the files or tables, for messages.
        languages: The suffixes of two aligned files, which usually name their languages.
        origins: How each file or table was read.
    """

    sources: list[str]
    targets: list[str]
    locations: list[str]
    origin: str
    languages: tuple[str, ...] = ()
    origins: tuple[Origin, ...] = ()

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, indices: Iterable[int]) -> Pairs:
        """Return the pairs at `indices`, without `languages` and `origins`."""
        indices = list(indices)
        return Pairs(
            [self.sources[index] for index in indices],
            [self.targets[index] for index in indices],
            [self.locations[index] for index in indices],
            self.origin,
        )

    def compute_fingerprint(self) -> str:
        """Return the count and the digest of the pairs, as `run.json` records them."""
        pairs = zip(self.sources, self.targets, strict=True)
        return compute_lines_fingerprint([f"{source}\t{target}" for source, target in pairs])


def normalize_whitespace(line: str) -> str:
    """Return `line` with single spaces, so that no character in it can be read as a line break."""
    return " ".join(line.replace("\ufeff", "").encode(errors="replace").decode().split())


def read_pairs(data: Data, options: ReadOptions) -> Pairs:
    """Read `data` with `options`: two aligned files, tables, or (source, target) tuples.

    Blank pairs are kept, so that indices match line numbers.
    """
    items = list(open_items(convert_paths(data), options))
    suffixes: tuple[str, ...] = ()
    origins: list[Origin] = []
    if items and all(isinstance(item, str | os.PathLike) or is_table(item) for item in items):
        sources = [_open_source(item, options) for item in items]
        if len(sources) == 2 and not all(map(is_pair_table, sources)):
            files = [source for source in sources if isinstance(source, DataFile)]
            if len(files) != 2:
                raise ExemplaxError(_PAIR_INPUT_REMEDY)
            rows = _read_aligned(*files)
            origin = f"{files[0]} to {files[1]}"
            suffixes = tuple(get_suffix(file.path) for file in files)
            origins = [file.create_origin("text") for file in files]
        else:
            rows = [row for source in sources for row in _read_table(source, options, origins)]
            origin = format_names(origins)
            _reject_headerless_csv_pair(list(map(get_table, sources)), origin)
    else:
        rows = (_convert_pair(item, number) for number, item in enumerate(items, 1))
        origin = "memory"
        origins = [Origin("memory")]
    pairs = [
        (normalize_whitespace(source), normalize_whitespace(target), name)
        for source, target, name in rows
    ]
    if not any(source and target for source, target, _ in pairs):
        raise ExemplaxError(f"There is no pair with text on both sides in {origin}.")
    source_texts, target_texts, names = map(list, zip(*pairs, strict=True))
    return Pairs(source_texts, target_texts, names, origin, suffixes, tuple(origins))


def _reject_headerless_csv_pair(tables: list[Table], origin: str) -> None:
    """Two CSV files with no header could be aligned sentences that contain commas."""
    if [table.origin.format for table in tables if not table.has_header] == ["CSV", "CSV"]:
        raise ExemplaxError(
            f"{origin} are ambiguous. If both are tables of pairs, add headers. If one is the "
            "source and the other the target, pass --data-format text."
        )


def read_sources(data: Data, options: ReadOptions) -> Iterator[Text]:
    """Yield the texts to translate in `data`: strings, lines of files, and a column of tables.

    `options.text` names that column.
    """
    for number, item in enumerate(open_items(data, options), 1):
        if isinstance(item, str):
            yield Text(f"text {number}", None, texts=(item,))
            continue
        if not (isinstance(item, os.PathLike) or is_table(item)):
            raise ExemplaxError(f"A line to translate must be a string, not {item!r:.40}.")
        source = _open_source(item, options)
        if isinstance(source, DataFile) and not is_pair_table(source):
            for line, text in enumerate(source.text.iter_lines(lone_cr_ends_line=False), 1):
                yield Text(f"{source.path.name} line {line}", None, texts=(text,))
        else:
            yield from _iter_table_sources(get_table(source), options)


def _iter_table_sources(table: Table, options: ReadOptions) -> Iterator[Text]:
    from ..tables.columns import get_source_column
    from .cells import iter_strings

    texts = iter_strings(get_source_column(table, options), table)
    rows = zip(table.get_row_names(slice(None)), texts, table.iter_rows(), strict=True)
    return (Text(name, None, cells=cells, texts=(text,)) for name, text, cells in rows)


def is_pair_table(source: Item) -> bool:
    """Return whether `source` is a table. With `--text-column`, a file of any suffix is."""
    if not isinstance(source, DataFile):
        return is_table(source)
    return source.is_declared_table or bool(source.options.text and not source.options.data_format)


def iter_aligned_lines(path: Path) -> Iterator[str]:
    """Yield the lines of `path`, one side of parallel text. A lone CR does not end a line."""
    return TextFile(path).iter_lines(lone_cr_ends_line=False)


def _open_source(item: Item, options: ReadOptions) -> DataFile | Table:
    if isinstance(item, DataFile) or is_table(item):
        return item
    assert isinstance(item, str | os.PathLike)
    path = require_existing_path(item)
    if path.is_dir():
        raise ExemplaxError(f"{path} is a directory. {_PAIR_INPUT_REMEDY}")
    return DataFile(path, options)


def _read_table(source: Item, options: ReadOptions, origins: list[Origin]) -> Iterator[PairRow]:
    from ..tables.columns import get_pair_columns
    from .cells import iter_strings

    table = get_table(source)
    for omission in format_omissions(table.omitted):
        log_info(omission)
    table = table.select_rows(~table.get_blank_mask())
    columns = get_pair_columns(table, options)
    if table.has_header:
        note = " to ".join(repr(column.name) for column in columns)
    else:
        note = " to ".join(f"column {column.name}" for column in columns) + ", with no header"
    origins.append(replace(table.origin, note=note))
    sources, targets = (iter_strings(column, table) for column in columns)
    return zip(sources, targets, table.get_row_names(slice(None)), strict=True)


def _convert_pair(item: object, number: int) -> PairRow:
    if isinstance(item, tuple | list) and len(item) == 2:
        source, target = item
        if isinstance(source, str) and isinstance(target, str):
            return source, target, f"pair {number}"
    raise ExemplaxError(f"Pair {number:,} must be a source and a target, not {item!r:.60}.")


def _read_aligned(source_file: DataFile, target_file: DataFile) -> Iterator[PairRow]:
    sources = list(source_file.text.iter_lines(lone_cr_ends_line=False))
    targets = list(target_file.text.iter_lines(lone_cr_ends_line=False))
    pair_count = min(len(sources), len(targets))
    # Trailing blank lines do not affect the alignment.
    if any(map(normalize_whitespace, sources[pair_count:] + targets[pair_count:])):
        raise ExemplaxError(
            f"{source_file} has {format_count(len(sources), 'line')} and {target_file} has "
            f"{len(targets):,}. Each line must translate the same line of the other file."
        )
    return ((sources[index], targets[index], f"line {index + 1}") for index in range(pair_count))
