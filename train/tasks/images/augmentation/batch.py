"""Augmentation of a batch inside the training step, as pure functions of sampled parameters."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float, UInt8

from .....models.vision.staged import Images
from ....config.settings import Augment
from . import operations as ops
from .parameters import AugmentParameters, BatchArray
from .policies import POLICIES
from .randaugment import apply_randaugment

Pixels = UInt8[BatchArray, "batch size size 3"]
Targets = Float[BatchArray, "batch classes"]


def augment_pixels(pixels: Pixels, parameters: AugmentParameters, augment: Augment) -> Pixels:
    """Return `pixels` with the operations that `augment` enables, applied with `parameters`.

    Their order is flip, shift, rotation, brightness, contrast and RandAugment.
    """
    pixels = _flip_and_shift(pixels, parameters, augment)
    if not (augment.rotation or augment.brightness or augment.contrast or augment.randaugment):
        return pixels

    def transform_row(row: tuple[ops.PackedImage, AugmentParameters]) -> ops.PackedImage:
        return _transform_image(*row, augment)

    # A CPU loops over the images, and so computes only the operations that each one selects.
    images = jax.lax.platform_dependent(
        (ops.pack_pixels(pixels), parameters),
        cpu=partial(jax.lax.map, transform_row),
        default=jax.vmap(transform_row),
    )
    return ops.unpack_pixels(images)


def _flip_and_shift(pixels: Pixels, parameters: AugmentParameters, augment: Augment) -> Pixels:
    is_flipped, shifts = parameters.is_flipped, parameters.shifts
    if shifts is None:
        if is_flipped is None:
            return pixels
        return jnp.where(is_flipped[:, None, None, None], pixels[:, :, ::-1], pixels)
    row_count, size = pixels.shape[:2]
    last_index = size - 1
    indices = jnp.arange(size) - shifts[:, :, None]
    if augment.translation_padding == "reflect":
        indices = jnp.abs(last_index - jnp.abs(last_index - jnp.abs(indices)))
    rows, columns = jnp.unstack(indices.clip(0, last_index), axis=1)
    if is_flipped is not None:
        columns = jnp.where(is_flipped[:, None], last_index - columns, columns)
    rows += size * jnp.arange(row_count)[:, None]
    sources = jnp.reshape(pixels, (-1, 3)).at[size * rows[:, :, None] + columns[:, None]]
    return sources.get(mode="promise_in_bounds", wrap_negative_indices=False)


@partial(jax.jit, static_argnames="augment")  # traced once for both platforms' branches
def _transform_image(
    image: ops.PackedImage, parameters: AugmentParameters, augment: Augment
) -> ops.PackedImage:
    if parameters.angles is not None:
        matrix = ops.create_rotation_matrix(parameters.angles, len(image))
        image = ops.warp_image(image, matrix, "bilinear", ops.compute_border_color(image))
        image = jax.lax.optimization_barrier(image)  # otherwise each reader repeats the warp
    if parameters.brightness_factors is not None:
        image = ops.enhance_image(image, 0, parameters.brightness_factors)
    if parameters.contrast_factors is not None:
        image = ops.enhance_image(image, ops.compute_mean_luma(image), parameters.contrast_factors)
    if parameters.randaugment is not None:
        policy = POLICIES[augment.randaugment_policy]
        image = apply_randaugment(image, parameters.randaugment, policy)
    return image


def mix_images(
    images: Images, targets: Targets, parameters: AugmentParameters, augment: Augment
) -> tuple[Images, Targets]:
    """Return `images` and `targets` with the operations that `augment` enables.

    Random erasing (Zhong et al., 2020) comes first, then mixup (Zhang et al., 2018) or CutMix (Yun
    et al., 2019) with the previous row. `images` are normalized, so 0 is the mean color.
    `parameters` holds the sampled boxes and weights.
    """
    size = images.shape[1]
    if parameters.erased_boxes is not None:
        images = jnp.where(ops.create_box_mask(parameters.erased_boxes, size)[..., None], 0, images)
    if not (augment.mixup or augment.cutmix):
        return images, targets
    weights = jnp.zeros((len(images), 1, 1))
    if parameters.mixup_weights is not None:
        weights += parameters.mixup_weights[:, None, None]
    if parameters.cutmix_boxes is not None:
        weights = jnp.where(ops.create_box_mask(parameters.cutmix_boxes, size), 1, weights)
    mixed_images = images + weights[..., None] * (jnp.roll(images, 1, 0) - images)
    mixed_targets = targets + weights.mean((1, 2))[:, None] * (jnp.roll(targets, 1, 0) - targets)
    return mixed_images.astype(images.dtype), mixed_targets
