"""Tables in memory, from pandas, Polars, Arrow and `datasets`, none of which is imported here."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ...common.errors import ExemplaxError
from ..origin import Origin
from .arrow import convert_arrow
from .records import convert_columns
from .table import Table

FRAME_ORIGIN = Origin("data frame")


def convert_frame(frame: Any) -> Table:
    """Return `frame`, a data frame or a dictionary of columns, as a table.

    Its library is recognized by duck typing, so that none has to be installed.
    """
    if isinstance(frame, Mapping):
        return convert_columns(FRAME_ORIGIN, frame)
    if hasattr(frame, "with_format") and hasattr(frame, "__len__"):  # a `datasets.Dataset`
        metadata = frame.features.arrow_schema.metadata
        arrow = frame.with_format("arrow")[:].replace_schema_metadata(metadata)
    elif hasattr(frame, "__arrow_c_stream__"):
        try:
            arrow = pa.table(frame)
        except pa.ArrowException, TypeError, ValueError, OverflowError:  # images, or mixed types
            return convert_columns(FRAME_ORIGIN, {name: frame[name] for name in frame.columns})
    else:
        raise ExemplaxError(
            f"Cannot read a {type(frame).__name__} as a table. If it is lazy, collect it first."
        )
    return convert_arrow(FRAME_ORIGIN, arrow.to_batches(), arrow.schema)
