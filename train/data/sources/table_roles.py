"""The input and label columns of a table that was found in a directory."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...common.errors import ExemplaxError
from .data_file import DataFile

if TYPE_CHECKING:
    from ..tables.table import Column, Table


@dataclass(frozen=True)
class TableRoles:
    """The columns of `file` by role. `labels` is empty if no label column was recognized."""

    file: DataFile
    inputs: list[Column]
    labels: list[Column]
    has_images: bool

    @property
    def is_labeled(self) -> bool:
        return bool(self.labels)

    def resolve_images(self) -> tuple[Table, list[Path | None]]:
        """Return the table with its paths resolved, and each row's file if it has one."""
        from ..tables.image_paths import resolve_images

        table = self.file.table
        (image_column,) = self.inputs
        images = resolve_images(image_column, table)
        columns = [
            replace(column, images=images) if column is image_column else column
            for column in table.columns
        ]
        paths = [image if isinstance(image, Path) else None for image in images]
        return replace(table, columns=columns), paths

    def has_directory_labels(self, directory_names: Collection[str]) -> bool:
        """Return whether the labels only repeat or renumber the images' `directory_names`."""
        labels = [cell.strip().casefold() for cell in self.labels[0].iter_cells()]
        if set(labels) <= {"", *directory_names}:
            return True
        parents = (path and path.parent.name for path in self.resolve_images()[1])
        pairs = {pair for pair in zip(labels, parents, strict=True) if all(pair)}
        return len(pairs) == len(dict(pairs)) == len({parent for _, parent in pairs}) > 1


def find_roles(file: DataFile) -> TableRoles | None:
    """Return the roles of the columns in `file`, or None if it has no images and no text."""
    from ..tables import columns
    from ..tables.table import MissingColumnError

    table = file.table
    options = file.options
    try:
        has_images = columns.has_image_inputs(table, options)
        if has_images:
            inputs = [columns.get_image_column(table, options)]
        elif options.task == "translation":
            return TableRoles(file, columns.get_pair_columns(table, options), [], False)
        else:
            inputs = columns.get_text_columns(table, options)
    except MissingColumnError:
        return None
    labels = []
    with suppress(ExemplaxError):  # the reader reports it, if this table is used
        labels = columns.get_label_columns(table, inputs, options)
    return TableRoles(file, inputs, labels, has_images)
