"""What a convolutional layer computes, how padding, depth and pooling affect it, and why its
backward pass is a convolution too.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import fft, signal

from ...models.kernels.convolution import convolve
from ...models.layers.pooling import Pool
from ...train.report.charts import Chart, Series
from ...train.report.page import Gallery, Picture
from ..explain.rendering import render_grayscale
from .base import Claim, ExperimentConfig, ExperimentResult
from .digits import load_digits
from .optimization import Tensor, sample_weights

DEPTHS = range(1, 7)
EDGE_KERNEL = np.array([[-1, 1]], np.float32)


def apply_layer(image: Tensor, kernel: Tensor, padding: int = 0) -> Float[Array, "rows columns"]:
    """Return the models' own convolution of the one-channel `image` by `kernel`, with `padding`."""
    batch = jnp.asarray(image)[None, ..., None]
    return convolve(batch, jnp.asarray(kernel)[..., None, None], 1, padding)[0, ..., 0]


def apply_stack(image: Tensor, depth: int, padding: int) -> Tensor:
    """Return `image` after `depth` layers of 3 x 3 filters, each with `padding`."""
    for _ in range(depth):
        image = apply_layer(image, jnp.ones((3, 3)), padding)
    return image


def measure_receptive_field(depth: int) -> int:
    """Return the side of the square of pixels on which a central unit at `depth` depends."""
    gradient = jax.grad(lambda image: apply_stack(image, depth, 1)[16, 16])(jnp.ones((32, 32)))
    return int(gradient.any(0).sum())


def measure_relative_change(maps: Float[Array, "2 ..."]) -> float:
    """Return the distance between the two `maps`, relative to the norm of the first."""
    return float(jnp.linalg.norm(maps[0] - maps[1]) / jnp.linalg.norm(maps[0]))


def create_equality_claim(statement: str, actual: Tensor, expected: Tensor) -> Claim:
    """Return the claim `statement`, which holds if `actual` is close to `expected`."""
    max_error = float(np.abs(actual - expected).max())
    return Claim(statement, "equal", f"within {max_error:.0e}", max_error < 1e-4)


def check_identities(image: np.ndarray, kernel: np.ndarray, cotangent: np.ndarray) -> list[Claim]:
    """Return the algebraic claims, for a 5 x 5 `kernel` on `image` with the output `cotangent`."""
    flipped_kernel = kernel[::-1, ::-1]
    convolution = signal.convolve2d(image, kernel)
    image_spectrum = np.asarray(fft.rfft2(image, convolution.shape))
    kernel_spectrum = np.asarray(fft.rfft2(kernel, convolution.shape))
    _, pullback = jax.vjp(lambda x: apply_layer(x, kernel), jnp.asarray(image))
    (input_gradient,) = pullback(cotangent)
    return [
        create_equality_claim(
            "A network's layer is a cross-correlation",
            apply_layer(image, kernel),
            signal.correlate2d(image, kernel, "valid"),
        ),
        create_equality_claim(
            "Convolution is that with the kernel flipped",
            apply_layer(image, flipped_kernel, 4),
            convolution,
        ),
        create_equality_claim(
            "Convolution commutes", signal.convolve2d(kernel, image), convolution
        ),
        create_equality_claim(
            "It is a product of Fourier transforms",
            np.asarray(fft.irfft2(image_spectrum * kernel_spectrum, convolution.shape)),
            convolution,
        ),
        create_equality_claim(
            "The backward pass uses the flipped kernel",
            input_gradient,
            apply_layer(cotangent, flipped_kernel, 4),
        ),
    ]


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    rng = np.random.default_rng(0)
    digits, _ = load_digits(4)
    image = np.kron(digits.images[3], np.ones((4, 4), np.float32))  # upsampled to 32 x 32
    kernel = sample_weights(rng, 5, 5, fan_in=25)
    cotangent = sample_weights(rng, 28, 28, fan_in=1)

    edges = np.asarray(apply_layer(image, EDGE_KERNEL))
    mismatch_count = int(((edges != 0) != (image[:, 1:] != image[:, :-1])).sum())
    output_side = len(apply_layer(image, kernel))
    unpadded_sides = [len(apply_stack(image, depth, 0)) for depth in DEPTHS]
    padded_sides = [len(apply_stack(image, depth, 1)) for depth in DEPTHS]
    receptive_fields = [measure_receptive_field(depth) for depth in DEPTHS]
    shifted_maps = jnp.stack(
        [jax.nn.relu(apply_layer(np.roll(image, shift, 1), EDGE_KERNEL)) for shift in (0, 1)]
    )
    unpooled_change = measure_relative_change(shifted_maps)
    pooled_change = measure_relative_change(Pool(3, 1)(shifted_maps[..., None]))

    claims = [
        *check_identities(image, kernel, cotangent),
        Claim(
            "The kernel (-1, 1) responds at vertical edges",
            "only there",
            f"{mismatch_count} pixels differ",
            mismatch_count == 0,
        ),
        Claim(
            "A 5 x 5 filter on 32 x 32 pixels",
            "28 x 28",
            f"{output_side} x {output_side}",
            output_side == 28,
        ),
        Claim(
            "Zero padding keeps the size",
            "32",
            f"{padded_sides[-1]} after 6 layers; {unpadded_sides[-1]} without",
            padded_sides[-1] == 32,
        ),
        Claim(
            "Receptive fields grow with depth",
            "grow",
            ", ".join(map(str, receptive_fields)),
            bool((np.diff(receptive_fields) > 0).all()),
        ),
        Claim(
            "Max pooling tolerates a shift of one pixel",
            "changes less",
            f"{pooled_change:.0%}; {unpooled_change:.0%} without",
            pooled_change < unpooled_change,
        ),
    ]
    pictures = [
        Picture(render_grayscale(image), "A digit"),
        Picture(render_grayscale(edges), "Its vertical edges"),
    ]
    series = [
        Series("side, padded", DEPTHS, padded_sides),
        Series("side, unpadded", DEPTHS, unpadded_sides),
        Series("receptive field", DEPTHS, receptive_fields),
    ]
    chart = Chart("Pixels, under 3 x 3 filters", "layers", series)
    return ExperimentResult(claims, [Gallery(pictures), chart])
