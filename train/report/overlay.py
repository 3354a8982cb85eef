"""A page that compares runs, with their learning curves overlaid."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .charts import Chart
from .comparison import Row
from .page import Block, Section, Table, write_page
from .run import SPLIT_TITLES, extract_series, read_log

MAX_OVERLAID_RUNS = 8  # the number of colors in page.html


def write_overlay(path: Path, groups: Sequence[tuple[Sequence[Row], Table]]) -> None:
    """Write to `path` the table and the curves of each of `groups`, whose rows are comparable."""
    sections = []
    for group_number, (rows, table) in enumerate(groups, 1):
        suffix = f" of group {group_number}" if len(groups) > 1 else ""
        captioned_table = replace(table, caption=f"{SPLIT_TITLES[rows[0].split]} data")
        sections.append(Section(f"Metrics{suffix}", [captioned_table]))
        sections.append(Section(f"Learning curves{suffix}", _create_curve_blocks(rows)))
    write_page(path, "Run comparison", "", sections)


def _create_curve_blocks(rows: Sequence[Row]) -> list[Block]:
    logs = {str(row.runs[0]): read_log(row.runs[0]) for row in rows[:MAX_OVERLAID_RUNS]}
    metric = rows[0].metric
    keys_by_title = {
        "Training loss": "loss",
        "Validation loss": "valid/loss",
        f"Validation {metric}": f"valid/{metric}",
    }
    charts = []
    for title, key in keys_by_title.items():
        curves = [curve for name, log in logs.items() for curve in extract_series(name, log, key)]
        if curves:
            charts.append(Chart(title, "step", curves))
    if not charts:
        return []
    return [f"The first seed of each of the best {len(logs)} rows.", *charts]
