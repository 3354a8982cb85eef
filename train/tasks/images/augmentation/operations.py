"""Pillow's operations on one image, in JAX.

An image is packed as one uint32 for each pixel, so that a gather reads all three channels at once
and no array has a minor axis of length 3. As in Pillow, a warp truncates and a blend rounds.
"""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8, UInt32

from .parameters import BatchArray, Boxes
from .policies import Interpolation

PackedImage = UInt32[Array, "size size"]
PackedColor = UInt32[Array, ""]
Matrix = Float[Array, "2 3"]  # from an output (x, y, 1) to the input (x, y); centers are at 0.5
Table = Int[Array, "3 256"]  # each channel's output for each input value
Scalar = Float[BatchArray, ""]


def pack_channels(channels: Iterable[ArrayLike]) -> UInt32[Array, "*shape"]:
    """Clip the red, green and blue `channels` to [0, 255], truncate them, and pack them."""
    red, green, blue = (jnp.clip(channel, 0, 255).astype(jnp.int32) for channel in channels)
    return (red | green << 8 | blue << 16).astype(jnp.uint32)


def unpack_channels(image: UInt32[Array, "*shape"]) -> list[Int[Array, "*shape"]]:
    return [(image >> shift & 255).astype(jnp.int32) for shift in (0, 8, 16)]


def pack_pixels(pixels: UInt8[BatchArray, "*shape 3"]) -> UInt32[Array, "*shape"]:
    return pack_channels(jnp.unstack(pixels, axis=-1))


def unpack_pixels(image: UInt32[Array, "*shape"]) -> UInt8[Array, "*shape 3"]:
    return (image[..., None] >> jnp.array([0, 8, 16], jnp.uint32)).astype(jnp.uint8)


def create_box_mask(boxes: Boxes, size: int) -> Bool[Array, "*batch size size"]:
    """Return a `size` x `size` mask that is true inside each of `boxes`."""
    in_range = (jnp.arange(size) >= boxes[..., :1]) & (jnp.arange(size) < boxes[..., 1:])
    return in_range[..., 0, :, None] & in_range[..., 1, None, :]


def create_rotation_matrix(degrees: Scalar, size: int) -> Matrix:
    """Return the counterclockwise rotation by `degrees` about the center of a `size` square."""
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    center = size / 2
    return jnp.array([[cos, -sin, center * (1 - cos + sin)], [sin, cos, center * (1 - cos - sin)]])


def warp_image(
    image: PackedImage, matrix: Matrix, interpolation: Interpolation, fill_color: PackedColor
) -> PackedImage:
    """Return Pillow's affine `Image.transform` of `image` by `matrix`, with `interpolation`.

    Pixels that map outside the image get `fill_color`, and taps outside it read its nearest pixel.
    """
    size = len(image)
    centers = jnp.arange(size) + 0.5
    x, y = (row[0] * centers + row[1] * centers[:, None] + row[2] for row in matrix)
    is_inside = (x >= 0) & (x < size) & (y >= 0) & (y < size)
    columns, column_weights = _compute_taps(x, size, interpolation)
    rows, row_weights = _compute_taps(y, size, interpolation)

    def read_pixels(row: Array, column: Array) -> PackedImage:
        indices = row * size + column
        return image.ravel().at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    if interpolation == "nearest":
        return jnp.where(is_inside, read_pixels(rows[0], columns[0]), fill_color)
    row_values = [
        _interpolate(
            [unpack_channels(read_pixels(row, column)) for column in columns], column_weights
        )
        for row in rows
    ]
    return jnp.where(is_inside, pack_channels(_interpolate(row_values, row_weights)), fill_color)


def _compute_taps(
    coordinates: Float[Array, "size size"], size: int, interpolation: Interpolation
) -> tuple[list[Array], list[Array]]:
    """Return the indices of the taps along one axis, and the weights of all but the first."""
    if interpolation == "nearest":
        return [jnp.floor(coordinates).astype(jnp.int32).clip(0, size - 1)], []
    base = jnp.floor(coordinates - 0.5)
    t = coordinates - 0.5 - base
    weights = {1: t}
    if interpolation == "bicubic":  # Keys' kernel with a = -1
        weights = {-1: -t * (1 - t) ** 2, 1: t * (1 + t - t * t), 2: t * t * (t - 1)}
    indices = [(base.astype(jnp.int32) + offset).clip(0, size - 1) for offset in (0, *weights)]
    return indices, list(weights.values())


