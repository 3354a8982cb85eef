"""The overall and per-class metrics of a classifier."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from ..data.labels import Targets
from . import Metrics
from .calibration import compute_calibration_error
from .cross_entropy import compute_mean_loss
from .selection import find_weakest_class
from .targets import Logits, infer_target_encoding

Z_95 = 1.959964  # the 97.5th percentile of the standard normal distribution

type Groups = Int[np.ndarray, "examples"]


def compute_classification_metrics(
    logits: Logits, targets: Targets, classes: Sequence[str], groups: Groups | None = None
) -> Metrics:
    """Return the overall and per-class metrics of `logits`.

    Args:
        logits: Calibrated logits, one row for each example.
        targets: The encoded labels. A multi-label prediction is correct only if it matches exactly.
        classes: The model's classes, followed by any labels that are unknown to it. An example with
            an unknown label counts as an error.
        groups: The group of each example, if some are correlated. It widens the accuracy interval.
    """
    encoding = infer_target_encoding(targets)
    outcomes = encoding.compare_predictions(logits, targets, len(classes))
    support = outcomes.target_counts
    predicted_counts = outcomes.predicted_counts
    true_positives = outcomes.true_positive_counts
    present_classes = np.flatnonzero(support)
    f1 = 2 * true_positives / np.maximum(support + predicted_counts, 1)
    accuracy_low, accuracy_high = compute_accuracy_interval(outcomes.is_correct, groups)
    metrics = {
        "examples": len(targets),
        "loss": compute_mean_loss(logits, targets),
        "accuracy": float(outcomes.is_correct.mean()),
        "accuracy_low": accuracy_low,
        "accuracy_high": accuracy_high,
        **outcomes.specific_metrics,
        "macro_f1": float(f1[present_classes].sum() / max(len(present_classes), 1)),
        "majority_baseline": outcomes.majority_count / len(targets),
        "calibration_error": compute_calibration_error(encoding.compute_forecasts(logits, targets)),
        "unknown_labels": int(outcomes.has_unknown_label.sum()),
    }
    for index in present_classes.tolist():
        name = classes[index]
        metrics |= {
            f"examples/{name}": int(support[index]),
            f"precision/{name}": float(true_positives[index] / max(predicted_counts[index], 1)),
            f"recall/{name}": float(true_positives[index] / support[index]),
            f"f1/{name}": float(f1[index]),
        }
    weakest_class = find_weakest_class(metrics)
    if weakest_class is not None:
        metrics |= {  # the name goes in a key, so that every value is a number
            f"weakest_class/{weakest_class}": metrics[f"f1/{weakest_class}"],
            "weakest_class_f1": metrics[f"f1/{weakest_class}"],
            "weakest_class_recall": metrics[f"recall/{weakest_class}"],
        }
    return metrics


def compute_accuracy_interval(
    is_correct: Bool[np.ndarray, "examples"], groups: Groups | None = None
) -> tuple[float, float]:
    """Return Wilson's 95% interval for the mean of `is_correct`.

    Errors within one of `groups` are correlated, so the interval uses the effective sample size
    that the cluster-robust variance implies. SciPy's `binomtest` takes only an integer size.
    """
    sample_size = float(len(is_correct))
    accuracy = float(is_correct.mean())
    if groups is not None:
        group_ids, group_indices = np.unique(groups, return_inverse=True)
        variance = (np.bincount(group_indices, is_correct - accuracy) ** 2).sum() / sample_size**2
        effective_size = (
            accuracy * (1 - accuracy) / variance if variance > 1e-12 else len(group_ids)
        )
        sample_size = min(sample_size, float(effective_size))
    center = accuracy + Z_95**2 / (2 * sample_size)
    radius = (
        Z_95 * (accuracy * (1 - accuracy) / sample_size + Z_95**2 / (4 * sample_size**2)) ** 0.5
    )
    scale = 1 + Z_95**2 / sample_size
    return max(0.0, (center - radius) / scale), min(1.0, (center + radius) / scale)
