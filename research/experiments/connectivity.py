"""Three layers with the same output shape. A dense unit is connected to every pixel, a locally
connected one to a 3 x 3 patch, and a convolutional one to such a patch through weights that all
positions share.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.lib.stride_tricks import sliding_window_view

from ...train.report.charts import Chart, Series
from .base import Claim, ExperimentConfig, ExperimentResult
from .digits import Digits, load_digits
from .optimization import Params, Tensor, compute_cross_entropy, minimize_loss, sample_weights

FILTER_COUNT = 16
MAP_SIDE = 6
POSITION_COUNT = MAP_SIDE**2
TOLERANCE = 1e-5


class LayerSpec(NamedTuple):
    kernel_shape: tuple[int, ...]
    subscripts: str  # of the product of the pixels or the patches with the kernel


LAYERS = {
    "dense": LayerSpec((64, POSITION_COUNT, FILTER_COUNT), "bi,ipf->bpf"),
    "local": LayerSpec((9, POSITION_COUNT, FILTER_COUNT), "bpi,ipf->bpf"),
    "shared": LayerSpec((9, FILTER_COUNT), "bpi,if->bpf"),
}


def apply_layer(
    kind: str, kernel: Tensor, images: Float[np.ndarray, "batch 8 8"]
) -> Float[Array, "batch positions filters"]:
    """Return the activations for `images` of the layer `LAYERS[kind]` with `kernel`."""
    if kind == "dense":
        inputs = images.reshape(-1, 64)
    else:
        inputs = sliding_window_view(images, (3, 3), (1, 2)).reshape(-1, POSITION_COUNT, 9)
    return jax.nn.relu(jnp.einsum(LAYERS[kind].subscripts, inputs, kernel))


def measure_accuracy(kind: str, train: Digits, test: Digits, step_count: int, seed: int) -> float:
    """Return the accuracy on `test` of the layer `kind` and a linear head, trained on `train`."""

    def compute_logits(params: Params, images: np.ndarray) -> Array:
        kernel, head = params
        return apply_layer(kind, kernel, images).reshape(len(images), -1) @ head

    def compute_loss(params: Params, _key: Array) -> Array:
        return compute_cross_entropy(compute_logits(params, train.images), train.labels)

    rng = np.random.default_rng(seed)
    kernel_shape = LAYERS[kind].kernel_shape
    feature_count = POSITION_COUNT * FILTER_COUNT
    kernel = sample_weights(rng, *kernel_shape, fan_in=kernel_shape[0])
    head = sample_weights(rng, feature_count, 10, fan_in=feature_count)
    params = minimize_loss(compute_loss, (kernel, head), step_count)
    return float((compute_logits(params, test.images).argmax(1) == test.labels).mean())


def measure_equivariance_error(kind: str, images: np.ndarray) -> float:
    """Return the largest difference between the maps of shifted `images`, and the shifted maps."""
    kernel = sample_weights(np.random.default_rng(0), *LAYERS[kind].kernel_shape, fan_in=9)
    shape = (-1, MAP_SIDE, MAP_SIDE, FILTER_COUNT)
    original = apply_layer(kind, kernel, images).reshape(shape)
    shifted = apply_layer(kind, kernel, np.roll(images, 1, 2)).reshape(shape)
    return float(abs(shifted[:, :, 1:] - original[:, :, :-1]).max())


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    train_counts = (100,) if config.quick else (50, 200, 1000)
    step_count = 20 if config.quick else 200
    seeds = range(1 if config.quick else 3)
    accuracies: dict[str, list[float]] = {kind: [] for kind in LAYERS}
    for train_count in train_counts:
        train, test = load_digits(train_count)
        for kind in LAYERS:
            scores = [measure_accuracy(kind, train, test, step_count, seed) for seed in seeds]
            accuracies[kind].append(float(np.mean(scores)))
    weight_counts = [math.prod(layer.kernel_shape) for layer in LAYERS.values()]
    sample, _ = load_digits(50)
    errors = {kind: measure_equivariance_error(kind, sample.images) for kind in LAYERS}
    claims = [
        Claim(
            "Weights: dense, local, shared",
            "decreasing",
            "; ".join(f"{count:,}" for count in weight_counts),
            weight_counts == sorted(weight_counts, reverse=True),
        ),
        Claim(
            "Only shared weights are translation equivariant",
            "only shared",
            ", ".join(kind for kind, error in errors.items() if error < TOLERANCE),
            errors["shared"] < TOLERANCE < min(errors["dense"], errors["local"]),
        ),
        Claim(
            f"Test accuracy from {train_counts[-1]:,} images, in that order",
            "no figure",
            "; ".join(f"{scores[-1]:.1%}" for scores in accuracies.values()),
            None,
        ),
    ]
    series = [Series(kind, train_counts, scores) for kind, scores in accuracies.items()]
    return ExperimentResult(claims, [Chart("Test accuracy", "training images", series)])
