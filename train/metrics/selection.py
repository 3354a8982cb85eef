"""Ranking models and classes by their metrics."""

from ..data.imbalance import has_imbalanced_validation
from ..data.partition import Partition
from . import Metrics

MIN_DOMINANT_CLASS_FRACTION = 0.6  # from which accuracy favors the majority class, at any ratio
PRIMARY_METRICS = ("span_f1", "mean_average_precision", "accuracy")  # the first present is used


def list_scored_classes(metrics: Metrics) -> list[str]:
    """Return the classes that have per-class entries in `metrics`."""
    return [key.removeprefix("f1/") for key in metrics if key.startswith("f1/")]


def find_weakest_class(metrics: Metrics) -> str | None:
    """Return the class with the lowest F1 in `metrics`, or None if no class has examples."""
    return min(
        list_scored_classes(metrics),
        key=lambda name: (metrics[f"f1/{name}"], metrics[f"recall/{name}"]),
        default=None,
    )


def has_dominant_class(metrics: Metrics) -> bool:
    """Return whether the majority baseline in `metrics` reaches `MIN_DOMINANT_CLASS_FRACTION`."""
    return metrics.get("majority_baseline", 0) >= MIN_DOMINANT_CLASS_FRACTION


def get_selection_score(metrics: Metrics, data: Partition) -> tuple[float, ...]:
    """Return the scores in `metrics` that rank classifiers, in priority order; larger is better.

    If the validation classes of `data` are imbalanced, macro F1 comes before accuracy, which a
    model can raise by ignoring a class.
    """
    primary = next(name for name in PRIMARY_METRICS if name in metrics)
    if primary == "accuracy" and (has_dominant_class(metrics) or has_imbalanced_validation(data)):
        return metrics["macro_f1"], metrics[primary], -metrics["loss"]
    return metrics[primary], -metrics["loss"]
