"""Sampling of a batch's augmentation parameters on the host, in NumPy."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ....config.settings import Augment
from .policies import MAX_MAGNITUDE, POLICIES, REFERENCE_SIZE, Operation

BatchArray = np.ndarray | Array  # sampled in NumPy on the host, and traced in the step
Boxes = Int[BatchArray, "*batch 2 2"]  # (start, stop) of the rows, then of the columns

ERASED_AREA_RANGE = 0.02, 1 / 3
MAX_ERASED_ASPECT = 1 / 0.3


class RandAugmentLayers(NamedTuple):
    operations: Int[BatchArray, "*batch layers"]  # values of `Operation`
    arguments: Float[BatchArray, "*batch layers"]
    cutout_centers: Int[BatchArray, "*batch layers 2"] | None = None


class AugmentParameters(NamedTuple):
    """A tree with one row for each example. A field is None if its operation is disabled."""

    is_flipped: Bool[BatchArray, "*batch"] | None = None
    shifts: Int[BatchArray, "*batch 2"] | None = None  # down and right, in pixels
    angles: Float[BatchArray, "*batch"] | None = None  # degrees, counterclockwise
    brightness_factors: Float[BatchArray, "*batch"] | None = None
    contrast_factors: Float[BatchArray, "*batch"] | None = None
    randaugment: RandAugmentLayers | None = None
    erased_boxes: Boxes | None = None
    cutmix_boxes: Boxes | None = None
    mixup_weights: Float[BatchArray, "*batch"] | None = None  # of the previous row's image


def sample_parameters(
    augment: Augment,
    indices: Int[np.ndarray, "batch"],
    epochs: Int[np.ndarray, "batch"],
    size: int,
    seed: int,
    step: int,
) -> AugmentParameters:
    """Return the parameters of the whole batch at `step`, for images of `size` x `size` pixels.

    `augment` enables the operations. `indices` and `epochs` give each row's example index and
    epoch. The result is a pure function of the arguments, including `seed`.
    """
    rng = np.random.default_rng([seed, step, 2])
    row_count = len(indices)

    def sample_uniform(center: float, radius: float) -> np.ndarray | None:
        if not radius:
            return None
        return rng.uniform(center - radius, center + radius, row_count).astype(np.float32)

    # Saved runs resume with the same flips and shifts only if those stay first in the stream.
    is_flipped = shifts = layers = erased_boxes = None
    if augment.flip and not augment.alternate_flip:
        is_flipped = rng.random(row_count) < 0.5
    else:
        rng.bit_generator.advance(row_count)  # pyright: ignore[reportAttributeAccessIssue]
        if augment.flip:
            is_flipped = _get_alternating_flips(indices, epochs, seed)
    if augment.translation:
        shifts = _sample_shifts(augment, row_count, size, rng)
    angles = sample_uniform(0, augment.rotation)
    brightness_factors = sample_uniform(1, augment.brightness)
    contrast_factors = sample_uniform(1, augment.contrast)
    if augment.randaugment:
        layers = _sample_layers(augment, row_count, size, rng)
    if augment.erasing:
        erased_boxes = _sample_erased_boxes(augment.erasing, row_count, size, rng)
    cutmix_boxes, mixup_weights = _sample_mixing(augment, row_count, size, rng)
    return AugmentParameters(
        is_flipped,
        shifts,
        angles,
        brightness_factors,
        contrast_factors,
        layers,
        erased_boxes,
        cutmix_boxes,
        mixup_weights,
    )


def _get_alternating_flips(
    indices: Int[np.ndarray, "batch"], epochs: Int[np.ndarray, "batch"], seed: int
) -> Bool[np.ndarray, "batch"]:
    """Return one bit of the SplitMix64 hash of `seed` and each index, negated in odd epochs."""
    hashes = (indices.astype(np.uint64) + (seed << 32)) * 0x9E3779B97F4A7C15
    hashes = (hashes ^ (hashes >> 30)) * 0xBF58476D1CE4E5B9
    hashes = (hashes ^ (hashes >> 27)) * 0x94D049BB133111EB
    return (hashes >= 1 << 63) ^ (epochs % 2 == 1)


def _sample_shifts(
    augment: Augment, row_count: int, size: int, rng: np.random.Generator
) -> Int[np.ndarray, "batch 2"]:
    max_shift = (augment.translation or 0) * size
    if augment.translation_padding == "reflect":  # a random crop of the padded image
        radius = round(max_shift)
        return rng.integers(-radius, radius + 1, (row_count, 2), np.int32)
    return np.rint(rng.uniform(-max_shift, max_shift, (row_count, 2))).astype(np.int32)


def _sample_layers(
    augment: Augment, row_count: int, size: int, rng: np.random.Generator
) -> RandAugmentLayers:
    policy = POLICIES[augment.randaugment_policy]
    shape = row_count, augment.randaugment_layers
    choices = rng.integers(len(policy.ranges), size=shape)
    operations = np.array(list(policy.ranges), np.int32)[choices]
    operations[rng.random(shape) >= policy.probability] = Operation.IDENTITY

    ranges = np.array(list(policy.ranges.values())).T[:, choices]
    offsets, scales, is_signed, is_integer, is_length, moduli = ranges
    magnitudes = rng.normal(augment.randaugment, policy.magnitude_std, shape)
    terms = magnitudes.clip(0, MAX_MAGNITUDE) / MAX_MAGNITUDE * scales
    terms = np.where(is_length, terms * (size / REFERENCE_SIZE), terms)
    terms = np.where(is_integer, np.trunc(terms), terms)
    terms = np.where(np.logical_and(is_signed, rng.random(shape) < 0.5), -terms, terms)
    arguments = np.fmod(offsets + terms, moduli).astype(np.float32)
    has_cutout = Operation.CUTOUT in policy.ranges
    centers = rng.integers(0, size, (*shape, 2), np.int32) if has_cutout else None
    return RandAugmentLayers(operations, arguments, centers)


def _sample_erased_boxes(
    probability: float, row_count: int, size: int, rng: np.random.Generator
) -> Boxes:
    """Sample as timm's `RandomErasing` does: a box that does not fit is sampled again."""
    rows = (rng.random(row_count) < probability).nonzero()[0]
    sides = np.zeros((2, 0), np.int32)
    while sides.shape[1] < len(rows):  # with this many candidates, nearly always once
        draws = rng.random((2, 2 * len(rows)), np.float32)
        min_area, max_area = ERASED_AREA_RANGE
        square_sides = size * np.sqrt(min_area + (max_area - min_area) * draws[0])
        stretches = MAX_ERASED_ASPECT ** (draws[1] - 0.5)  # the square root of the aspect ratio
        heights, widths = np.rint(square_sides * stretches), np.rint(square_sides / stretches)
        fits = np.maximum(heights, widths) < size
        sides = np.concatenate([sides, np.array([heights[fits], widths[fits]], np.int32)], 1)
    sides = sides[:, : len(rows)].T
    boxes = np.zeros((row_count, 2, 2), np.int32)
    starts = (rng.random(sides.shape) * (size + 1 - sides)).astype(np.int32)
    boxes[rows, :, 0], boxes[rows, :, 1] = starts, starts + sides
    return boxes


def _sample_mixing(
    augment: Augment, row_count: int, size: int, rng: np.random.Generator
) -> tuple[Boxes | None, Float[np.ndarray, "batch"] | None]:
    """Return the CutMix boxes and the mixup weights. If both are enabled, a row gets one."""
    boxes = weights = None
    if augment.cutmix:
        areas = rng.beta(augment.cutmix, augment.cutmix, (row_count, 1))
        sides = (size * np.sqrt(areas)).astype(np.int32)
        starts = rng.integers(0, size, (row_count, 2), np.int32) - sides // 2
        boxes = np.stack([starts, starts + sides], 2).clip(0, size)
    if augment.mixup:
        weights = rng.beta(augment.mixup, augment.mixup, row_count).astype(np.float32)
    if boxes is not None and weights is not None:
        uses_cutmix = rng.random(row_count) < 0.5
        boxes[~uses_cutmix] = 0
        weights[uses_cutmix] = 0
    return boxes, weights
