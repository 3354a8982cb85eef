"""A ranking of finished runs, in which runs that differ only in their seed form one row."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from statistics import mean, stdev
from typing import Literal

from ...models.registry import get_model_spec
from ..common.errors import ExemplaxError, create_unknown_name_error, format_names
from ..common.files import compute_file_digest, require_existing_path, to_paths
from ..common.progress import log_info
from ..config.parsing import flatten_settings
from ..config.settings import HEADLINE_METRICS, OPERATIONAL_KEYS, Settings
from ..storage.run_directory import RunDirectory
from .methods import RunRecord

HIGHER_IS_BETTER_PATTERN = (
    "accuracy|f1|precision|recall|top5|bleu|chrf|spearman|pearson|coverage|auc"
    "|score|iou|dice|psnr|ssim|r2|reward"
)
LOWER_IS_BETTER_PATTERN = "loss|perplexity|error"
VOCABULARY_FILE_NAMES = ("words.json", "tokenizer.json", "words.parquet")
_SPLIT_SETTING_KEYS = ("valid_fraction", "split_from", "group_similar")

type RunPath = str | PathLike[str]


@dataclass(frozen=True)
class Row:
    """The runs of one configuration, which differ only in their seed.

    Attributes:
        runs: Their directories.
        settings: The settings that differ between rows, and the data if that does.
        metric: The name of the metric that ranks the rows.
        mean: Its mean over `runs`.
        deviation: Its sample standard deviation, or None for one run.
        seconds: The mean duration of `runs`.
        parameters: The model's parameter count.
        group: Rows are comparable, and ranked, only within a group.
        split: The split on which `metric` was measured.
    """

    runs: list[Path]
    settings: dict[str, object]
    metric: str
    mean: float
    deviation: float | None
    seconds: float | None
    parameters: int | None
    group: int = 1
    split: str = "valid"


@dataclass(frozen=True)
class _FinishedRun:
    path: Path
    requested: Mapping[str, object]  # the settings and fingerprints, without the seed
    resolved: Mapping[str, object]  # the same with every default filled in
    metrics: dict[str, float]  # on the compared split
    record: RunRecord


def compare(
    runs: RunPath | Iterable[RunPath],
    *,
    metric: str | None = None,
    split: Literal["train", "valid", "test"] | None = None,
) -> list[Row]:
    """Return a row for each set of runs that differ only in their seed.

    Rows that were scored on different data, or by a metric that depends on their different
    vocabularies, get different values of `Row.group`. Within each group the best is first.

    Args:
        runs: Run directories, or directories of them.
        metric: A name in `metrics.json`. By default, the usual one of each group's task.
        split: By default `valid`, or `train` if no run was validated.
    """
    directories = _list_finished_directories(to_paths(runs))
    if not split:
        has_validation = any(directory.read_metrics().get("valid") for directory in directories)
        split = "valid" if has_validation else "train"
    scored_runs = _read_scored_runs(directories, split)
    seed_sets = _group_by(scored_runs, lambda run: json.dumps(run.requested, sort_keys=True))
    keys = _list_differing_keys(scored_runs)

    rankings: list[list[Row]] = []
    for same_data in _group_by(seed_sets, lambda seeds: _identify_data(seeds[0], split)):
        metric_name = _choose_metric([run for seeds in same_data for run in seeds], metric)
        is_higher_better = bool(re.search(HIGHER_IS_BETTER_PATTERN, metric_name))
        if not is_higher_better and not re.search(LOWER_IS_BETTER_PATTERN, metric_name):
            log_info(f"The lowest {metric_name} is listed first.")
        for comparable in _group_by(same_data, partial(_identify_vocabulary, metric_name)):
            group = len(rankings) + 1
            rows = [_create_row(seeds, keys, metric_name, group, split) for seeds in comparable]
            rankings.append(sorted(rows, key=lambda row: row.mean, reverse=is_higher_better))
    if len(rankings) > 1:
        log_info(
            f"These runs differ in their task, {split} data or vocabulary, so their scores are not "
            f"comparable. They are ranked in {len(rankings):,} separate groups."
        )
    return [row for rows in rankings for row in rows]


def _list_finished_directories(paths: Sequence[Path]) -> list[RunDirectory]:
    unique_paths = {run.resolve(): run for path in paths for run in _list_run_paths(path)}
    directories = [RunDirectory(path) for path in unique_paths.values()]
    if unfinished := [directory.path for directory in directories if not directory.is_finished]:
        log_info(f"Skipped {len(unfinished):,} (unfinished): {format_names(unfinished)}")
    finished = [directory for directory in directories if directory.is_finished]
    if not finished:
        raise ExemplaxError("There is no finished run to compare.")
    return finished


def _list_run_paths(path: Path) -> list[Path]:
    """Return `path` if it is a run directory, and otherwise the run directories in it."""
    path = require_existing_path(path)
    if (path / "run.json").exists():
        return [path]
    run_paths = [record_path.parent for record_path in sorted(path.glob("*/run.json"))]
    if path.is_dir() and not run_paths:
        log_info(f"Skipped {path}, which holds no run.")
    return run_paths


def _read_scored_runs(directories: Sequence[RunDirectory], split: str) -> list[_FinishedRun]:
    runs = [_read_run(directory, split) for directory in directories]
    unscored = [run.path for run in runs if not run.metrics]
    if len(unscored) == len(runs):
        raise ExemplaxError(f"No run has a score on {split}. Choose another --split.")
    if unscored:
        log_info(f"Skipped {len(unscored):,} (no score on {split}): {format_names(unscored)}")
    return [run for run in runs if run.metrics]


def _read_run(directory: RunDirectory, split: str) -> _FinishedRun:
    record = directory.read_record()
    values = flatten_settings(Settings()) | record["requested"] | record["inputs"]
    ignored_keys = ("seed", *OPERATIONAL_KEYS)
    requested = {key: value for key, value in values.items() if key not in ignored_keys}
    resolved = requested | flatten_settings(directory.read_settings(Settings()))
    metrics = directory.read_metrics().get(split, {})
    return _FinishedRun(directory.path, requested, resolved, metrics, record)


def _group_by[T](items: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return list(groups.values())


def _choose_metric(runs: Sequence[_FinishedRun], metric: str | None) -> str:
    shared_names = [
        name
        for name in runs[0].metrics
        if all(isinstance(run.metrics.get(name), int | float) for run in runs)
    ]
    if not metric:
        metric = next((name for name in (*HEADLINE_METRICS, "loss") if name in shared_names), None)
        if metric == "accuracy" and "macro_f1" in shared_names and any(map(_is_imbalanced, runs)):
            metric = "macro_f1"  # a model can raise its accuracy by ignoring a class
    if metric is None or metric not in shared_names:
        overall_names = [name for name in shared_names if "/" not in name]
        raise create_unknown_name_error("metric", str(metric), overall_names)
    return metric


def _is_imbalanced(run: _FinishedRun) -> bool:
    from ..metrics.selection import has_dominant_class

    return bool(run.resolved.get("balance_classes")) or has_dominant_class(run.metrics)


def _identify_data(run: _FinishedRun, split: str) -> Hashable:
    """Return a key that is equal for runs of one task that were scored on the same data."""
    fingerprints = run.record["inputs"]
    task = run.resolved.get("task")
    if f"{split} data" in fingerprints:
        return task, fingerprints[f"{split} data"]
    split_settings = tuple(run.resolved.get(key) for key in _SPLIT_SETTING_KEYS)
    return task, fingerprints.get("train data"), split_settings


def _identify_vocabulary(metric: str, seeds: Sequence[_FinishedRun]) -> Hashable:
    """Return a key that is equal for runs whose vocabularies give `metric` the same meaning."""
    run = seeds[0]
    if "coverage" in run.metrics:  # word vectors are scored on the questions that they cover
        if metric.startswith("coverage"):
            return None
        _, separator, file_name = metric.partition("/")
        return run.metrics.get(f"coverage{separator}{file_name}", run.metrics["coverage"])
    if not _depends_on_vocabulary(metric, run):
        return None
    model_directory = RunDirectory(run.path).best_path
    for name in VOCABULARY_FILE_NAMES:
        if (model_directory / name).is_file():
            return compute_file_digest(model_directory / name)
    return run.path  # without its model, a run's vocabulary is unknown


def _depends_on_vocabulary(metric: str, run: _FinishedRun) -> bool:
    task = run.resolved.get("task")
    return (
        task in ("lm", "masked-lm")
        or (task == "translation" and metric in ("loss", "perplexity"))
        or "word-vectors" in get_model_spec(str(run.resolved.get("model"))).tasks
    )


def _list_differing_keys(runs: Sequence[_FinishedRun]) -> list[str]:
    def has_distinct_values(key: str, mappings: Iterable[Mapping[str, object]]) -> bool:
        return len({str(mapping.get(key)) for mapping in mappings}) > 1

    keys = [
        key
        for key in dict.fromkeys(key for run in runs for key in run.requested)
        if has_distinct_values(key, (run.requested for run in runs))
        # One run may have requested the value that another resolved by default.
        and has_distinct_values(key, (run.resolved for run in runs))
    ]
    if "model" in keys or "source" in keys:  # these imply different initial weights
        return [key for key in keys if key != "starting point"]
    return keys


def _create_row(
    runs: Sequence[_FinishedRun], keys: Sequence[str], metric: str, group: int, split: str
) -> Row:
    scores = [run.metrics[metric] for run in runs]
    durations = [run.record["seconds"] for run in runs if "seconds" in run.record]
    return Row(
        runs=[run.path for run in runs],
        settings={key: runs[0].resolved.get(key) for key in keys},
        metric=metric,
        mean=mean(scores),
        deviation=stdev(scores) if len(scores) > 1 else None,
        seconds=mean(durations) if durations else None,
        parameters=runs[0].record.get("parameters"),
        group=group,
        split=split,
    )
