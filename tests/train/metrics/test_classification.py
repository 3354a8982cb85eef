"""Classification metrics, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn import metrics as reference

from exemplax.train.metrics.classification import (
    compute_accuracy_interval,
    compute_classification_metrics,
)


def test_single_label_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (300, 8))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    predictions = logits.argmax(1)
    interval = binomtest((predictions == labels).sum(), 300).proportion_ci(method="wilson")
    precision, recall, f1, support = reference.precision_recall_fscore_support(
        labels, predictions, average=None
    )
    expected = {
        "accuracy": reference.accuracy_score(labels, predictions),
        "loss": reference.log_loss(labels, softmax(logits, 1)),
        "top5": reference.top_k_accuracy_score(labels, logits, k=5),
        "macro_f1": f1.mean(),
        "majority_baseline": support.max() / 300,
        "accuracy_low": interval.low,
        "accuracy_high": interval.high,
        "precision/c": precision[2],
        "recall/c": recall[2],
        "examples/c": support[2],
    }
    actual = compute_classification_metrics(logits, labels, list("abcdefgh"))
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


def test_multi_label_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    targets = rng.random((200, 4)) < 0.3
    logits = rng.normal(2 * targets - 1.0)
    expected = {
        "accuracy": reference.accuracy_score(targets, logits > 0),
        "micro_f1": reference.f1_score(targets, logits > 0, average="micro"),
        "macro_f1": reference.f1_score(targets, logits > 0, average="macro"),
        "mean_average_precision": reference.average_precision_score(targets, logits),
        "loss": 4 * reference.log_loss(targets.ravel(), expit(logits).ravel()),
    }
    actual = compute_classification_metrics(logits, targets, "abcd")
    assert {key: actual[key] for key in expected} == pytest.approx(expected)
    without_last_class = compute_classification_metrics(logits[:, :3], targets, "abcd")
    assert without_last_class["unknown_labels"] == targets[:, 3].sum()


def test_duplicates_within_groups_do_not_narrow_accuracy_interval():
    is_correct = np.arange(40) < 30
    actual = compute_accuracy_interval(is_correct.repeat(10), np.arange(40).repeat(10))
    assert actual == pytest.approx(compute_accuracy_interval(is_correct))
