"""Pooling windows as strided slices, and max pooling whose gradient reads a stored argmax."""

from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

from .arrays import FeatureMaps, divide_ceil
from .compute import Compute

PooledMaps = Float[Array, "batch rows columns channels"]
Argmax = Int8[Array, "batch rows columns channels"]  # the row-major index within each window


class PoolWindows(NamedTuple):
    """The static geometry of one pooling call."""

    size: int
    stride: int
    padding: int
    input_shape: tuple[int, ...]  # height and width
    output_shape: tuple[int, ...]
    compute: Compute

    def pad_input(self, x: FeatureMaps, fill_value: float) -> Array:
        """Pad `x` with `fill_value`, so that every window is in bounds."""
        pad_widths = []
        for length, window_count in zip(self.input_shape, self.output_shape, strict=True):
            last_window_end = (window_count - 1) * self.stride + self.size - self.padding
            pad_widths.append((self.padding, max(0, last_window_end - length)))
        return jnp.pad(x, [(0, 0), *pad_widths, (0, 0)], constant_values=fill_value)

    def slice_taps(self, x: FeatureMaps, fill_value: float) -> list[PooledMaps]:
        """Return a strided slice of `x`, padded with `fill_value`, for each offset in the window.

        The slices are in float32, whose maximum is faster on a CPU.
        """
        padded = self.pad_input(x, fill_value)
        if fill_value != 0:
            padded = self.compute.apply_barrier(padded)
        step = self.stride
        height, width = ((window_count - 1) * step + 1 for window_count in self.output_shape)
        return [
            padded[:, top : top + height : step, left : left + width : step].astype(jnp.float32)
            for top, left in product(range(self.size), repeat=2)
        ]


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def max_pool_with_argmax(x: FeatureMaps, windows: PoolWindows) -> PooledMaps:
    """Return the maximum of `x` in each of `windows`. The first maximum receives the gradient."""
    return _run_forward(x, windows)[0]


def _run_forward(x: FeatureMaps, windows: PoolWindows) -> tuple[PooledMaps, Argmax]:
    taps = windows.slice_taps(x, -np.inf)
    pooled = windows.compute.apply_barrier(reduce(jnp.maximum, taps).astype(x.dtype))
    argmax = jnp.zeros(pooled.shape, jnp.int8)
    for index in reversed(range(len(taps))):  # a tie resolves to the lowest index
        argmax = jnp.where(taps[index] == pooled, jnp.int8(index), argmax)
    if windows.compute.accelerator:  # one kernel then writes both
        return jax.lax.optimization_barrier((pooled, argmax))
    return pooled, jax.lax.optimization_barrier(argmax)


def _run_backward(
    windows: PoolWindows, argmax: Argmax, output_grad: PooledMaps
) -> tuple[FeatureMaps]:
    """Give each pixel the summed gradient of the windows whose argmax it is.

    The input is viewed as blocks of stride x stride pixels. Block i overlaps the windows i + shift.
    """
    size, stride, padding, (height, width), output_shape, compute = windows
    row_count = divide_ceil(height, stride)
    column_count = divide_ceil(width, stride)
    shifts = range(-((size - 1 - padding) // stride), (stride - 1 + padding) // stride + 1)
    spatial_padding = [
        (-shifts[0], block_count + shifts[-1] - window_count, 0)
        for block_count, window_count in zip((row_count, column_count), output_shape, strict=True)
    ]
    padding_config = [(0, 0, 0), *spatial_padding, (0, 0, 0)]
    argmax, output_grad = compute.apply_barrier(
        [
            jax.lax.pad(array, jnp.zeros((), array.dtype), padding_config)
            for array in (argmax, output_grad)
        ]
    )
    terms = []
    for (top, row_shift), (left, column_shift) in product(enumerate(shifts), repeat=2):
        # The coordinates of a block's pixels within the window at this shift.
        row = np.arange(stride) + padding - row_shift * stride
        column = np.arange(stride) + padding - column_shift * stride
        is_inside = ((row >= 0) & (row < size))[:, None] & (column >= 0) & (column < size)
        tap_index = np.where(is_inside, row[:, None] * size + column, -1).astype(np.int8)
        shifted = np.s_[:, top : top + row_count, None, left : left + column_count, None]
        is_argmax = argmax[shifted] == tap_index[:, None, :, None]
        terms.append(jnp.where(is_argmax, output_grad[shifted].astype(jnp.float32), 0))
    blocks = compute.apply_barrier(reduce(jnp.add, terms).astype(output_grad.dtype))
    x_grad = blocks.reshape(len(blocks), row_count * stride, column_count * stride, -1)
    return (x_grad[:, :height, :width],)


max_pool_with_argmax.defvjp(_run_forward, _run_backward)
