"""The scores by which classifiers are selected when classes are imbalanced."""

import numpy as np
import pytest
from sentences import FILLER_WORDS

from exemplax.train import check
from exemplax.train.metrics.classification import compute_classification_metrics
from exemplax.train.metrics.selection import get_selection_score

CLASSES = ("common", "rare", "rarest")


def create_partition(class_sizes):
    rng = np.random.default_rng(0)
    labels = np.repeat(CLASSES, class_sizes).tolist()
    return check(
        [
            (" ".join(rng.permutation([*rng.choice(FILLER_WORDS, 9), label])), label)
            for label in labels
        ]
    )


def score_predictions(predictions, targets):
    return compute_classification_metrics(np.eye(3)[predictions], targets, CLASSES)


def test_selection_score_prefers_model_that_recalls_every_class():
    targets = np.repeat([0, 1, 2], [30, 2, 2])
    ignoring = score_predictions(np.where(targets == 2, 0, targets), targets)
    recalling = score_predictions(np.r_[1, 1, 2, targets[3:]], targets)
    assert ignoring["weakest_class/rarest"] == ignoring["weakest_class_recall"] == 0
    assert ignoring["accuracy"] > recalling["accuracy"]
    data = create_partition([150, 12, 8])
    assert get_selection_score(ignoring, data) < get_selection_score(recalling, data)


@pytest.mark.parametrize(("smallest_size", "expected"), [(40, "accuracy"), (10, "macro_f1")])
def test_selection_score_follows_class_sizes_before_split(smallest_size, expected):
    data = create_partition([60, 60, smallest_size])
    targets = np.repeat([0, 1, 2], [12, 10, 3])
    metrics = score_predictions(np.where(targets == 2, 0, targets), targets)
    assert get_selection_score(metrics, data)[0] == metrics[expected]
