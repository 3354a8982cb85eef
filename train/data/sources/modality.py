"""Detection of whether data is text or images, for commands in which no model decides it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

from ...common.files import get_suffix, is_existing_path, require_existing_path
from ...config.settings import ReadOptions
from ..images.class_directories import IMAGE_SUFFIXES, is_image
from ..images.idx import is_idx
from ..images.packs import is_pack
from ..origin import TFDS_PREFIX
from ..suffixes import TABLE_SUFFIXES
from ..text_file import NotTextError, TextFile
from ..walking import list_entries
from .data_file import DataFile
from .items import Item, get_table, is_table

type Modality = Literal["images", "text"]


def detect_modality(items: Sequence[Item], options: ReadOptions) -> Modality:
    """Return the modality that `options` imply, or else that of the first of `items`."""
    if options.path or not items:
        return "images"
    if options.text or options.data_format or options.task not in (None, "classification"):
        return "text"
    return "text" if _is_text(items, options) else "images"


def _is_text(items: Sequence[Item], options: ReadOptions) -> bool:
    first = items[0]
    if isinstance(first, tuple | list) and len(first) == 2:
        return any(
            _is_text_input(item[0]) for item in items[:100] if isinstance(item, tuple | list)
        )
    if isinstance(first, DataFile):
        if is_idx(first.path) or (not first.has_table_suffix and is_image(first.path)):
            return False
        if first.format != "table":
            return True
    if isinstance(first, DataFile) or is_table(first):
        from ..tables.columns import has_image_inputs

        return not has_image_inputs(get_table(first), options)
    if isinstance(first, str) and not is_existing_path(first):
        return not first.startswith(TFDS_PREFIX)
    if not isinstance(first, str | Path):
        return False
    path = require_existing_path(first)
    return path.is_dir() and _is_text_directory(path)


def _is_text_input(value: object) -> bool:
    """Return whether an example's input is a text, a pair or a list of words, and not a path."""
    if isinstance(value, tuple | list):
        return any(isinstance(part, str) for part in value)
    is_text = isinstance(value, str) and not is_existing_path(value)
    return is_text and Path(str(value)).suffix.lower() not in IMAGE_SUFFIXES


def _is_text_directory(directory: Path) -> bool:
    """Images may each have a text file beside them, and a corpus may have a picture."""
    if is_pack(directory):
        return False
    files = list(_sample_files(directory))
    files = [file for file in files if file.parent != directory] or files
    image_count = sum(is_image(file) or is_idx(file) for file in files)
    return sum(map(_is_text_file, files)) > 3 * image_count


def _sample_files(directory: Path, depth: int = 4) -> Iterator[Path]:
    children = list(map(Path, list_entries(directory)))
    # An odd stride alternates between images and the annotations that are sorted among them.
    yield from filter(Path.is_file, children[:: len(children) // 20 | 1])
    for child in islice(filter(Path.is_dir, children), 5 if depth else 0):
        yield from _sample_files(child, depth - 1)


def _is_text_file(path: Path) -> bool:
    if get_suffix(path) == ".json" or is_image(path):
        return False
    if get_suffix(path) in TABLE_SUFFIXES:
        return True
    try:
        next(TextFile(path, errors="replace", is_quiet=True).iter_blocks(" \n"), None)
    except NotTextError:
        return False
    return True
