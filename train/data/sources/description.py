"""The description of a command's data, which checking, training and evaluation all use."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeGuard, cast

from ...common.errors import ExemplaxError, format_names, format_omissions
from ...common.files import require_existing_path
from ...common.progress import log_info
from ...config.settings import ReadOptions
from ..examples import Listing
from ..images.class_directories import SPLITS_BY_NAME, get_split_in_name
from ..images.idx import get_idx_split
from ..images.tfds import is_tfds, list_tfds_splits
from ..origin import get_display_path
from ..suffixes import TAR_SUFFIXES
from .data_file import DataFile
from .items import Data, Item, convert_paths, is_frame, open_items
from .layout import UNSPLIT, Layout, find_layout
from .modality import Modality, detect_modality

SPLIT_NAMES = ("train", "valid", "test")
_UNUSED_REASON = "beside the splits"
_SHARD_NAME = re.compile(r"\w+-\d{5}-of-\d{5}.*")


class NoLabelsError(ExemplaxError):
    """The data has no labeled example."""


@dataclass(frozen=True)
class DataDescription:
    """The items of each split. A file among them is parsed once, however often it is read."""

    splits: dict[str, list[Item]]
    options: ReadOptions
    optional_splits: frozenset[str] = frozenset()  # found beside `train`, and maybe unlabeled
    unused: list[str] = field(default_factory=list)  # paths that are in no split
    first_path: Path | None = None  # as the user passed it, for the default run name

    @cached_property
    def modality(self) -> Modality:
        """Whether the training data is images or text."""
        return detect_modality(self.splits["train"], self.options)

    def read_listings[L: Listing](
        self, read_listing: Callable[[list[Item], ReadOptions], L]
    ) -> dict[str, L]:
        """Return each split's labeled examples, from `read_listing(items, options)`.

        An optional split with no labels, such as a competition's test set, is skipped.
        """
        train = read_listing(self.splits["train"], self.options)
        train.check_numeric_labels(self.options)
        separator = train.separator or self.options.separator
        options = replace(self.options, separator=separator, known_labels=train.get_labels())
        listings = {"train": train}
        for name, items in list(self.splits.items())[1:]:
            for item in items:
                if isinstance(item, DataFile):  # its format may depend on the training labels
                    item.options = options
            if name not in self.optional_splits:
                listings[name] = read_listing(items, options)
                continue
            listing = _read_if_labeled(read_listing, items, options)
            if listing is not None:
                listings[name] = listing
            else:
                train.omitted[f"{name} data with no labels"] += map(_format_item, items)
        train.separator = max(listing.separator for listing in listings.values())
        if self.unused:
            train.omitted[_UNUSED_REASON] = list(map(get_display_path, self.unused))
        return listings

    def report_unused(self) -> None:
        """Log the paths that are in no split. `read_listings` records them instead."""
        if self.unused:
            paths = list(map(get_display_path, self.unused))
            log_info(*format_omissions({_UNUSED_REASON: paths}))


def resolve_data(
    data: Data, valid: Data | None, test: Data | None, options: ReadOptions
) -> DataDescription:
    """Return the description of a command's data arguments.

    Args:
        data: The training data, which may contain its own validation and test splits.
        valid: If not None or empty, it replaces the validation split of `data`.
        test: Likewise for the test split.
        options: How to read the files.
    """
    layout = _find_splits(data, options)
    splits = {name: list(layout.splits.get(name, [])) for name in SPLIT_NAMES}
    splits["train"] += layout.splits.get(UNSPLIT, [])
    if not splits["train"] and any(splits.values()):
        names = format_names(map(_format_item, splits["valid"] + splits["test"]))
        raise ExemplaxError(
            f"No training data: {names} is for validation or testing. "
            "To train on it, pass it as DATA itself."
        )
    optional_splits = {"valid", "test"}
    for name, split_data in (("valid", valid), ("test", test)):
        if split_data is not None and not (isinstance(split_data, Sized) and len(split_data) == 0):
            splits[name] = _select_split(_find_splits(split_data, options), (name, "valid"))[0]
            optional_splits.remove(name)
    return DataDescription(
        {name: items for name, items in splits.items() if items or name == "train"},
        options,
        frozenset(optional_splits),
        layout.unused,
        _get_first_path(data),
    )


def _get_first_path(data: Data) -> Path | None:
    if isinstance(data, str | os.PathLike):
        return Path(data)
    if not (isinstance(data, list | tuple) and data):
        return None
    first = data[0]
    if isinstance(first, str):
        first = next(iter(cast("Iterable[object]", convert_paths(data))))
    return Path(first) if isinstance(first, os.PathLike) else None


def read_evaluation[T](
    data: Data, options: ReadOptions, read: Callable[[list[Item], ReadOptions], T]
) -> T:
    """Return `read(items, options)` for `data` or, if it has splits, for `test` or else `valid`."""
    *preferred, last = _select_split(_find_splits(data, options), ("test", "valid"))
    for items in preferred:
        result = _read_if_labeled(read, items, options)
        if result is not None:
            return result
    return read(last, options)


def _read_if_labeled[T](
    read: Callable[[list[Item], ReadOptions], T], items: list[Item], options: ReadOptions
) -> T | None:
    """Return `read(items, options)`, or None if the labels are absent or are all empty lists."""
    from ..tables.table import MissingColumnError

    try:
        result = read(items, options)
    except NoLabelsError, MissingColumnError:
        return None
    return None if isinstance(result, Listing) and not result.get_labels() else result


def _find_splits(data: Data, options: ReadOptions) -> Layout:
    """Return the items of `data` by split, merging the layouts of its directories."""
    layout = Layout({})
    if _is_split_mapping(data):  # such as a `DatasetDict`
        for name, split_data in data.items():
            if split := SPLITS_BY_NAME.get(name):
                items = open_items(convert_paths(split_data), options)
                layout.splits.setdefault(split, []).extend(items)
            else:
                layout.unused.append(name)
        return layout
    items = list(open_items(convert_paths(data), options))
    # A shell expands `mnist/*` and `data/*.parquet` to the files of every split.
    file_splits = {
        id(item): _get_file_split(item.path) for item in items if isinstance(item, DataFile)
    }
    has_train_file = "train" in file_splits.values()
    for item in items:
        if is_tfds(item):
            tfds_splits = list_tfds_splits(str(item))
            item_layout = Layout({name: [source] for name, source in tfds_splits.items()})
        elif isinstance(item, Path) and require_existing_path(item).is_dir():
            item_layout = find_layout(item, options)
        else:
            item_layout = None
        if item_layout and item_layout.splits:
            for name, split_items in item_layout.splits.items():
                layout.splits.setdefault(name, []).extend(split_items)
            layout.unused.extend(item_layout.unused)
        else:
            split = file_splits.get(id(item)) if has_train_file else None
            layout.splits.setdefault(split or UNSPLIT, []).append(item)
    return layout


def _select_split(layout: Layout, names: tuple[str, ...]) -> list[list[Item]]:
    """Return the items of each of the splits `names` that exists, or else of the only split."""
    unsplit = layout.splits.get(UNSPLIT, [])
    if selected := [layout.splits[name] + unsplit for name in names if name in layout.splits]:
        return selected
    if len(layout.splits.keys() - {UNSPLIT}) > 1:
        paths = (_format_item(item) for items in layout.splits.values() for item in items)
        raise ExemplaxError(
            f"The data has no {names[0]} split. Name one of: {format_names(paths)}."
        )
    return [[item for items in layout.splits.values() for item in items]]


def _is_split_mapping(data: object) -> TypeGuard[Mapping[str, Data]]:
    if not isinstance(data, Mapping) or data.keys().isdisjoint(SPLITS_BY_NAME):
        return False
    return "train" in data or all(map(is_frame, data.values()))


def _get_file_split(path: Path) -> str | None:
    is_shard = _SHARD_NAME.fullmatch(path.name) or path.name.lower().endswith(TAR_SUFFIXES)
    return get_split_in_name(path.name) if is_shard else get_idx_split(path)


def _format_item(item: Item) -> str:
    return get_display_path(str(item))[:1000]
