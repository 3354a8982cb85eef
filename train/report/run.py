"""A run's `report.html`: its metrics, learning curves, data, methods and settings."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..config.parsing import parse_settings, read_recipe
from ..config.settings import HEADLINE_METRICS
from ..metrics import Metrics
from ..metrics.formatting import format_summary_lines
from .charts import Chart, Series
from .methods import LogRows, RunRecord, format_methods
from .page import Block, Section, Table, write_page

REPORT_FILE_NAME = "report.html"
SPLIT_TITLES = {"train": "Training", "valid": "Validation", "test": "Test"}


def write_report(
    run_directory: Path,
    metrics: Mapping[str, Metrics],
    record: RunRecord,
    task_sections: Sequence[Section],
    data_messages: Sequence[str],
) -> None:
    """Write `report.html`.

    Args:
        run_directory: Where to write it. Its `config.toml` and `log.jsonl` are read.
        metrics: The metrics of each split.
        record: The content of `run.json`, and any `notes` for the methods paragraph.
        task_sections: The task's own sections, such as a confusion matrix.
        data_messages: What `log_info` logged during the run.
    """
    recipe = read_recipe(run_directory / "config.toml")
    log = read_log(run_directory)
    metrics_by_title = {SPLIT_TITLES[split]: values for split, values in metrics.items() if values}
    sections = [
        Section("Learning curves", _create_learning_curves(log)),
        *task_sections,
        Section("Metrics", _create_metrics_blocks(metrics_by_title)),
        Section("Data", data_messages),
        Section("Methods", [format_methods(parse_settings(recipe), record, log)]),
        Section("Settings", [_create_settings_table(recipe)], is_collapsed=True),
    ]
    summary_lines = [
        line
        for title, values in metrics_by_title.items()
        if "coverage" not in values  # word vectors have no headline metric
        for line in format_summary_lines(title, values)
    ]
    title = run_directory.resolve().name
    write_page(run_directory / REPORT_FILE_NAME, title, "\n".join(summary_lines), sections)


def read_log(run_directory: Path) -> list[dict[str, Any]]:
    """Return the rows of `log.jsonl` in `run_directory`, without any corrupt ones."""
    log_path = run_directory / "log.jsonl"
    if not log_path.exists():
        return []
    rows = []
    for line in log_path.read_bytes().splitlines():
        with suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict) and "step" in row]


def extract_series(name: str, log: LogRows, key: str) -> list[Series]:
    """Return the series `name` of the values of `key` in `log`, or no series if there are none.

    Step 0 is excluded: only a fit that takes no gradient steps logs it.
    """
    rows = [row for row in log if key in row and row["step"]]
    if not rows:
        return []
    return [Series(name, [row["step"] for row in rows], [row[key] for row in rows])]


def _create_learning_curves(log: LogRows) -> list[Chart]:
    charts = []
    losses = [
        *extract_series("training", log, "loss"),
        *extract_series("validation", log, "valid/loss"),
    ]
    if losses:
        split_names = " and ".join(series.name for series in losses)
        charts.append(Chart(f"{split_names.capitalize()} loss", "step", losses))
    for name in HEADLINE_METRICS:
        if scores := extract_series(name, log, f"valid/{name}"):
            charts.append(Chart(f"Validation {name.replace('_', ' ')}", "step", scores))
            break
    if learning_rates := extract_series("", log, "learning_rate"):
        charts.append(Chart("Learning rate in training", "step", learning_rates))
    return charts


def _create_metrics_blocks(metrics_by_title: Mapping[str, Metrics]) -> list[Block]:
    """Return a table of the overall metrics, then the signatures, which are too long for a cell."""
    splits = metrics_by_title.values()
    names = dict.fromkeys(name for metrics in splits for name in metrics)
    rows = [
        [name, *(_format_value(metrics.get(name)) for metrics in splits)]
        for name in names
        if "/" not in name and not name.endswith("signature")
    ]
    signatures = [
        f"{title} {name}: {value}"
        for title, metrics in metrics_by_title.items()
        for name, value in metrics.items()
        if name.endswith("signature")
    ]
    tables = [Table(["", *metrics_by_title], rows)] if rows else []
    return [*tables, *signatures]


def _format_value(value: float | str | None) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, int):
        return f"{value:,}"
    return value or ""


def _create_settings_table(recipe: Mapping[str, object]) -> Table:
    values: dict[str, object] = {}
    for key, value in recipe.items():
        if isinstance(value, dict):
            values |= {f"{key}.{member}": member_value for member, member_value in value.items()}
        else:
            values[key] = value
    rows = [(key, json.dumps(value, ensure_ascii=False)) for key, value in values.items()]
    header = ["Setting", "Value"]
    return Table(header, rows, len(header))
