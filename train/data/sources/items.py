"""Conversion of a data argument to a flat sequence of files, directories, tables and examples."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeIs, cast, runtime_checkable

from ...common.errors import ExemplaxError
from ...common.files import is_existing_path, require_existing_path
from ...config.settings import ReadOptions
from ..archives import extract_archive, is_archive
from ..images.class_directories import IMAGE_SUFFIXES
from ..origin import TFDS_PREFIX
from ..tables.base import BaseTable
from .data_file import DataFile

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

    from ..tables.table import Table

# A text, a list of words, an (input, label) pair or an image. Each reader validates its own kinds.
type MemoryExample = str | tuple | list | bytes | np.ndarray | Image | None
# A `Path` is a directory, an image or a missing file. Any other file is a `DataFile`.
type Item = DataFile | Path | Table | MemoryExample
# A path, a table in memory, or an iterable of those and of examples.
type Data = str | os.PathLike[str] | Iterable[object]


@runtime_checkable
class _ArrowArray(Protocol):
    def to_pylist(self) -> list[object]: ...


def open_items(data: Data, options: ReadOptions) -> Iterator[Item]:
    """Yield the items of `data` lazily, with files to be read with `options`.

    Archives are extracted, and consecutive dictionaries become the rows of one table. Strings stay
    strings: see `convert_paths`.
    """
    if isinstance(data, str | os.PathLike) or is_frame(data):
        yield _open_item(data, options)
        return
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise ExemplaxError(f"Expected a path, a table or a list; got {type(data).__name__}.")
    if isinstance(data, _ArrowArray):
        data = data.to_pylist()
    for is_record, items in groupby(data, lambda item: isinstance(item, Mapping)):
        if is_record:
            from ..tables.frames import FRAME_ORIGIN
            from ..tables.records import convert_records

            yield convert_records(FRAME_ORIGIN, cast("list[Mapping[str, object]]", list(items)))
        else:
            yield from (_open_item(item, options) for item in items)


def _open_item(item: object, options: ReadOptions) -> Item:
    if isinstance(item, str | tuple | list | DataFile):
        return item
    if isinstance(item, os.PathLike):
        return _open_path(Path(item), options)
    if is_frame(item):
        from ..tables.frames import convert_frame

        return convert_frame(item)
    return cast("Item", item)


def _open_path(path: Path, options: ReadOptions) -> Item:
    if str(path).startswith(TFDS_PREFIX):
        return str(path)
    # Each reader reports a missing path in its own way.
    if path.suffix.lower() in IMAGE_SUFFIXES or not is_existing_path(path):
        return Path(os.path.expanduser(path))  # noqa: PTH111
    path = require_existing_path(path)
    if is_archive(path):
        from ..tables.webdataset import is_webdataset

        if path.suffix.lower() == ".zip" or not is_webdataset(path):
            path = extract_archive(path)
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return path
    return DataFile(path, options)


def is_frame(data: object) -> bool:
    """Return whether `data` is a dictionary of columns, or a data frame of any library."""
    if isinstance(data, Mapping):
        return True
    # Duck typing, so that no data frame library has to be installed or imported.
    data_type = type(data)
    return not is_table(data) and (
        hasattr(data_type, "columns") or hasattr(data_type, "column_names")
    )


def is_table(item: object) -> TypeIs[Table]:
    """Return whether `item` is a `Table`, without importing Arrow."""
    return isinstance(item, BaseTable)


def get_table(item: Item) -> Table:
    """Return `item` if it is a `Table`, or the table in it if it is a `DataFile`."""
    if isinstance(item, DataFile):
        return item.table
    assert is_table(item)
    return item


def convert_paths(data: Data) -> Data:
    """Return training `data` with its paths as `Path`s.

    A single string is always a path. The strings of a list are paths if they look like paths.
    """
    if isinstance(data, str):
        if len(data.split()) > 1 and not looks_like_path(data):
            raise ExemplaxError(
                f"{data[:200]!r} does not exist. Check the path or, to train on text in memory, "
                "pass a list of lines."
            )
        return [Path(data)]
    if isinstance(data, Sequence) and all(isinstance(item, str | os.PathLike) for item in data):
        items = cast("Sequence[str | os.PathLike[str]]", data)
        paths = [item for item in items[:100] if looks_like_path(item)]
        has_file = any(Path(item).is_file() and "." in str(item) for item in paths)
        if has_file or all(map(looks_like_path, items)):
            return [Path(item) if isinstance(item, str) else item for item in items]
    return data


def looks_like_path(item: object) -> bool:
    """Return whether `item` is a path object, exists, or is spelled like a path."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    return is_existing_path(item) or bool(re.fullmatch(r"\S*(\w\.[a-z]{2,7}|/\S*)|tfds:\S+", item))
