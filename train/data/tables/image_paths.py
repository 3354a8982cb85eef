"""Finding the files that a table's cells name, as Kaggle, Windows and macOS write them."""

import os
import re
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath

from ...common.errors import ExemplaxError
from ..images.class_directories import IMAGE_SUFFIXES, get_split_in_name
from ..images.decode import Source
from ..walking import is_directory, list_entries
from .table import Column, Table

MAX_SEARCH_DEPTH = 4  # directories below the table's
MAX_INDEXED_FILES = 5_000_000
MAX_PROBED_FILES = 20_000  # to tell whether a column names images at all

_IMAGE_DIRECTORY = re.compile(r"(?i).*(images?|imgs?|photos?|pictures?)")

type FileIndex = dict[str, list[Path]]  # by each file's folded name, and by its folded stem
type Parents = tuple[str, ...]  # folded directory names, from the innermost


def resolve_images(column: Column, table: Table) -> list[Source]:
    """Return, for each row of `table`, the image or the file path in `column`, or else None."""
    images = column.images or [cell.strip() for cell in column.iter_cells()]
    paths = iter(_resolve_paths([image for image in images if isinstance(image, str)], table))
    return [next(paths) if isinstance(image, str) else image for image in images]


def _resolve_paths(cells: Sequence[str], table: Table) -> list[Path | None]:
    """Return the file that each of `cells` names, or None for an empty cell.

    A cell is relative to the table, in any letter case. If most cells name nothing that way,
    they are looked for by name, with or without a suffix, in the directories around the table.
    A file that is not found keeps its path as written, and is reported when it is read.
    """
    directory = table.directory
    get_listing = cache(_list_directory)

    def find_file(cell: str) -> Path | None:
        if os.path.isfile(directory / cell):  # noqa: PTH113 - a cell may be an invalid path
            return directory / cell
        slashed = _normalize_slashes(cell)
        path = Path("/") if slashed.startswith("/") else directory
        for part in filter(None, slashed.split("/")):
            path = path / part if part in (".", "..") else get_listing(path).get(_fold_name(part))
            if path is None:
                return None
        return path if path.is_file() else None

    paths = {cell: find_file(cell) for cell in dict.fromkeys(cells) if cell}
    missing = [cell for cell, path in paths.items() if path is None]
    if 2 * len(missing) <= len(paths):  # then only cells with no suffix are searched for
        missing = [cell for cell in missing if PurePath(cell).suffix.lower() not in IMAGE_SUFFIXES]
    if missing:
        paths |= _search_files(missing, table, _index_files(directory, MAX_INDEXED_FILES))
    return [(paths[cell] or directory / cell) if cell else None for cell in cells]


def has_image_file_names(column: Column, table: Table) -> bool:
    """Return whether some cell of `column` is the name or stem of an image near `table`."""
    if column.images is not None or not table.origin.path:
        return column.images is not None
    index = _index_files(table.directory, MAX_PROBED_FILES)
    return any(
        _fold_name(_normalize_slashes(cell).rpartition("/")[2]) in index for cell in column.sample
    )


def _search_files(cells: Iterable[str], table: Table, index: FileIndex) -> dict[str, Path]:
    """Match each cell's trailing parts. An absolute path is from another machine."""
    parents_by_name: dict[str, dict[str, Parents]] = defaultdict(dict)
    for cell in cells:
        *parents, name = _fold_name(_normalize_slashes(cell)).split("/")
        if name in index:
            parents_by_name[name][cell] = tuple(part for part in parents[::-1] if part != ".")
    candidates: dict[str, tuple[int, list[Path]]] = {}
    for name, parents_of_cell in parents_by_name.items():
        candidates |= _match_parents(parents_of_cell, index[name])
    # A missing cat/1.jpg must not become dog/1.jpg, so a match is as long as most others.
    counts = Counter(count for count, _ in candidates.values())
    usual_count = max(counts, key=lambda count: (counts[count], count), default=0)
    paths = {}
    for cell, (shared_count, matches) in candidates.items():
        if shared_count >= min(usual_count, _normalize_slashes(cell).count("/")):
            paths[cell] = matches[0] if len(matches) == 1 else _choose_file(cell, matches, table)
    return paths


def _choose_file(cell: str, matches: Sequence[Path], table: Table) -> Path:
    """Of `train/1.jpg` and `test/1.jpg`, return the one of the table's split."""
    split = get_split_in_name(Path(table.origin.path).name) or "train"
    in_split = []
    for path in matches:
        parents = PurePath(os.path.relpath(path, table.directory)).parts[:-1]
        if split in map(get_split_in_name, parents):
            in_split.append(path)
    if len(in_split) != 1:
        raise ExemplaxError(
            f"{table}: {cell!r} could be {matches[0]} or {matches[1]}. "
            "Write each image's path relative to the table."
        )
    return in_split[0]


def _match_parents(
    parents_of_cell: Mapping[str, Parents], paths: Sequence[Path]
) -> dict[str, tuple[int, list[Path]]]:
    """Return, for each cell, the most parents that it shares with any `paths`, and those paths."""
    depth = max(map(len, parents_of_cell.values()))
    paths_by_parents = defaultdict(list)
    for path in paths:
        parents = _get_parents(path, depth)
        for count in range(len(parents) + 1):
            paths_by_parents[parents[:count]].append(path)
    matches = {}
    for cell, parents in parents_of_cell.items():
        count = max(
            length for length in range(len(parents) + 1) if parents[:length] in paths_by_parents
        )
        longest = paths_by_parents[parents[:count]]
        # A missing test/1.jpg must not become train/1.jpg.
        unshared = (*parents[count : count + 1], *_get_parents(longest[0], count + 1)[count:])
        if len(set(map(get_split_in_name, unshared)) - {None}) < 2:
            matches[cell] = count, longest
    return matches


def _get_parents(path: Path, max_count: int) -> Parents:
    return tuple(map(_fold_name, path.absolute().parts[-2::-1][:max_count]))


def _index_files(directory: Path, max_file_count: int) -> FileIndex:
    """Index the images below `directory`; if it has none, those of its siblings such as images/."""
    if index := _index_directories([directory], max_file_count):
        return index
    siblings = _list_directory(directory.absolute().parent).values()
    return _index_directories(
        [path for path in siblings if _IMAGE_DIRECTORY.fullmatch(path.name)], max_file_count
    )


def _index_directories(roots: Iterable[Path], max_file_count: int) -> FileIndex:
    index = defaultdict(list)
    file_count = 0
    queue = deque((root, 0) for root in roots)
    while queue and file_count < max_file_count:
        directory, depth = queue.popleft()
        with suppress(OSError):
            for entry in list_entries(directory):
                file_count += 1
                name = _fold_name(entry.name)
                stem, suffix = os.path.splitext(name)  # noqa: PTH122
                if is_directory(entry):
                    if depth < MAX_SEARCH_DEPTH:
                        queue.append((directory / entry.name, depth + 1))
                elif suffix in IMAGE_SUFFIXES:
                    path = directory / entry.name
                    index[name].append(path)
                    index[stem].append(path)
    return dict(index)


def _list_directory(directory: Path) -> dict[str, Path]:
    with suppress(OSError, ValueError):
        return {_fold_name(entry.name): directory / entry.name for entry in list_entries(directory)}
    return {}


def _normalize_slashes(cell: str) -> str:
    return cell.strip('"').replace("\\", "/")


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
