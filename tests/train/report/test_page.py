"""Rendering each kind of block."""

from typing import get_args

import numpy as np
from bs4 import BeautifulSoup

from exemplax.train.report.charts import Chart, Series
from exemplax.train.report.page import (
    Block,
    Gallery,
    HeatMap,
    HighlightedText,
    Picture,
    Section,
    Table,
    write_page,
)

MARKUP = "<script>alert(1)</script>"
BLOCKS_BY_SELECTOR = {
    "p": MARKUP,
    "td.text": Table(["Text", "Count"], [[MARKUP, 1]]),
    ".heat-map th[scope=row]": HeatMap([MARKUP], ["column"], np.ones((1, 1))),
    ".gallery figcaption": Gallery([Picture(np.zeros((8, 8, 3), np.uint8), MARKUP)]),
    ".highlighted .negative": HighlightedText([MARKUP], [-1.0]),
    "svg .label": Chart("title", "x", [Series("name", [0], [1], labels=[MARKUP])]),
}


def test_every_block_type_renders_with_escaped_text(tmp_path):
    assert set(map(type, BLOCKS_BY_SELECTOR.values())) == set(get_args(Block.__value__))
    sections = [Section(selector, [block]) for selector, block in BLOCKS_BY_SELECTOR.items()]
    write_page(tmp_path / "page.html", "Title", "", [*sections, Section("Empty", [])])
    page = BeautifulSoup((tmp_path / "page.html").read_text("utf-8"), "html.parser")
    assert not page.select("script")
    for selector, section in zip(BLOCKS_BY_SELECTOR, page.select("details"), strict=True):
        assert section.select_one(selector).text == MARKUP
