"""Listing the images in directories, tables, files, data sets and arrays."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeIs, runtime_checkable

import numpy as np
from PIL import Image

from ...common.errors import ExemplaxError, format_names
from ...common.files import require_existing_path
from ...config.settings import ReadOptions
from ..examples import Example, Listing
from ..label_checks import normalize_targets
from ..origin import Origin, get_display_path
from ..sources.data_file import DataFile
from ..sources.description import DataDescription, NoLabelsError, read_evaluation
from ..sources.items import Data, Item, get_table, is_frame, is_table, open_items
from ..sources.layout import list_tables
from ..suffixes import TABLE_SUFFIXES
from ..targets import DEFAULT_SEPARATOR, Target, convert_target
from .class_directories import add_class_directories, iter_image_files
from .flat_directories import add_flat_validation, is_flat_validation
from .idx import add_idx, is_idx, list_idx_images
from .packs import add_pack, is_pack
from .tfds import add_tfds, is_tfds, list_tfds_splits


@runtime_checkable
class _Array(Protocol):
    """An array of any library."""

    @property
    def ndim(self) -> int: ...


def list_splits(data: DataDescription) -> dict[str, Listing]:
    """List the labeled images of each split of `data`."""
    splits = data.read_listings(list_labeled_images)
    if data.options.group and not all(example.group for example in splits["train"].examples):
        raise ExemplaxError("--group-column needs all of the training data to be in tables.")
    return splits


def list_evaluation_images(data: Data, options: ReadOptions) -> Listing:
    """List the labeled images of `data`. If it has splits, use `test`, or else `valid`."""
    return read_evaluation(data, options, list_labeled_images)


def list_labeled_images(items: list[Item], options: ReadOptions) -> Listing:
    """List the labeled images in `items`. Raises `NoLabelsError` if there are none."""
    listing = Listing()
    idx_files = [Path(item) for item in items if _is_path(item) and is_idx(Path(item))]
    for index, item in enumerate(items):
        if isinstance(item, tuple | list) and len(item) == 2:
            target = convert_target(item[1], options.separator)
            if target.tags is not None:
                listing.separator = options.separator or DEFAULT_SEPARATOR
            listing.examples.append(_replace_target(_create_example(item[0], index), target))
        elif is_table(item) or (isinstance(item, DataFile) and item.has_table_suffix):
            from .table import add_labeled_table

            add_labeled_table(listing, get_table(item), options)
        elif not _is_path(item):
            raise ExemplaxError(
                "Labeled data in memory must be a table, or a list of (image, label) pairs."
            )
        elif is_tfds(item):
            add_tfds(listing, str(item), options)
        elif (path := require_existing_path(item)).is_dir():
            _get_directory_reader(path)(listing, path)
        elif is_idx(path):
            add_idx(listing, path, idx_files)
        else:
            raise ExemplaxError(
                f"{path} is not a directory of class directories, an archive, an IDX file or a "
                f"table ({', '.join(TABLE_SUFFIXES)})."
            )
    if any(isinstance(item, tuple | list) for item in items):
        listing.origins.append(Origin("memory"))
    _normalize_labels(listing)
    _shorten_names(listing, items)
    if not listing.examples:
        problem = (
            f"No labeled images in {format_names(listing.origins) or 'the data'}. "
            "Use one directory per class, or give a table of paths and labels."
        )
        raise NoLabelsError("\n".join([problem, *listing.format_omissions()]))
    return listing


def list_input_images(inputs: Any, options: ReadOptions) -> Listing:
    """List the images to predict on, in order. `inputs` is one image or source, or several."""
    if _is_single_input(inputs):
        inputs = [inputs]
    if not is_frame(inputs):
        inputs = [Path(item) if isinstance(item, str) else item for item in inputs]
    listing = Listing()
    items = list(open_items(inputs, options))
    for index, item in enumerate(items):
        if is_table(item) or (isinstance(item, DataFile) and item.has_table_suffix):
            _add_tables(listing, [item], options)
        elif is_tfds(item):
            splits = list_tfds_splits(str(item))
            name = splits.get("test") or splits.get("valid") or str(item)
            add_tfds(listing, name, options, is_labeled=False)
        elif isinstance(item, Path) and item.is_dir():
            if is_pack(item):
                add_pack(listing, item)
            elif tables := list_tables(item, options):
                _add_tables(listing, tables, options)
            else:
                listing.examples += [
                    Example(str(file), file) for file in iter_image_files(item, listing)
                ]
        elif _is_path(item) and is_idx(path := require_existing_path(item)):
            listing.examples += list_idx_images(path)
        else:
            listing.examples.append(_create_example(item, index))
    _shorten_names(listing, items)
    if items and not listing.examples:
        raise ExemplaxError(
            "\n".join([f"No images in {format_names(items)}.", *listing.format_omissions()])
        )
    return listing


def _is_single_input(inputs: object) -> bool:
    if isinstance(inputs, _Array) and inputs.ndim in (2, 3):
        return not is_frame(inputs)
    return _is_path(inputs) or isinstance(inputs, Image.Image)


def _add_tables(listing: Listing, items: Sequence[Item], options: ReadOptions) -> None:
    from .table import add_table_inputs

    for item in items:
        add_table_inputs(listing, get_table(item), options)


def _get_directory_reader(directory: Path) -> Callable[[Listing, Path], None]:
    if is_pack(directory):
        return add_pack
    return add_flat_validation if is_flat_validation(directory) else add_class_directories


def _normalize_labels(listing: Listing) -> None:
    """Apply `normalize_targets`, and skip the examples that have no label."""
    targets = listing.targets
    normalized = normalize_targets(targets, listing.separator)
    if normalized is targets and not any(target.is_missing for target in targets.values):
        return
    pairs = list(zip(listing.examples, normalized.to_list(), strict=True))
    unlabeled_names = [example.name for example, target in pairs if target.is_missing]
    listing.add_omitted("no label", unlabeled_names)
    listing.examples = [
        _replace_target(example, target) for example, target in pairs if not target.is_missing
    ]


def _replace_target(example: Example, target: Target) -> Example:
    return replace(example, label=target.label, tags=target.tags)


def _shorten_names(listing: Listing, items: list[Item]) -> None:
    """Name each file of an archive after the archive, and not after its copy in the cache."""
    paths = [os.fspath(item) for item in items if isinstance(item, os.PathLike)]
    if any(get_display_path(path) != path for path in paths):
        listing.examples = [
            replace(example, name=get_display_path(example.name)) for example in listing.examples
        ]


def _is_path(item: object) -> TypeIs[str | os.PathLike[str]]:
    return isinstance(item, str | os.PathLike)


def _create_example(image: object, index: int) -> Example:
    if _is_path(image):
        return Example(os.fspath(image), Path(image).expanduser())
    return Example(f"image {index}", image if isinstance(image, Image.Image) else np.asarray(image))
