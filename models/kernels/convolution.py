"""2-D convolution: the plain formula, and forward and backward passes that are tuned for CPUs."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from . import winograd
from .arrays import FeatureMaps, divide_ceil
from .compute import Compute
from .products import matmul
from .windows import extract_patches

Kernel = Float[Array, "size size channels out_channels"]
OutputMaps = Float[Array, "batch rows columns out_channels"]


def convolve(
    x: FeatureMaps,
    kernel: Float[Array, "_ _ _ out_channels"],
    stride: int,
    padding: int | Sequence[tuple[int, int]],
    *,
    group_count: int = 1,
) -> OutputMaps:
    """Return y(i, j) = sum over m, n of x(stride * i + m, stride * j + n) kernel(m, n).

    Args:
        x: The input, in NHWC layout.
        kernel: The filters, in HWIO layout.
        stride: The step along both spatial axes.
        padding: The zeros on every side, or a (before, after) pair for each spatial axis.
        group_count: The number of channel groups, each of which has its own filters.
    """
    if isinstance(padding, int):
        padding = [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=group_count,
    )


def convolve_forward_on_cpu(
    x: FeatureMaps,
    kernel: Kernel,
    stride: int,
    padding: int,
    compute: Compute,
    winograd_kernel: Array | None = None,
) -> OutputMaps:
    """Compute `convolve` by the fastest CPU algorithm for these shapes, with no custom gradient.

    `winograd_kernel` is `winograd.transform_kernel(kernel)`, if the caller has precomputed it.
    """
    if winograd.supports_kernel(kernel, stride, padding) and winograd.has_enough_tiles(x):
        if winograd_kernel is None:
            return winograd.convolve(x, winograd.transform_kernel(kernel))
        return winograd.convolve(x, winograd_kernel)
    size, _, in_channels, out_channels = kernel.shape
    output_pixel_count = x.shape[1] * x.shape[2] // stride**2
    if compute.onednn:
        use_matmul = False
    elif x.dtype == jnp.bfloat16:  # XLA's convolution would compute in float32
        use_matmul = size == 1 or in_channels >= 32
    else:  # on 2x2 feature maps, XLA's convolution is 70 times slower than a matrix product
        use_matmul = size == 1 or (in_channels >= 128 and output_pixel_count <= 49)
    if not use_matmul:
        return convolve(x, kernel, stride, padding)
    patches = extract_patches(x, size, stride, padding)
    y = matmul(
        patches.reshape(-1, size**2 * in_channels), kernel.reshape(-1, out_channels), compute
    )
    return y.reshape(*patches.shape[:3], out_channels).astype(x.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def convolve_on_cpu(
    x: FeatureMaps, kernel: Kernel, stride: int, padding: int, compute: Compute
) -> OutputMaps:
    """Compute `convolve(x, kernel, stride, padding)`, with both passes tuned for `compute`."""
    return convolve_forward_on_cpu(x, kernel, stride, padding, compute)


def _run_forward(
    x: FeatureMaps, kernel: Kernel, stride: int, padding: int, compute: Compute
) -> tuple[OutputMaps, tuple[FeatureMaps, Kernel]]:
    x, kernel = compute.apply_barrier((x, kernel))
    y = compute.apply_barrier(convolve_forward_on_cpu(x, kernel, stride, padding, compute))
    return y, (x, kernel)


def _run_backward(
    stride: int,
    padding: int,
    compute: Compute,
    residuals: tuple[FeatureMaps, Kernel],
    output_grad: OutputMaps,
) -> tuple[FeatureMaps, Kernel]:
    x, kernel = residuals
    size = len(kernel)
    output_grad = compute.apply_barrier(output_grad)
    if stride == 1:  # a forward pass with the kernel flipped and its channel axes swapped
        flipped = compute.apply_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
        x_grad = convolve_forward_on_cpu(output_grad, flipped, 1, size - 1 - padding, compute)
    else:
        x_grad = _compute_strided_input_grad(output_grad, kernel, stride, padding, x.shape)
    if compute.onednn and size == stride == 1:
        kernel_grad = _compute_pointwise_kernel_grad(x, output_grad)
    elif compute.onednn:
        kernel_grad = _compute_kernel_grad_by_convolution(x, output_grad, size, stride, padding)
    elif winograd.supports_kernel(kernel, stride, padding) and winograd.has_enough_tiles(x):
        kernel_grad = winograd.compute_kernel_grad(x, output_grad)
    else:
        kernel_grad = _compute_kernel_grad(x, output_grad, size, stride, padding, compute)
    return compute.apply_barrier(x_grad), compute.apply_barrier(kernel_grad)


convolve_on_cpu.defvjp(_run_forward, _run_backward)


def _compute_strided_input_grad(
    output_grad: OutputMaps, kernel: Kernel, stride: int, padding: int, input_shape: tuple[int, ...]
) -> FeatureMaps:
    """Use a polyphase decomposition, which skips the zeros of XLA's dilated `output_grad`.

    Input rows that are `stride` apart (one phase) use the same taps, and so share one small
    convolution. Its output channels hold `stride` horizontally adjacent pixels.
    """
    batch_size, height, width, channel_count = input_shape
    size = len(kernel)
    row_count = divide_ceil(height, stride)
    column_count = divide_ceil(width, stride)
    # Split a tap's offset from its window's origin into whole strides and a remainder.
    pad_before = -padding % stride
    pad_after = (padding - size) % stride
    polyphase = jnp.pad(kernel, [(pad_before, pad_after)] * 2 + [(0, 0)] * 2)
    tap_count = len(polyphase) // stride
    polyphase = polyphase.reshape(tap_count, stride, tap_count, stride * channel_count, -1)
    polyphase = polyphase[::-1, :, ::-1].mT
    left = tap_count - 1 - divide_ceil(padding, stride)
    phases = []
    for phase in range(stride):
        taps = [
            tap
            for tap in range(tap_count)
            if 0 <= (tap_count - 1 - tap) * stride + phase - pad_before < size
        ]
        if not taps:
            shape = (batch_size, row_count, column_count, stride * channel_count)
            phases.append(jnp.zeros(shape, output_grad.dtype))
            continue
        top = left - taps[0]
        pad_widths = [
            (top, row_count + len(taps) - 1 - output_grad.shape[1] - top),
            (left, column_count + tap_count - 1 - output_grad.shape[2] - left),
        ]
        phase_kernel = jax.lax.optimization_barrier(polyphase[taps[0] : taps[-1] + 1, phase])
        phases.append(convolve(output_grad, phase_kernel, 1, pad_widths))
    phases = jax.lax.optimization_barrier(phases)
    interleaved = jnp.concatenate(
        [phase.reshape(batch_size * row_count, -1) for phase in phases], 1
    )
    x_grad = interleaved.reshape(
        batch_size, row_count * stride, column_count * stride, channel_count
    )
    return x_grad[:, :height, :width]


def _compute_pointwise_kernel_grad(x: FeatureMaps, output_grad: OutputMaps) -> Kernel:
    """Split a long reduction into a small matrix into chunks, so that cores share the work."""
    chunk_count = math.gcd(len(x), 8) if x.size // x.shape[3] > 10_000 else 1
    x_chunks = x.reshape(chunk_count, -1, x.shape[3])
    grad_chunks = output_grad.reshape(chunk_count, -1, output_grad.shape[3])
    return jnp.einsum("pki,pko->pio", x_chunks, grad_chunks).sum(0)[None, None]


def _compute_kernel_grad_by_convolution(
    x: FeatureMaps, output_grad: OutputMaps, size: int, stride: int, padding: int
) -> Kernel:
    """Use a forward convolution whose channel axis is the batch and whose kernel is `output_grad`.

    The width and channel axes of `x` are flattened, so that the result is `size * channel_count`
    wide and fills the vector registers. No patches are copied.
    """
    batch_size, height, width, channel_count = x.shape
    # How far the last window extends past `x`. If this is negative, no window reads the remainder.
    bottom, right = (
        (window_count - 1) * stride + size - length - padding
        for window_count, length in zip(output_grad.shape[1:3], (height, width), strict=True)
    )
    cropped = x[:, : height + bottom, : width + right]
    batch_last = cropped.reshape(batch_size, -1).T.reshape(1, cropped.shape[1], -1, batch_size)
    kernel_grad = jax.lax.conv_general_dilated(
        jax.lax.optimization_barrier(batch_last),
        output_grad,
        (1, 1),
        [(padding, max(bottom, 0)), (padding * channel_count, max(right, 0) * channel_count)],
        rhs_dilation=(stride, stride * channel_count),
        dimension_numbers=("NHWC", "IHWO", "NHWC"),
    )
    return jax.lax.optimization_barrier(kernel_grad).reshape(size, size, channel_count, -1)


def _compute_kernel_grad(
    x: FeatureMaps, output_grad: OutputMaps, size: int, stride: int, padding: int, compute: Compute
) -> Kernel:
    """Use one matrix product over patches. XLA's own gradient is two to four times slower."""
    in_channels = x.shape[3]
    out_channels = output_grad.shape[3]
    if stride > 1 and in_channels < 16:
        return _compute_stem_kernel_grad(x, output_grad, size, stride, padding, compute)
    patches = extract_patches(x, size, stride, padding).reshape(-1, size * size * in_channels)
    transposed = matmul(output_grad.reshape(-1, out_channels).T, patches, compute).astype(x.dtype)
    return jax.lax.optimization_barrier(transposed).T.reshape(size, size, in_channels, out_channels)


def _compute_stem_kernel_grad(
    x: FeatureMaps, output_grad: OutputMaps, size: int, stride: int, padding: int, compute: Compute
) -> Kernel:
    """Apply space-to-depth by `stride` first, since gathering pixels of few channels is slow."""
    batch_size, _, _, channel_count = x.shape
    tap_count = divide_ceil(size, stride)
    row_count, column_count = (length + tap_count - 1 for length in output_grad.shape[1:3])
    pad_width = (padding, padding + stride)
    padded = jnp.pad(x, [(0, 0), pad_width, pad_width, (0, 0)])
    cropped = padded[:, : row_count * stride, : column_count * stride]
    blocks = cropped.reshape(batch_size, row_count, stride, column_count, -1)
    folded = blocks.swapaxes(2, 3).reshape(batch_size, row_count, column_count, -1)
    grad = _compute_kernel_grad(folded, output_grad, tap_count, 1, 0, compute)
    grad = grad.reshape(tap_count, tap_count, stride, stride, channel_count, -1).swapaxes(1, 2)
    return grad.reshape(tap_count * stride, tap_count * stride, channel_count, -1)[:size, :size]
