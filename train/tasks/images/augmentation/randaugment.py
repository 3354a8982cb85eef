"""RandAugment on one image.

Under `vmap`, `lax.switch` computes every branch. The operations therefore share a few branches:
all geometric operations are one warp, and all that map a value to a value are one lookup table.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from . import operations as ops
from .operations import Matrix, PackedImage, Scalar, Table
from .parameters import BatchArray, RandAugmentLayers
from .policies import Operation, Policy

WARP_OPERATIONS = tuple(Operation)[Operation.ROTATE : Operation.TRANSLATE_Y + 1]
TABLE_OPERATIONS = tuple(Operation)[Operation.AUTOCONTRAST : Operation.CONTRAST + 1]


def apply_randaugment(image: PackedImage, layers: RandAugmentLayers, policy: Policy) -> PackedImage:
    """Apply the sampled `layers` to `image` in order, with the conventions of `policy`."""

    def scan_layer(image: PackedImage, layer: RandAugmentLayers) -> tuple[PackedImage, None]:
        return _apply_layer(image, layer, policy), None

    return jax.lax.scan(scan_layer, image, layers)[0]


def _apply_layer(image: PackedImage, layer: RandAugmentLayers, policy: Policy) -> PackedImage:
    operation, argument, center = layer
    size = len(image)
    fill_color = ops.pack_channels(policy.fill_color)

    def apply_warp() -> PackedImage:
        matrix = _create_matrix(operation, argument, size, policy)
        return ops.warp_image(image, matrix, policy.interpolation, fill_color)

    def apply_table() -> PackedImage:
        return ops.apply_table(image, _create_table(image, operation, argument, policy))

    def apply_cutout() -> PackedImage:
        assert center is not None
        box = center[:, None] + jnp.array([-1, 1]) * argument.astype(jnp.int32)
        return jnp.where(ops.create_box_mask(box, size), fill_color, image)

    branches = {
        (Operation.IDENTITY,): lambda: image,
        WARP_OPERATIONS: apply_warp,
        TABLE_OPERATIONS: apply_table,
        (Operation.COLOR,): lambda: ops.enhance_image(image, ops.compute_luma(image), argument),
        (Operation.SHARPNESS,): lambda: ops.sharpen_image(image, argument),
    }
    if Operation.CUTOUT in policy.ranges:
        branches[(Operation.CUTOUT,)] = apply_cutout
    return _run_branch(operation, branches)


def _run_branch(
    operation: Int[BatchArray, ""], branches: dict[tuple[Operation, ...], Callable[[], Array]]
) -> Array:
    """Return the result of the branch whose key holds `operation`, or else of the first one."""
    branch_indices = np.zeros(len(Operation), np.int32)
    for index, operations in enumerate(branches):
        branch_indices[list(operations)] = index
    return jax.lax.switch(jnp.asarray(branch_indices)[operation], list(branches.values()))


def _create_matrix(
    operation: Int[BatchArray, ""], argument: Scalar, size: int, policy: Policy
) -> Matrix:
    degrees, shear_x, shear_y, shift_x, shift_y = (
        jnp.where(operation == candidate, argument, 0) for candidate in WARP_OPERATIONS
    )
    origin = policy.shear_origin
    # At most one of the five is nonzero, so the sum equals the composition.
    return ops.create_rotation_matrix(degrees, size) + jnp.array(
        [[0, shear_x, shift_x - origin * shear_x], [shear_y, 0, shift_y - origin * shear_y]]
    )


def _create_table(
    image: PackedImage, operation: Int[BatchArray, ""], argument: Scalar, policy: Policy
) -> Table:
    values = jnp.broadcast_to(jnp.arange(256), (3, 256))
    integer = argument.astype(jnp.int32)

    def create_blend_table(base: Array | int) -> Table:
        return jnp.astype(ops.blend_values(base, values, argument), jnp.int32)

    def create_contrast_table() -> Table:
        pivot = policy.contrast_pivot
        return create_blend_table(ops.compute_mean_luma(image) if pivot is None else pivot)

    def create_equalize_table() -> Table:
        return ops.create_equalize_table(ops.count_values(image, operation == Operation.EQUALIZE))

    branches = {
        (Operation.INVERT,): lambda: 255 - values,
        (Operation.POSTERIZE,): lambda: values & (0xFF00 >> integer),
        (Operation.SOLARIZE,): lambda: jnp.where(values < integer, values, 255 - values),
        (Operation.SOLARIZE_ADD,): lambda: jnp.where(values < 128, values + integer, values),
        (Operation.BRIGHTNESS,): lambda: create_blend_table(0),
        (Operation.CONTRAST,): create_contrast_table,
        (Operation.AUTOCONTRAST,): lambda: ops.create_autocontrast_table(image),
        (Operation.EQUALIZE,): create_equalize_table,
    }
    return _run_branch(operation, branches)
