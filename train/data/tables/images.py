"""Images that are embedded in a table. Their bytes go to a temporary file, and not into memory."""

import io
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from ...common.files import compute_digest
from ..images.decode import FORMATS, Source
from ..images.records import Record
from ..images.spool import ArrayFile, Spool
from .table import Column
from .values import create_array, format_value


class ByteRange(NamedTuple):
    """A function from an offset in `file` to the `length` bytes that start there."""

    file: ArrayFile
    length: int

    def __call__(self, offset: int) -> bytes:
        return self.file.read_into(np.empty(self.length, np.uint8), offset).tobytes()


def is_image_value(value: object) -> bool:
    """Return whether `value` is an image, its encoded bytes, or Hugging Face's record of one."""
    if isinstance(value, Mapping):
        if value.keys() != {"bytes", "path"}:
            return False
        return value["bytes"] is None or is_image_value(value["bytes"])
    if isinstance(value, bytes):
        try:
            Image.open(io.BytesIO(value), formats=FORMATS).close()
        except Exception:  # decoders raise nearly anything on other data
            return False
        return True
    is_pixels = isinstance(value, np.ndarray) and value.ndim in (2, 3) and value.dtype != object
    return is_pixels or isinstance(value, Image.Image)


class ImageColumnBuilder:
    """Collects the images of one column."""

    def __init__(self) -> None:
        self._spool: Spool | None = None
        self._images: list[Source | str] = []
        self._names: list[str | None] = []

    def add_images(self, values: Iterable[object]) -> None:
        """Append `values`: images, encoded bytes, paths, or Hugging Face's records of those."""
        for value in values:
            name = None
            if isinstance(value, Mapping):
                name = value.get("path")
                value = value.get("bytes") or name
            if isinstance(value, bytes):
                value = self.store_bytes(value)
            elif not isinstance(value, Image.Image | np.ndarray | Record):
                value = name = format_value(value) or None
            self._images.append(value)
            self._names.append(name)

    def build_column(self, name: str, number: int) -> Column:
        """Return the images so far as the column with this `name` and `number`."""
        return Column(
            name, number, create_array(self._names).cast(pa.string()), images=self._images
        )

    def store_bytes(self, content: bytes) -> Record | bytes:
        """Return a source for `content`. It stays in memory if workers could not read the file."""
        self._spool = self._spool or Spool()
        if not self._spool.is_shareable:
            return content
        offset = self._spool.append(np.frombuffer(content, np.uint8))
        return Record(ByteRange(self._spool, len(content)), offset, compute_digest(content))
