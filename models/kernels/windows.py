"""Sliding windows as gathers of whole pixels, which XLA's CPU backend copies at memory speed.

Stacking strided slices instead, or transposing, takes several times longer.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from .arrays import FeatureMaps


def get_window_indices(window_count: int, size: int, stride: int) -> Int[Array, "size windows"]:
    """Return the index, along one axis, of each of the `size` taps of `window_count` windows."""
    return jnp.arange(size)[:, None] + stride * jnp.arange(window_count)


def gather_pixels(
    x: Shaped[Array, "batch height width channels"],
    image: Int[Array, "..."],
    row: Int[Array, "..."],
    column: Int[Array, "..."],
    *,
    padded: bool = False,
) -> Shaped[Array, "... channels"]:
    """Return `x[image, row, column]`, for indices that broadcast together.

    With `padded`, an out-of-bounds `row` or `column` reads zeros. Without it, none is allowed.
    """
    batch_size, height, width, channel_count = x.shape
    index = (image * height + row) * width + column
    # The barriers keep the gather in its own kernel. Fused with adjacent operations, it is slow.
    pixels = jax.lax.optimization_barrier(x.reshape(-1, channel_count))
    if padded:  # every padding index points to one appended pixel of zeros
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        index = jnp.where(is_inside, index, batch_size * height * width)
        pixels = jnp.concatenate([pixels, jnp.zeros((1, channel_count), x.dtype)])
    pixels, flat_index = jax.lax.optimization_barrier((pixels, index.ravel()))
    gathered = jax.lax.optimization_barrier(pixels.at[flat_index].get(mode="promise_in_bounds"))
    return gathered.reshape(*index.shape, channel_count)


def extract_patches(
    x: FeatureMaps, size: int, stride: int, padding: int
) -> Float[Array, "batch rows columns size size channels"]:
    """Return the `size` x `size` windows of `x` at this `stride` and zero `padding` (im2col)."""
    if (size, stride, padding) == (1, 1, 0):
        return x[:, :, :, None, None]
    rows, columns = (
        get_window_indices((length + 2 * padding - size) // stride + 1, size, stride).T - padding
        for length in x.shape[1:3]
    )
    images = jnp.arange(len(x)).reshape(-1, 1, 1, 1, 1)
    return gather_pixels(x, images, rows[:, None, :, None], columns[:, None, :], padded=padding > 0)
