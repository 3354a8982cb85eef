"""A table cell that keeps its value and type, for outputs that copy it."""

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import pyarrow


class TypedCell(str):
    """A cell's text, with the `value` (None for null) and the Arrow `data_type` that it had."""

    value: object
    data_type: pyarrow.DataType

    @classmethod
    def create(cls, text: str, value: object, data_type: pyarrow.DataType) -> Self:
        """Return a cell that equals `text` and carries `value` and `data_type`."""
        cell = cls(text)
        cell.value = value
        cell.data_type = data_type
        return cell