def _interpolate(taps: Sequence[Sequence[Array]], weights: Sequence[Array]) -> list[Array]:
    """Sum each channel's differences from the first tap, so that a constant region stays exact."""
    return [
        first + sum(weight * (value - first) for weight, value in zip(weights, others, strict=True))
        for first, *others in zip(*taps, strict=True)
    ]


def compute_border_color(image: PackedImage) -> PackedColor:
    """Return the median color of the border of `image`, which extends a plain background."""
    border = jnp.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    values = jnp.stack(unpack_channels(border))
    medians = jnp.zeros(3, jnp.int32)
    for bit in reversed(range(8)):  # a binary search is faster than a sort
        candidates = medians | 1 << bit
        lower_counts = (values < candidates[:, None]).sum(1)
        medians = jnp.where(lower_counts <= len(border) // 2, candidates, medians)
    return pack_channels(medians)


def blend_values(base: Array | int, values: Array, factor: Scalar) -> BatchArray:
    """Return `base` for a `factor` of 0 and `values` for 1, plus 0.5 so that truncation rounds."""
    return base + factor * (values - base) + 0.5


def enhance_image(image: PackedImage, base: Array | int, factor: Scalar) -> PackedImage:
    """Blend each channel of `image` with `base`, by Pillow's enhancement `factor`.

    `base` is 0 for brightness, the mean luma for contrast, and the luma for color.
    """
    return pack_channels(blend_values(base, values, factor) for values in unpack_channels(image))


def compute_luma(image: PackedImage) -> Int[Array, "size size"]:
    """Return Pillow's mode `L`: ITU-R 601 luma in 16-bit fixed point."""
    red, green, blue = unpack_channels(image)
    return (19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16


def compute_mean_luma(image: PackedImage) -> Int[Array, ""]:
    total = compute_luma(image).sum(dtype=jnp.uint32)  # 255 * 4096**2 overflows int32
    return ((total + image.size // 2) // image.size).astype(jnp.int32)


def sharpen_image(image: PackedImage, factor: Scalar) -> PackedImage:
    """Blend `image` by `factor` with Pillow's `SMOOTH` filter of it, except at the border."""
    size = len(image)
    windows = [
        unpack_channels(image[row : size - 2 + row, column : size - 2 + column])
        for row in range(3)
        for column in range(3)
    ]
    interior = pack_channels(
        blend_values(jnp.round((sum(taps) + 4 * taps[4]) / 13), taps[4], factor)
        for taps in zip(*windows, strict=True)
    )
    is_interior = create_box_mask(jnp.array([[1, size - 1]] * 2), size)
    return jnp.where(is_interior, jnp.pad(interior, 1), image)


def apply_table(image: PackedImage, table: Table) -> PackedImage:
    """Map each channel of `image` through its row of the lookup `table`."""
    table = jax.lax.optimization_barrier(table)  # otherwise XLA may recompute it for each pixel
    return pack_channels(
        row.at[values].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for row, values in zip(table, unpack_channels(image), strict=True)
    )


def create_autocontrast_table(image: PackedImage) -> Table:
    """Return the table that stretches each channel of `image` to [0, 255]."""
    channels = unpack_channels(image)
    values = jnp.arange(256)
    low = jnp.stack([channel.min() for channel in channels])[:, None]
    high = jnp.stack([channel.max() for channel in channels])[:, None]
    return jnp.where(high > low, (values - low) * 255 // jnp.maximum(high - low, 1), values)


def count_values(image: PackedImage, is_enabled: Bool[BatchArray, ""]) -> Int[Array, "3 256"]:
    """Return the histogram of each channel of `image`, or zeros unless `is_enabled`.

    Under `vmap` this runs for every image. The indices of a disabled image are out of bounds, so a
    GPU issues none of its atomic additions.
    """
    bins = jnp.stack(unpack_channels(image)) + 256 * jnp.arange(3)[:, None, None]
    bins = jnp.where(is_enabled, bins, 3 * 256).ravel()
    counts = jnp.zeros(3 * 256, jnp.int32).at[bins].add(1, mode="drop", wrap_negative_indices=False)
    return counts.reshape(3, 256)


def create_equalize_table(histograms: Int[Array, "3 256"]) -> Table:
    """Return the table of Pillow's `ImageOps.equalize` for an image with these `histograms`."""
    lower_counts = histograms.cumsum(1) - histograms
    step = jnp.where(histograms > 0, lower_counts, 0).max(1, keepdims=True) // 255
    return jnp.where(step > 0, (lower_counts + step // 2) // jnp.maximum(step, 1), jnp.arange(256))
