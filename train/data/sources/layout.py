"""The layout of a directory: its splits, and whether its labels are in tables or in names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...common.errors import ExemplaxError, format_names
from ...common.files import get_suffix
from ...config.settings import ReadOptions
from ..archives import is_archive
from ..images.class_directories import get_split_in_name, is_image
from ..images.flat_directories import is_flat_validation
from ..images.idx import find_idx_splits, is_idx
from ..images.packs import is_pack
from ..walking import is_directory, list_entries
from .data_file import DataFile
from .items import Item
from .split_directories import (
    find_split_directories,
    has_own_labels,
    is_table_path,
    is_wrapper_directory,
)
from .table_roles import TableRoles, find_roles

UNSPLIT = ""  # the key of data that has no split in its name
MAX_JSON_TABLES = 20  # more `.json` files are annotations or documents

_METADATA_FILE = re.compile(
    r"(?i)(read_?me|licen[cs]e|citation|sample_?submission|dataset_(infos?|dict)|state)(\..*)?"
    r"|_info\.json|.*\.(ya?ml|py|ipynb)"
)
_IMAGE_SHARD = re.compile(r"(?i)(.*[_ -])?images([_ -]part)?[_ -]?\d+")  # as in `images_001`
_LABEL_TABLE_NAMES = ("metadata", "_classes")  # Hugging Face's imagefolder, and Roboflow's


@dataclass(frozen=True)
class Layout:
    """The items of each split, by its name or `UNSPLIT`."""

    splits: dict[str, list[Item]]
    unused: list[str] = field(default_factory=list)  # files and directories that are in no split


def find_layout(directory: Path, options: ReadOptions) -> Layout:
    """Return the splits of `directory`, whose tables are read with `options`.

    Without tables or split names, the directory itself is the only item.
    """
    unsplit_layout = Layout({UNSPLIT: [directory]})
    if is_pack(directory) or is_flat_validation(directory):
        return unsplit_layout
    children = list_entries(directory)
    directories = [directory / entry.name for entry in children if is_directory(entry)]
    files = [directory / entry.name for entry in children if not is_directory(entry)]
    if splits := find_idx_splits(directory):
        unused = [str(path) for path in (*directories, *files) if not is_idx(path)]
        return Layout({name: [path] for name, path in splits.items()}, unused)
    data_files = [path for path in files if not _METADATA_FILE.fullmatch(path.name)]
    if not data_files and len(directories) == 1 and not get_split_in_name(directories[0].name):
        # A Hugging Face repository has its tables in `data/`, or under its configuration's name.
        (child,) = directories
        if child.name == "data" or list_tables(child, options):
            return find_layout(child, options)

    split_directories = find_split_directories(directories)
    others = [path for path in directories if path not in split_directories.values()]
    if "train" not in split_directories or not has_own_labels(split_directories["train"]):
        tables = _open_tables(data_files, options, is_required=len(others) < 2)
        if tables := _select_tables(directory, tables, data_files, others):
            groups = _group_tables(directory, tables)
            splits = _assign_tables(groups, split_directories)
            tables = [roles for group in groups.values() for roles in group]
            used = {os.fspath(roles.file) for roles in tables}
            paths = filter(is_table_path, files) if tables[0].has_images else (*directories, *files)
            return Layout(splits, [str(path) for path in paths if str(path) not in used])
    if split_directories:
        layouts = {
            name: _find_split_layout(path, options) for name, path in split_directories.items()
        }
        unused = [*map(str, others), *map(str, files)]
        unused += (path for layout in layouts.values() for path in layout.unused)
        return Layout({name: layout.splits[UNSPLIT] for name, layout in layouts.items()}, unused)
    directory_splits = {get_split_in_name(path.name) for path in directories}
    if {"train"} < directory_splits and None not in directory_splits:
        raise ExemplaxError(
            f"{directory} has several directories for one split: "
            f"{format_names(path.name for path in directories)}. "
            "Pass them as DATA, --valid and --test."
        )
    names = [get_split_in_name(path.name) for path in data_files]  # as in train.conll and dev.conll
    is_split = len(set(names)) == len(names) > 1 and "train" in names and None not in names
    if is_split and not directories and not any(map(is_image, data_files)):
        pairs = zip(names, data_files, strict=True)
        return Layout({str(name): [DataFile(path, options)] for name, path in pairs})
    return unsplit_layout


def list_tables(directory: Path, options: ReadOptions) -> list[DataFile]:
    """Return the tables in `directory`, to read with `options`, if it holds nothing else."""
    paths = [
        Path(entry) for entry in list_entries(directory) if not _METADATA_FILE.fullmatch(entry.name)
    ]
    if len(paths) == 1 and paths[0].is_dir():
        return list_tables(paths[0], options)
    return [DataFile(path, options) for path in paths] if all(map(is_table_path, paths)) else []


def _find_split_layout(directory: Path, options: ReadOptions) -> Layout:
    """Return the items in the directory of one split, whatever their own names."""
    children = list_entries(directory)
    if len(children) == 1 and is_directory(children[0]) and is_wrapper_directory(Path(children[0])):
        return _find_split_layout(Path(children[0]), options)
    if sum(map(is_directory, children)) > 1 and not any(
        is_table_path(Path(entry)) for entry in children
    ):
        return Layout({UNSPLIT: [directory]})  # class directories, which may have any names
    layout = find_layout(directory, options)
    items = [item for split_items in layout.splits.values() for item in split_items]
    return replace(layout, splits={UNSPLIT: items})


def _open_tables(
    paths: Sequence[Path], options: ReadOptions, is_required: bool
) -> list[TableRoles]:
    """Return the tables that have inputs. Errors are raised only if they are `is_required`."""
    json_paths = [path for path in paths if get_suffix(path) == ".json"]
    tables = []
    for path in paths:
        is_json = len(json_paths) <= MAX_JSON_TABLES and path in json_paths
        if not (is_json or is_table_path(path)):
            continue
        if is_archive(path):
            from ..tables.webdataset import is_webdataset

            if not is_webdataset(path):
                continue
        try:
            if roles := find_roles(DataFile(path, options)):
                tables.append(roles)
        except ExemplaxError:
            if is_required and not is_json:
                raise
    return tables


def _select_tables(
    directory: Path, tables: list[TableRoles], files: Sequence[Path], directories: Sequence[Path]
) -> list[TableRoles]:
    """Return the `tables` that are the data; or none, if `directories` or other `files` are."""
    if image_tables := [roles for roles in tables if roles.has_images]:
        if len(directories) < 2 or all(_IMAGE_SHARD.fullmatch(path.name) for path in directories):
            return image_tables
        names = {path.name.casefold() for path in directories}
        labeled = [
            roles
            for roles in image_tables
            if roles.is_labeled and not roles.has_directory_labels(names)
        ]
        is_standard = [
            roles.file.path.stem.lower() in _LABEL_TABLE_NAMES
            or get_split_in_name(roles.file.path.name)
            for roles in labeled
        ]
        if labeled and not any(is_standard):
            raise ExemplaxError(
                f"The labels of {directory} could be its subdirectories or those in "
                f"{labeled[0].file}. To use the table, pass it as DATA. Otherwise move it."
            )
        return labeled
    has_split_names = any(get_split_in_name(roles.file.path.name) == "train" for roles in tables)
    has_only_tables = len(tables) == len(files) and not directories
    has_one_header = len({tuple(roles.file.table.header) for roles in tables}) == 1
    if (has_split_names and len(directories) < 2) or (has_only_tables and has_one_header):
        return tables
    return []


def _group_tables(directory: Path, tables: list[TableRoles]) -> dict[str, list[TableRoles]]:
    """Return the `tables` that are used, by the split in their file names."""
    groups = defaultdict(list)
    for roles in tables:
        groups[get_split_in_name(roles.file.path.name) or UNSPLIT].append(roles)
    if "train" in groups:
        groups.pop(UNSPLIT, None)
    groups = {
        name: [roles for roles in group if roles.is_labeled] or group
        for name, group in groups.items()
    }
    for name, group in groups.items():
        schemas = {(get_suffix(roles.file.path), *roles.file.table.header) for roles in group}
        are_shards = all(re.search(r"\d", roles.file.path.name) for roles in group)
        if len(schemas) > 1 or (len(group) > 1 and name and not are_shards):
            names = format_names(roles.file.path.name for roles in group)
            raise ExemplaxError(
                f"{directory} has several tables that could be the {name or 'train'} data: "
                f"{names}. Pass the intended ones as DATA."
            )
    return groups


def _assign_tables(
    groups: dict[str, list[TableRoles]], split_directories: dict[str, Path]
) -> dict[str, list[Item]]:
    """Return each split's items. Unsplit image tables are divided by `split_directories`."""
    splits: dict[str, list[Item]] = {
        name: [roles.file for roles in group] for name, group in groups.items()
    }
    if UNSPLIT in groups and split_directories and groups[UNSPLIT][0].has_images:
        del splits[UNSPLIT]
        for roles in groups[UNSPLIT]:
            for name, table in _split_rows(roles, split_directories).items():
                splits.setdefault(name, []).append(table)
    elif UNSPLIT in groups and len(groups) > 1:
        splits["train"] = splits.pop(UNSPLIT)
    return splits


def _split_rows(roles: TableRoles, split_directories: dict[str, Path]) -> dict[str, Item]:
    """Divide one table among the split directories that its images are in."""
    table, paths = roles.resolve_images()
    split_of = {path.name: name for name, path in split_directories.items()}
    parents = (Path(os.path.relpath(path or ".", table.directory)).parts[:1] for path in paths)
    row_splits = np.array([split_of.get("".join(parent), "train") for parent in parents])
    return {name: table.select_rows(row_splits == name) for name in set(row_splits.tolist())}
