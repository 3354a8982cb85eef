"""A page as sections of blocks. The template escapes all text, and loads no external resource."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from jaxtyping import Float, UInt8

from ..common.files import open_atomic
from ..common.progress import escape_control_characters
from .charts import Chart

MIN_JPEG_SIDE = 64  # a smaller image is stored as PNG

type Block = str | Table | HeatMap | Gallery | HighlightedText | Chart  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    """A titled, collapsible part of a page. It is omitted if it has no `blocks`."""

    title: str
    blocks: Sequence[Block]
    is_collapsed: bool = False


@dataclass(frozen=True)
class Table:
    macro: ClassVar[str] = "table"  # in page.html

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_column_count: int = 1  # the number of leading columns that hold text; the rest are numeric
    caption: str = ""

    def is_text_column(self, index: int) -> bool:
        return index < self.text_column_count


@dataclass(frozen=True)
class HeatMap:
    """A matrix of `values` from 0 to 1, with any `cells` as text on top of it."""

    macro: ClassVar[str] = "heat_map"

    rows: Sequence[str]
    columns: Sequence[str]
    values: Float[np.ndarray, "rows columns"]
    cells: Sequence[Sequence[object]] | None = None
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    pixels: UInt8[np.ndarray, "height width 3"]
    caption: str = ""

    def encode_data_uri(self) -> str:
        from PIL import Image

        image_format = "png" if min(self.pixels.shape[:2]) < MIN_JPEG_SIDE else "jpeg"
        buffer = io.BytesIO()
        Image.fromarray(self.pixels).save(buffer, image_format, quality=88)
        return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


@dataclass(frozen=True)
class Gallery:
    macro: ClassVar[str] = "gallery"

    pictures: Sequence[Picture]
    width: int = 132  # the minimum for each picture, in CSS pixels


@dataclass(frozen=True)
class HighlightedText:
    """Running text whose `tokens` are shaded by `values` from -1 to 1."""

    macro: ClassVar[str] = "highlighted_text"

    tokens: Sequence[str]
    values: Sequence[float]


def write_page(path: Path, title: str, summary: str, sections: Sequence[Section]) -> None:
    """Write to `path` a page of `title`, a `summary` paragraph and the nonempty `sections`."""
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    nonempty_sections = [section for section in sections if section.blocks]
    html = template.render(title=title, summary=summary, sections=nonempty_sections)
    with open_atomic(path) as file:
        file.write(html.encode())
