"""The mean cross-entropy of a classifier, with optional class weights."""

import numpy as np
from jaxtyping import Float

from ..data.labels import Targets
from .targets import Logits, infer_target_encoding


def compute_example_weights(
    targets: Targets, class_count: int, *, balance: bool
) -> Float[np.ndarray, "examples"]:
    """Return a loss weight for each of `targets`.

    With `balance`, it is the inverse size of the example's rarest class, and otherwise 1.
    """
    if not balance:
        return np.ones(len(targets), np.float32)
    target_matrix = infer_target_encoding(targets).to_matrix(targets, class_count)
    class_sizes = np.maximum(target_matrix.sum(0), 1)
    return np.maximum((target_matrix / class_sizes).max(1), 1 / len(targets))


def compute_mean_loss(logits: Logits, targets: Targets, *, balance: bool = False) -> float:
    """Return the mean cross-entropy of `logits` with `targets`.

    With `balance`, each class has the same total weight. An example whose only label is unknown to
    the model is excluded.
    """
    encoding = infer_target_encoding(targets)
    class_count = logits.shape[1]
    target_matrix = encoding.to_matrix(targets, class_count)
    losses = encoding.compute_loss(logits.astype(np.float64), target_matrix)
    weights = compute_example_weights(targets, class_count, balance=balance).astype(np.float64)
    total_weight = weights[encoding.find_scorable(targets, class_count)].sum()
    return float(weights @ losses / (total_weight or 1))
