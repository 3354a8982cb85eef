"""Logit offsets that correct a linear classifier's bias against rare classes.

With more features than examples the training set is separable, so class weights barely move the
decision boundary, and new examples of a rare class fall on the majority's side. Adding
`-strength * log(class size)` to the logits corrects that (Menon et al., 2021). The strength is
fitted to out-of-fold logits, which have the same bias as those of new examples.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .cross_entropy import compute_mean_loss
from .targets import Labels, Logits

FOLD_COUNT = 5


class LogitAdjustment(NamedTuple):
    loss: float  # class-balanced and calibrated, with the offsets
    offsets: Float[np.ndarray, "classes"]


def assign_folds(labels: Labels) -> Int[np.ndarray, "examples"]:
    """Return a fold for each of `labels`, or -1 for the only example of a class.

    Each fold has consecutive examples of every class, which keeps a burst of photos together.
    """
    folds = np.full(len(labels), -1)
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        if len(indices) > 1:
            folds[indices] = np.arange(len(indices)) * FOLD_COUNT // len(indices)
    return folds


def fit_logit_adjustment(logits: Logits, labels: Labels) -> LogitAdjustment:
    """Return the offsets that minimize the class-balanced loss of `logits` with `labels`.

    `logits` must be out-of-fold predictions.
    """
    from scipy.optimize import minimize

    class_sizes = np.bincount(labels, minlength=logits.shape[1]).clip(1)
    log_inverse_frequencies = np.log(class_sizes.max() / class_sizes)

    def compute_loss(parameters: Float[np.ndarray, "2"]) -> float:  # convex in both
        scale, scaled_strength = parameters
        return compute_mean_loss(
            scale * logits + scaled_strength * log_inverse_frequencies, labels, balance=True
        )

    result = minimize(compute_loss, np.array([1.0, 0.0]), bounds=[(0.01, 100), (0, None)])
    scale, scaled_strength = result.x
    return LogitAdjustment(
        float(result.fun),
        np.float32(scaled_strength / scale) * log_inverse_frequencies.astype(np.float32),
    )
