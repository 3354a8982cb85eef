"""Cropping and resizing on an accelerator, as two batched matrix products."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt8

from .augmentation.parameters import BatchArray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceCrop:
    """The region of each canvas in a batch that the step resizes to `size` x `size` pixels."""

    boxes: Int[BatchArray, "batch 4"]  # top, left, height and width on the canvas
    is_transposed: Bool[BatchArray, "batch"]  # whether the canvas holds the image's transpose
    size: int = field(metadata={"static": True})  # of the output; each value is another program


def crop_and_resize(
    canvases: UInt8[BatchArray, "batch height width 3"],
    crop: DeviceCrop,
    dtype: DTypeLike = jnp.float32,
) -> UInt8[Array, "batch size size 3"]:
    """Return the regions `crop` of `canvases`, resized in `dtype`.

    The filter is that of torchvision's antialiased bilinear `resized_crop`.
    """
    top, left, height, width = crop.boxes.T
    row_weights = _compute_weights(top, height, canvases.shape[1], crop.size).astype(dtype)
    column_weights = _compute_weights(left, width, canvases.shape[2], crop.size).astype(dtype)
    # Centering halves the magnitude, and with it the rounding error of bfloat16.
    pixels = jnp.einsum("bih,bhwc->biwc", row_weights, canvases.astype(dtype) - 128)
    pixels = jnp.einsum("bjw,biwc->bijc", column_weights, pixels)
    pixels = jnp.rint(pixels.astype(jnp.float32) + 128).clip(0, 255).astype(jnp.uint8)
    return jnp.where(crop.is_transposed[:, None, None, None], pixels.swapaxes(1, 2), pixels)


def _compute_weights(
    starts: Int[BatchArray, "batch"],
    lengths: Int[BatchArray, "batch"],
    input_size: int,
    output_size: int,
) -> Float[Array, "batch output input"]:
    """Return a triangle filter, widened by the shrink factor and limited to the box."""
    lengths = lengths[:, None, None]
    scales = lengths / output_size
    positions = jnp.arange(input_size) + 0.5 - starts[:, None, None]
    centers = (jnp.arange(output_size)[:, None] + 0.5) * scales
    weights = jnp.maximum(0, 1 - jnp.abs(positions - centers) / jnp.maximum(scales, 1))
    weights = jnp.where((positions > 0) & (positions < lengths), weights, 0)
    return weights / weights.sum(2, keepdims=True)
