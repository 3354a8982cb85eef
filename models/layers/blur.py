"""The low-pass filter of BlurPool (Zhang, 2019), which precedes subsampling."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..kernels.arrays import FeatureMaps
from ..kernels.compute import TunedLayer
from ..kernels.convolution import convolve

BlurredMaps = Float[Array, "batch rows columns channels"]

BINOMIAL_FILTER = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32) / 16


class Blur(TunedLayer):
    """Convolve each zero-padded channel with [1, 2, 1]' [1, 2, 1] / 16, at this `stride`.

    The tuned path sums nine slices, which XLA fuses into one elementwise kernel in each direction.
    """

    def __init__(self, stride: int = 1) -> None:
        self.stride = stride

    def __call__(self, x: FeatureMaps) -> BlurredMaps:
        if self.compute.cpu_kernels or self.compute.accelerator:
            y = _blur_by_slices(self.compute.apply_barrier(x), self.stride, x.shape[1:3])
            return self.compute.apply_barrier(y)
        channel_count = x.shape[3]
        kernel = np.tile(BINOMIAL_FILTER[:, :, None, None], channel_count).astype(x.dtype)
        return convolve(x, jnp.asarray(kernel), self.stride, 1, group_count=channel_count)


def _filter_padded(padded: FeatureMaps, stride: int) -> BlurredMaps:
    batch_size, height, width, channel_count = padded.shape
    terms = (
        BINOMIAL_FILTER[top, left]
        * jax.lax.slice(
            padded,
            (0, top, left, 0),
            (batch_size, height - 2 + top, width - 2 + left, channel_count),
            (1, stride, stride, 1),
        ).astype(jnp.float32)
        for top, left in product(range(3), repeat=2)
    )
    return jnp.asarray(sum(terms), padded.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _blur_by_slices(x: FeatureMaps, stride: int, input_shape: tuple[int, ...]) -> BlurredMaps:
    """`input_shape` is the height and width of `x`, which the backward pass needs."""
    return _filter_padded(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), stride)


def _run_forward(
    x: FeatureMaps, stride: int, input_shape: tuple[int, ...]
) -> tuple[BlurredMaps, None]:
    return _blur_by_slices(x, stride, input_shape), None


def _run_backward(
    stride: int, input_shape: tuple[int, ...], _: None, output_grad: BlurredMaps
) -> tuple[FeatureMaps]:
    """The filter is symmetric, so its transpose filters `output_grad` dilated by `stride`."""
    spatial_padding = [(1, 1 + (length - 1) % stride, stride - 1) for length in input_shape]
    dilated = jax.lax.pad(
        output_grad, jnp.zeros((), output_grad.dtype), [(0, 0, 0), *spatial_padding, (0, 0, 0)]
    )
    return (_filter_padded(dilated, 1),)


_blur_by_slices.defvjp(_run_forward, _run_backward)
