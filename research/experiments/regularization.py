"""An MLP with 230,000 weights memorizes 100 digits. L1, L2, dropout and augmentation should each
narrow the gap between its training and test loss, and lower the test loss. Their strengths are
typical values, and were not tuned.
"""

from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

import numpy as np

from ...train import Run, fit
from ...train.report.charts import Chart, Series
from ...train.report.run import extract_series, read_log
from .base import Claim, ExperimentConfig, ExperimentResult, Overrides
from .digits import load_digits

BASE_SETTINGS: Overrides = {
    "model": "mlp",
    "weight_decay": 0,
    "batch_size": 25,
    "valid_fraction": 0,
    "augment.translation": 0,
}
REGULARIZERS: dict[str, Overrides] = {
    "none": {},
    "L1": {"l1": 1e-4},
    "L2": {"l2": 1e-2},
    "Dropout": {"dropout": 0.5},
    "Augmentation": {"augment.translation": 0.125},
}


class Scores(NamedTuple):
    test_loss: float
    generalization_gap: float  # the test loss minus the training loss
    test_accuracy: float


def compute_scores(runs: Sequence[Run], train: list[tuple[np.ndarray, int]]) -> Scores:
    """Return the mean scores of `runs`, which were trained on `train`."""
    test_loss = mean(run.metrics["test"]["loss"] for run in runs)
    train_loss = mean(run.model.evaluate(train)["loss"] for run in runs)
    test_accuracy = mean(run.metrics["test"]["accuracy"] for run in runs)
    return Scores(test_loss, test_loss - train_loss, test_accuracy)


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    train, test = (list(zip(split.images, split.labels, strict=True)) for split in load_digits(100))
    step_count = 20 if config.quick else 600
    seeds = range(1 if config.quick else 3)
    scores_by_name = {}
    series: list[Series] = []
    for name, regularizer in REGULARIZERS.items():
        overrides: Overrides = BASE_SETTINGS | regularizer | {"steps": step_count}
        runs = []
        for seed in seeds:
            run_path = config.scratch_directory / f"{name}{seed}"
            runs.append(fit(train, test=test, seed=seed, out=run_path, **overrides))
        scores_by_name[name] = compute_scores(runs, train)
        series += extract_series(name, read_log(runs[0].path), "loss")

    baseline = scores_by_name.pop("none")
    claims = []
    for name, scores in scores_by_name.items():
        measured = (
            f"gap {scores.generalization_gap:.2f} against {baseline.generalization_gap:.2f}; "
            f"loss {scores.test_loss:.2f} against {baseline.test_loss:.2f}; "
            f"accuracy {scores.test_accuracy:.1%} against {baseline.test_accuracy:.1%}"
        )
        holds = (
            scores.generalization_gap < baseline.generalization_gap
            and scores.test_loss < baseline.test_loss
        )
        claims.append(
            Claim(
                f"{name} reduces overfitting",
                "a smaller gap, and a lower test loss",
                measured,
                None if config.quick else holds,
            )
        )
    return ExperimentResult(claims, [Chart("Training loss", "step", series)])
