"""Each layer multiplies the gradient by w f'(z). A sigmoid's derivative is at most 0.25, so the
gradient vanishes in early layers. ReLUs prevent that if the weights are initialized at the right
scale. Without a nonlinearity, depth adds no capacity.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...models.layers.activations import Activation, ActivationName
from ...train.report.charts import Chart, Series
from .base import Claim, ExperimentConfig, ExperimentResult
from .digits import load_digits
from .optimization import compute_cross_entropy, sample_weights

type GradientNorms = Float[np.ndarray, "layers"]

DEPTH = 10
WIDTH = 64
# The variance of a weight, times the fan-in (Glorot and Bengio, 2010; He et al., 2015).
RECOMMENDED_SCALES: dict[ActivationName, float] = {
    "sigmoid": 1,
    "tanh": 1,
    "relu": 2,
    "leaky-relu": 2,
    "prelu": 2,
}
SMALL_SCALE = 0.01**2 * WIDTH  # a standard deviation of 0.01


def sample_kernels(scale: float) -> list[np.ndarray]:
    """Return a kernel for each layer, with a variance of `scale` over the fan-in."""
    rng = np.random.default_rng(0)
    return [sample_weights(rng, WIDTH, WIDTH, fan_in=WIDTH / scale) for _ in range(DEPTH)]


def measure_gradient_norms(
    activation_name: ActivationName, scale: float, inputs: Array, labels: np.ndarray
) -> GradientNorms:
    """Return the norm of dL/da at each layer's output a, relative to the last layer's.

    Args:
        activation_name: The nonlinearity after each layer.
        scale: The argument of `sample_kernels`.
        inputs: A batch of `WIDTH` features.
        labels: Its class indices.
    """
    activation = Activation(activation_name, WIDTH)
    kernels = sample_kernels(scale)

    def compute_loss(perturbations: Array) -> Array:
        x = inputs
        for kernel, perturbation in zip(kernels, perturbations, strict=True):
            x = activation(x @ kernel) + perturbation
        return compute_cross_entropy(x[:, :10], labels)

    gradients = jax.grad(compute_loss)(jnp.zeros((DEPTH, *inputs.shape)))
    norms = np.linalg.norm(np.asarray(gradients, np.float64), axis=(1, 2))
    return norms / norms[-1]


def format_remainder(relative_norm: float) -> str:
    return f"{relative_norm:.1g} left after {DEPTH - 1} layers"


def create_vanishing_claim(statement: str, norms: GradientNorms) -> Claim:
    return Claim(statement, "vanishes", format_remainder(norms[0]), norms[0] < 0.01)


def create_chart(title: str, norms_by_activation: dict[ActivationName, GradientNorms]) -> Chart:
    series = [
        Series(name, range(1, DEPTH + 1), np.log10(norms).tolist())
        for name, norms in norms_by_activation.items()
    ]
    return Chart(f"log10 of the gradient norm, {title}", "layer", series)


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    (images, labels), _ = load_digits(256)
    inputs = jnp.asarray(images.reshape(len(images), WIDTH))
    recommended: dict[ActivationName, GradientNorms] = {}
    small: dict[ActivationName, GradientNorms] = {}
    for name, scale in RECOMMENDED_SCALES.items():
        recommended[name] = measure_gradient_norms(name, scale, inputs, labels)
        small[name] = measure_gradient_norms(name, SMALL_SCALE, inputs, labels)
    max_slope = float(jax.vmap(jax.grad(jax.nn.sigmoid))(jnp.linspace(-6, 6, 121)).max())
    sigmoid_factor = 1 / recommended["sigmoid"][-3]
    min_relu_norm = min(recommended[name][0] for name in ("relu", "leaky-relu", "prelu"))
    kernels = sample_kernels(1)
    layered_output = reduce(jnp.matmul, kernels, inputs)
    linear_error = float(abs(layered_output - inputs @ reduce(np.matmul, kernels)).max())

    claims = [
        Claim(
            "The sigmoid's maximum derivative",
            "0.25",
            f"{max_slope:.2f}",
            abs(max_slope - 0.25) < 1e-6,
        ),
        Claim(
            "Two sigmoid layers shrink the gradient",
            "16 times or more",
            f"{sigmoid_factor:.0f} times",
            sigmoid_factor >= 16,
        ),
        create_vanishing_claim("With tanh it vanishes too, weights of 0.01", small["tanh"]),
        create_vanishing_claim("With tanh it vanishes too, Glorot weights", recommended["tanh"]),
        Claim(
            "With the ReLUs it does not",
            "is preserved",
            format_remainder(min_relu_norm),
            min_relu_norm > 0.1,
        ),
        create_vanishing_claim("Initialization matters: ReLUs with weights of 0.01", small["relu"]),
        Claim(
            f"{DEPTH} linear layers equal one",
            "equal",
            f"within {linear_error:.0e}",
            linear_error < 1e-4,
        ),
    ]
    charts = [
        create_chart("with Glorot or He initialization", recommended),
        create_chart("with weights of 0.01", small),
    ]
    return ExperimentResult(claims, charts)
