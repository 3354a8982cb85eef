"""A threshold neuron implements the logic gates (McCulloch and Pitts, 1943), and a perceptron
learns them (Rosenblatt, 1957). One layer cannot represent XOR (Minsky and Papert, 1969), and two
layers can.
"""

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ...train.report.charts import Chart, Series
from ...train.report.page import HeatMap
from .base import Claim, ExperimentConfig, ExperimentResult
from .optimization import Params, minimize_loss, sample_weights

INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
TRUTH_TABLES = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "NOT": [1, 1, 0, 0], "XOR": [0, 1, 1, 0]}
NEURONS = {"AND": ([1, 1], 1), "OR": ([1, 1], 0), "NOT": ([-1, 0], -1)}  # weights and threshold
EPOCH_COUNT = 20


def train_perceptron(targets: list[int]) -> list[int]:
    """Return the error count on `targets` after each epoch of w += (y - prediction) x."""
    inputs = np.c_[INPUTS, np.ones(4)]  # the last weight is the bias
    weights = np.zeros(3)
    error_counts = []
    for _ in range(EPOCH_COUNT):
        for x, y in zip(inputs, targets, strict=True):
            weights += (y - int(x @ weights > 0)) * x
        error_counts.append(int(((inputs @ weights > 0) != targets).sum()))
    return error_counts


def apply_mlp(params: Params, inputs: np.ndarray) -> Array:
    """Return the logit for each of `inputs` of a two-layer tanh network with `params`."""
    kernel, bias, head = params
    return jnp.tanh(inputs @ kernel + bias) @ head


def train_mlp(targets: np.ndarray) -> Params:
    """Return the parameters of `apply_mlp`, fitted to `targets` on `INPUTS`."""

    def compute_loss(params: Params, _key: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(apply_mlp(params, INPUTS), targets).mean()

    rng = np.random.default_rng(0)
    params = [sample_weights(rng, *shape, fan_in=1) for shape in ((2, 4), (4,), (4,))]
    return minimize_loss(compute_loss, params, step_count=500, learning_rate=0.05)


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    implemented_count = sum(
        (INPUTS @ weights > threshold).tolist() == TRUTH_TABLES[gate]
        for gate, (weights, threshold) in NEURONS.items()
    )
    error_counts = {gate: train_perceptron(targets) for gate, targets in TRUTH_TABLES.items()}
    learned_count = sum(error_counts[gate][-1] == 0 for gate in NEURONS)
    min_xor_errors = min(error_counts["XOR"])
    xor_targets = np.array(TRUTH_TABLES["XOR"])
    params = train_mlp(xor_targets)
    mlp_errors = int(((apply_mlp(params, INPUTS) > 0) != xor_targets).sum())
    claims = [
        Claim(
            "Threshold neurons implement AND, OR and NOT",
            "3 gates",
            f"{implemented_count} gates",
            implemented_count == 3,
        ),
        Claim(
            "The perceptron rule learns them",
            "3 gates",
            f"{learned_count} gates",
            learned_count == 3,
        ),
        Claim(
            "It never learns XOR",
            "some errors",
            f"at least {min_xor_errors} of 4",
            min_xor_errors > 0,
        ),
        Claim("Two layers learn XOR", "no errors", f"{mlp_errors} of 4", mlp_errors == 0),
    ]

    epochs = range(1, EPOCH_COUNT + 1)
    series = [Series(gate, epochs, counts) for gate, counts in error_counts.items()]
    coordinates = np.linspace(0, 1, 11)
    ticks = [f"{coordinate:.1f}" for coordinate in coordinates]
    logits = apply_mlp(params, np.stack(np.meshgrid(coordinates, coordinates), 2))
    probabilities = np.asarray(1 / (1 + np.exp(-logits)))
    figures = [
        Chart("The perceptron's errors", "epoch", series),
        HeatMap(ticks, ticks, probabilities, caption="The two-layer network's output"),
    ]
    return ExperimentResult(claims, figures)
