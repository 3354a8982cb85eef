"""Dropout trains every subnetwork at once. At test time, one network with its weights multiplied
by the keep probability approximates their ensemble (Srivastava et al., 2014). With 12 hidden units,
all 4,096 subnetworks can be evaluated.
"""

from itertools import pairwise, product
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from ...train.report.charts import Chart, Series
from .base import Claim, ExperimentConfig, ExperimentResult
from .digits import load_digits
from .optimization import Params, Tensor, compute_cross_entropy, minimize_loss, sample_weights

UNIT_COUNT = 12
KEEP_PROBABILITY = 0.5


class Comparison(NamedTuple):
    """Weight scaling against the exact ensemble, on the test data."""

    max_probability_error: float
    agreement: float  # the fraction of equal predictions
    series: list[Series]  # accuracy by ensemble size


def compute_logits(params: Params, images: np.ndarray, mask: Tensor | float) -> Array:
    """Return the logits for `images` of a ReLU MLP whose first layer is multiplied by `mask`."""
    first_kernel, *hidden_kernels, head = params
    x = jax.nn.relu(images.reshape(-1, 64) @ first_kernel) * mask
    for kernel in hidden_kernels:
        x = jax.nn.relu(x @ kernel)
    return x @ head


def compare_with_ensemble(hidden_widths: list[int], step_count: int) -> Comparison:
    """Train an MLP of `hidden_widths` with dropout for `step_count` steps, and evaluate it."""
    train, test = load_digits(1000)
    rng = np.random.default_rng(0)

    def compute_loss(params: Params, key: Array) -> Array:
        mask = jax.random.bernoulli(key, KEEP_PROBABILITY, (len(train.images), UNIT_COUNT))
        return compute_cross_entropy(compute_logits(params, train.images, mask), train.labels)

    def compute_accuracy(scores: np.ndarray) -> float:
        return float((scores.argmax(1) == test.labels).mean())

    initial_params = [
        sample_weights(rng, in_features, out_features, fan_in=in_features)
        for in_features, out_features in pairwise([64, *hidden_widths, 10])
    ]
    params = minimize_loss(compute_loss, initial_params, step_count)
    masks = rng.permutation(np.array(list(product((0, 1), repeat=UNIT_COUNT)), np.float32))
    subnetwork_logits = compute_logits(params, test.images, masks[:, None])
    log_probabilities = np.asarray(jax.nn.log_softmax(subnetwork_logits))
    # The normalized geometric mean of the subnetworks' probabilities
    ensemble = np.asarray(jax.nn.softmax(log_probabilities.mean(0, dtype=np.float64)))
    scaled = np.asarray(jax.nn.softmax(compute_logits(params, test.images, KEEP_PROBABILITY)))

    exponents = range(UNIT_COUNT + 1)
    accuracies = [compute_accuracy(log_probabilities[: 2**n].mean(0)) for n in exponents]
    scaled_accuracy = compute_accuracy(scaled)
    series = [
        Series("ensemble", exponents, accuracies),
        Series("weight scaling", [0, UNIT_COUNT], [scaled_accuracy, scaled_accuracy], dashed=True),
    ]
    agreement = float((ensemble.argmax(1) == scaled.argmax(1)).mean())
    return Comparison(float(abs(ensemble - scaled).max()), agreement, series)


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    step_count = 100 if config.quick else 2000
    shallow = compare_with_ensemble([UNIT_COUNT], step_count)
    deep = compare_with_ensemble([UNIT_COUNT, 32], step_count)
    claims = [
        Claim(
            "Before the softmax, scaling is the ensemble's geometric mean",
            "equal",
            f"within {shallow.max_probability_error:.0e}",
            shallow.max_probability_error < 1e-4,
        ),
        Claim(
            "Before another ReLU layer, it approximates that",
            "close",
            f"{deep.agreement:.1%} of predictions equal; "
            f"probabilities within {deep.max_probability_error:.2f}",
            None if config.quick else deep.agreement > 0.95,
        ),
    ]
    charts = [
        Chart("Test accuracy, one hidden layer", "log2 of the subnetworks", shallow.series),
        Chart("Test accuracy, two hidden layers", "log2 of the subnetworks", deep.series),
    ]
    return ExperimentResult(claims, charts)
