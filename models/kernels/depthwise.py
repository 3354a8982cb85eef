"""Depthwise convolution for CPUs, where XLA's own is 10 to 50 times slower."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .arrays import FeatureMaps

DepthwiseKernel = Float[Array, "size size 1 channels"]


@jax.custom_vjp
def convolve_depthwise_on_cpu(x: FeatureMaps, kernel: DepthwiseKernel) -> FeatureMaps:
    """Convolve each channel of `x` with its filter in `kernel`, as one fused sum of shifted slices.

    The stride is 1 and the padding is `size // 2`, so the output has the shape of `x`.
    """
    size = len(kernel)
    height, width = x.shape[1:3]
    pad_width = (size // 2, size // 2)
    padded = jnp.pad(x.astype(jnp.float32), [(0, 0), pad_width, pad_width, (0, 0)])
    padded, weights = jax.lax.optimization_barrier((padded, kernel.astype(jnp.float32)))
    terms = (
        padded[:, top : top + height, left : left + width] * weights[top, left]
        for top, left in product(range(size), repeat=2)
    )
    return jax.lax.optimization_barrier(sum(terms, jnp.zeros(())).astype(x.dtype))


def _run_forward(
    x: FeatureMaps, kernel: DepthwiseKernel
) -> tuple[FeatureMaps, tuple[FeatureMaps, DepthwiseKernel]]:
    return convolve_depthwise_on_cpu(x, kernel), (x, kernel)


def _run_backward(
    residuals: tuple[FeatureMaps, DepthwiseKernel], output_grad: FeatureMaps
) -> tuple[FeatureMaps, DepthwiseKernel]:
    """For each kernel row, correlate all input and output columns, then sum the diagonals."""
    x, kernel = residuals
    size = len(kernel)
    _, height, width, channel_count = x.shape
    x_planes = x.astype(jnp.float32).transpose(3, 0, 1, 2)
    grad_planes = output_grad.astype(jnp.float32).transpose(3, 0, 1, 2)
    x_planes = jnp.pad(x_planes, [(0, 0), (0, 0), (size // 2, size // 2), (0, 0)])
    shifted = jnp.stack([x_planes[:, :, top : top + height] for top in range(size)], axis=3)
    x_rows, grad_rows = jax.lax.optimization_barrier(
        (
            shifted.reshape(channel_count, -1, size * width),
            grad_planes.reshape(channel_count, -1, width),
        )
    )
    column_products = jnp.einsum("cka,ckb->cab", x_rows, grad_rows)
    diagonal_masks = [
        np.eye(width, k=size // 2 - left, dtype=np.float32).ravel() for left in range(size)
    ]
    kernel_grad = column_products.reshape(channel_count, size, -1) @ np.stack(diagonal_masks, 1)
    kernel_grad = kernel_grad.transpose(1, 2, 0)
    x_grad = convolve_depthwise_on_cpu(output_grad, kernel[::-1, ::-1])
    return x_grad, kernel_grad[:, :, None].astype(kernel.dtype)


convolve_depthwise_on_cpu.defvjp(_run_forward, _run_backward)
