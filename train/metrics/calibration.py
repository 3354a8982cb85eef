"""Temperature scaling, and measures of how well probabilities match observed frequencies."""

import math

import numpy as np
from jaxtyping import Float, Int

from ..data.labels import Targets
from .cross_entropy import compute_example_weights
from .targets import Forecasts, Logits, infer_target_encoding

CALIBRATION_BIN_COUNT = 15
MAX_CALIBRATION_LOGITS = 5_000_000  # ample for one parameter, and a tenth of ImageNet's


def fit_temperature(logits: Logits, targets: Targets, *, balance: bool = False) -> float:
    """Return the T that minimizes the cross-entropy of `logits` / T (Guo et al., 2017).

    `targets` are smoothed as in Platt (1999), so that n correct predictions give a probability of
    (n + 1) / (n + 2) and not 1. With `balance`, each class has the same total weight.
    """
    from scipy.optimize import minimize_scalar

    encoding = infer_target_encoding(targets)
    class_count = logits.shape[1]
    is_scorable = encoding.find_scorable(targets, class_count)
    logits, targets = logits[is_scorable], targets[is_scorable]
    smoothing = 1 / (len(targets) + 2)

    stride = max(1, math.ceil(logits.size / MAX_CALIBRATION_LOGITS))
    logits, targets = logits[::stride].astype(np.float64), targets[::stride]
    soft_targets = np.where(
        encoding.to_matrix(targets, class_count),
        1 - smoothing,
        smoothing / (encoding.get_outcome_count(class_count) - 1),
    )
    weights = compute_example_weights(targets, class_count, balance=balance)

    def compute_loss(log_temperature: float) -> float:
        losses = encoding.compute_loss(logits / np.exp(log_temperature), soft_targets)
        return (weights * losses).sum()

    result = minimize_scalar(compute_loss, bounds=(-5, 5), method="bounded")
    return float(np.exp(result.x))  # pyright: ignore[reportAttributeAccessIssue]


def compute_calibration_error(forecasts: Forecasts) -> float:
    """Return the expected calibration error (ECE) of `forecasts`, over bins of equal width."""
    probabilities, outcomes = forecasts
    bin_errors = np.bincount(_assign_bins(probabilities), probabilities - outcomes)
    return float(np.abs(bin_errors).sum() / len(outcomes))


def compute_reliability_curve(forecasts: Forecasts) -> tuple[list[float], list[float]]:
    """Return the mean probability and the observed frequency in each nonempty bin."""
    bins = _assign_bins(forecasts.probabilities)
    bin_sizes = np.bincount(bins)

    def compute_bin_means(values: np.ndarray) -> list[float]:
        return (np.bincount(bins, values)[bin_sizes > 0] / bin_sizes[bin_sizes > 0]).tolist()

    return compute_bin_means(forecasts.probabilities), compute_bin_means(forecasts.outcomes)


def _assign_bins(probabilities: Float[np.ndarray, "events"]) -> Int[np.ndarray, "events"]:
    bins = (np.nan_to_num(probabilities) * CALIBRATION_BIN_COUNT).astype(int)
    return bins.clip(max=CALIBRATION_BIN_COUNT - 1)
