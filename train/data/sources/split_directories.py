"""Distinguishing `train/`, `val/` and `test/` from class directories with those names."""

from collections.abc import Sequence
from pathlib import Path

from ...common.errors import ExemplaxError
from ...common.files import get_suffix
from ..examples import Listing
from ..images.class_directories import (
    SPLITS_BY_NAME,
    get_split_in_name,
    has_subdirectories,
    iter_image_files,
)
from ..images.flat_directories import is_flat_validation
from ..images.packs import is_pack
from ..suffixes import TABLE_SUFFIXES, TAR_SUFFIXES
from ..walking import is_directory, list_entries

MAX_OTHER_DIRECTORIES = 2  # beside names such as `train_images`; more of them are classes


def find_split_directories(directories: Sequence[Path]) -> dict[str, Path]:
    """Return those of the sibling `directories` that are splits, by split.

    Two split names together are splits, unless they are among many classes. One alone is a
    split only if it has labels of its own, so a `train/` of trains beside `bus/` is a class.
    """
    split_of_path = {path: SPLITS_BY_NAME.get(path.name.lower()) for path in directories}
    if "train" not in split_of_path.values() or len(set(split_of_path.values()) - {None}) < 2:
        split_by_word = {
            path: get_split_in_name(path.name) for path in directories
        }  # as in `test1`
        splits = list(filter(None, split_by_word.values()))
        is_unique = len(set(splits)) == len(splits) > 1 and "train" in splits
        if is_unique and len(directories) - len(splits) <= MAX_OTHER_DIRECTORIES:
            split_of_path = split_by_word
    others = [path for path, split in split_of_path.items() if not split]
    candidates = {path: split for path, split in split_of_path.items() if split}
    is_certain = len(others) <= MAX_OTHER_DIRECTORIES and (
        not others or "train" in candidates.values()
    )
    has_labeled_train = any(
        split == "train" and has_own_labels(path) for path, split in candidates.items()
    )
    if len(set(candidates.values())) < 2 or not (is_certain or has_labeled_train):
        candidates = {path: split for path, split in candidates.items() if has_own_labels(path)}
    splits = {}
    for path, split in candidates.items():
        if splits.setdefault(split, path) != path:
            raise ExemplaxError(f"{splits[split]} and {path} are both {split} data. Keep one.")
    if len(splits) == 1 and any(any(iter_image_files(path, Listing())) for path in others):
        (path,) = splits.values()
        raise ExemplaxError(
            f"{path} could be a split, or a class like the directories beside it. "
            "If it is a split, pass that directory itself. If it is a class, rename it."
        )
    return splits


def has_own_labels(directory: Path) -> bool:
    """Return whether `directory` has class directories, tables, or another source of labels."""
    if is_pack(directory) or is_flat_validation(directory):
        return True
    children = list_entries(directory)
    if has_subdirectories(directory) and len(children) > 1:
        return True
    if len(children) == 1 and is_directory(children[0]):
        return not is_wrapper_directory(Path(children[0])) or has_own_labels(Path(children[0]))
    return any(is_table_path(Path(entry)) for entry in children)


def is_wrapper_directory(directory: Path) -> bool:
    """Return whether `directory`, the only one in a split, is no class, as in `test/images`."""
    return directory.name.lower() in ("images", directory.parent.name.lower())


def is_table_path(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a table, and of nothing else."""
    suffix = get_suffix(path)
    is_table = suffix in TABLE_SUFFIXES and suffix not in (".txt", ".json")
    return is_table or path.name.lower().endswith(TAR_SUFFIXES)
