"""Pooling over space and over channels."""

from functools import reduce
from typing import Literal, get_args

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ..kernels.arrays import FeatureMaps, divide_ceil
from ..kernels.compute import TunedLayer
from ..kernels.pooling import PooledMaps, PoolWindows, max_pool_with_argmax

PoolKind = Literal["max", "average", "min"]


class Pool(TunedLayer):
    """y(i, j) = reduce over m, n < size of x(stride * i + m, stride * j + n), for each channel.

    Args:
        size: The height and width of a window.
        stride: The step along both spatial axes.
        padding: The margin on every side. It is excluded from every reduction, the average too.
        kind: The reduction.
        ceil_mode: Whether to keep a last window that extends past the edge, as Caffe does.
    """

    def __init__(
        self,
        size: int,
        stride: int,
        padding: int = 0,
        *,
        kind: PoolKind = "max",
        ceil_mode: bool = False,
    ) -> None:
        if kind not in get_args(PoolKind):
            choices = ", ".join(get_args(PoolKind))
            raise ValueError(f"pooling must be one of {choices}; got {kind!r}")
        self.size = size
        self.stride = stride
        self.padding = padding
        self.kind = kind
        self.ceil_mode = ceil_mode

    def __call__(self, x: FeatureMaps) -> PooledMaps:
        input_shape = x.shape[1:3]
        output_shape = tuple(self._count_windows(length) for length in input_shape)
        if min(output_shape) < 1:
            raise ValueError(
                f"feature maps of shape {input_shape} are smaller than the pooling size {self.size}"
            )
        windows = PoolWindows(
            self.size, self.stride, self.padding, input_shape, output_shape, self.compute
        )
        if self.kind == "max":
            return self._pool_max(x, windows)
        if self.kind == "min":
            return -self._pool_max(-x, windows)
        sums = reduce(jnp.add, windows.slice_taps(x, 0.0))
        areas = reduce(jnp.add, windows.slice_taps(jnp.ones((1, *input_shape, 1)), 0.0))
        return self.compute.apply_barrier((sums / areas).astype(x.dtype))

    def _count_windows(self, length: int) -> int:
        span = length + 2 * self.padding - self.size
        step_count = divide_ceil(span, self.stride) if self.ceil_mode else span // self.stride
        # No window starts in the trailing padding.
        return min(step_count + 1, divide_ceil(length + self.padding, self.stride))

    def _pool_max(self, x: FeatureMaps, windows: PoolWindows) -> PooledMaps:
        # XLA's own gradient is slow: on a GPU it is a scatter, with 32-bit indices for each axis.
        if self.compute.cpu_kernels or self.compute.accelerator:
            return max_pool_with_argmax(x, windows)
        return nnx.max_pool(
            windows.pad_input(x, -np.inf),
            window_shape=(self.size, self.size),
            strides=(self.stride, self.stride),
        )


def pool_channels(x: FeatureMaps, size: int) -> Float[Array, "batch height width groups"]:
    """Return the maximum of each `size` consecutive channels of `x` (Goodfellow et al., 2013)."""
    return x.reshape(*x.shape[:3], -1, size).max(-1)


def pool_adaptive_average(x: FeatureMaps, size: int) -> Float[Array, "batch size size channels"]:
    """Average `x` over a grid of `size` x `size` cells, which overlap as they do in PyTorch."""
    for axis in (1, 2):
        length = x.shape[axis]
        if length == size:
            continue
        cell, pixel = np.ogrid[:size, :length]
        is_inside = (pixel >= cell * length // size) & (pixel * size < (cell + 1) * length)
        weights = (is_inside / is_inside.sum(1, keepdims=True)).astype(np.float32)
        averages = jnp.tensordot(x.astype(jnp.float32), weights, (axis, 1))
        x = jnp.moveaxis(averages, -1, axis).astype(x.dtype)
    return x
