"""Images in a table: embedded, or named by a column of paths."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.progress import log_info
from ...config.settings import ReadOptions
from ..examples import Example, Listing
from ..tables.columns import get_image_column, get_label_columns
from ..tables.image_paths import resolve_images
from ..tables.labels import create_labeled_origin, merge_label_rows, read_groups, read_targets
from ..tables.table import Column, Table
from .records import Record


def add_table_inputs(listing: Listing, table: Table, options: ReadOptions) -> None:
    """Add an example for each row of `table` to `listing`, with the row's cells."""
    table = listing.drop_blank_rows(table)
    column = get_image_column(table, options)
    log_info(f"Reading {replace(table.origin, input_columns=(column.name,))}.")
    rows = zip(
        _get_image_names(table, column),
        resolve_images(column, table),
        table.iter_rows(),
        strict=True,
    )
    listing.examples += [Example(name, image, cells=cells) for name, image, cells in rows]


def add_labeled_table(listing: Listing, table: Table, options: ReadOptions) -> None:
    """Add the rows of `table` that have an image and a label to `listing`; skip the others."""
    table = listing.drop_blank_rows(table)
    column = get_image_column(table, options)
    label_columns = get_label_columns(table, [column], options)
    listing.origins.append(create_labeled_origin(table, [column], label_columns))
    targets = read_targets(table, label_columns, options)
    listing.separator = listing.separator or targets.separator

    images = resolve_images(column, table)
    has_image = np.array([image is not None for image in images], bool)
    has_label = ~targets.values.get_mask(lambda target: target.is_missing)
    keys = np.array([_get_image_key(image) for image in images], np.int64)
    merged, is_merged = merge_label_rows(table, keys, has_image & has_label, targets, options)
    groups = read_groups(table, has_image & has_label, options)
    listing.add_omitted("rows with no label", table.get_row_names(has_image & ~has_label))
    listing.add_omitted("rows with no path", table.get_row_names(~has_image))
    names = _get_image_names(table, column)
    listing.examples += [
        Example(names[row], images[row], merged[row].label, groups[row], merged[row].tags)
        for row in np.flatnonzero(has_image & has_label & ~is_merged).tolist()
    ]


def _get_image_names(table: Table, column: Column) -> list[str]:
    """An embedded image with no file name is named after its row."""
    names = [cell.strip() for cell in column.iter_cells()]
    if column.images is None:
        return names
    return [name or row for name, row in zip(names, table.get_row_names(slice(None)), strict=True)]


def _get_image_key(image: object) -> int:
    """Return a number that is equal for the rows of one image."""
    if isinstance(image, Record):
        return hash(image.digest)
    return hash(image) if isinstance(image, Path | bytes) else id(image)
