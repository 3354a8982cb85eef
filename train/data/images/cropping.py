"""Random resized crop boxes, and the functions that fill a batch's rows with pixels on the host.

Each `fill_` function runs in a thread or in a worker, with the same result. It returns the reason
for each row whose image is unreadable, and leaves that row's pixels undefined.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.typing import ArrayLike

from ...common.errors import ExemplaxError
from .decode import (
    Pixels,
    PlainJpeg,
    Preprocessing,
    Source,
    UnreadableImageError,
    crop_center,
    decode_image,
    is_prescaled,
    open_for_cropping,
    read_raw_pixels,
)
from .records import RawRecord
from .workers import Failures

Shapes = Int[np.ndarray, "images 2"]  # height and width
Boxes = Int[np.ndarray, "images 4"]  # top, left, height and width
CropDraws = Float[np.ndarray, "images draws"]  # uniform in [0, 1)
Squares = UInt8[np.ndarray, "images size size 3"]

MAX_ASPECT_RATIO = 4 / 3
ATTEMPT_COUNT = 10
DRAW_COUNT = 2 * ATTEMPT_COUNT + 2  # an area and an aspect ratio per attempt, then top and left
OPEN_IMAGE_COUNT = 16  # images that are in memory while their boxes are computed together


@cache
def import_opencv() -> ModuleType:
    """Import OpenCV on first use, since that takes 0.1 s and some jobs resize nothing."""
    import cv2

    cv2.setNumThreads(0)  # each image already has a thread
    return cv2


def compute_crop_boxes(
    shapes: Shapes, draws: CropDraws, min_area: float, *, squash: bool = False
) -> Boxes:
    """Return boxes with the distribution of torchvision's `RandomResizedCrop.get_params`.

    The first attempt that fits in the image gets a uniform position. If none fits, the box is the
    largest central one with an allowed aspect ratio.

    Args:
        shapes: The height and width of each image.
        draws: `DRAW_COUNT` random numbers for each image.
        min_area: An attempt's area is uniform from this fraction of the image's to all of it.
            Its aspect ratio is log-uniform from 3/4 to 4/3.
        squash: Draw each box as if its image were resized to a square.
    """
    if squash:
        squares = shapes.max(1, keepdims=True).repeat(2, 1)
        return scale_boxes(compute_crop_boxes(squares, draws, min_area), squares, shapes)
    area_draws, ratio_draws = draws[:, :ATTEMPT_COUNT], draws[:, ATTEMPT_COUNT:-2]
    areas = shapes.prod(1, keepdims=True) * (min_area + (1 - min_area) * area_draws)
    ratios = MAX_ASPECT_RATIO ** (2 * ratio_draws - 1)
    attempts = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2)))
    fits = ((attempts > 0) & (attempts <= shapes[:, None])).all(2)
    has_fit = fits.any(1, keepdims=True)
    fallbacks = np.minimum(shapes, np.rint(shapes[:, ::-1] * MAX_ASPECT_RATIO))
    sides = np.where(has_fit, attempts[np.arange(len(shapes)), fits.argmax(1)], fallbacks)
    starts = np.where(has_fit, draws[:, -2:] * (shapes - sides + 1), (shapes - sides) / 2)
    return np.hstack([starts, sides]).astype(np.int32)


def scale_boxes(boxes: Boxes, shapes: Shapes, new_shapes: Shapes) -> Boxes:
    """Return the nearest non-empty `boxes` after resizing images from `shapes` to `new_shapes`."""
    scales = new_shapes / shapes
    starts = np.minimum(np.rint(boxes[:, :2] * scales), new_shapes - 1)
    stops = np.rint((boxes[:, :2] + boxes[:, 2:]) * scales)
    return np.hstack([starts, np.maximum(1, stops - starts)]).astype(np.int32)


def fill_center_crops(
    output: Squares, sources: Sequence[Source], *, preprocessing: Preprocessing
) -> Failures:
    """Write the center crop of each of `sources` under `preprocessing`, resized, to `output`."""
    failures: Failures = {}
    for row, source in enumerate(sources):
        try:
            pixels, _ = decode_image(source, preprocessing)
        except UnreadableImageError as error:
            failures[row] = str(error)
            continue
        resize_into(output[row], crop_center(pixels, preprocessing))
    return failures


def fill_random_crops(
    output: Squares,
    sources: Sequence[Source],
    draws: CropDraws,
    *,
    preprocessing: Preprocessing,
    min_area: float,
    from_originals: bool,
) -> Failures:
    """Write a random resized crop of each of `sources` to `output`.

    Args:
        output: Receives one square for each source.
        sources: The images.
        draws: The random numbers for `compute_crop_boxes`.
        preprocessing: How the images are converted and scaled.
        min_area: The minimum area of a crop, as a fraction of its image's.
        from_originals: Crop the original images, and not copies at `preprocessing.resize`. It
            must be the same for a whole data set, or sharpness could reveal the class.
    """
    failures: Failures = {}
    size = output.shape[1]
    squash = preprocessing.resize_mode == "squash"
    max_side = math.ceil(size * math.sqrt(MAX_ASPECT_RATIO / min_area))

    # A raw record has a known shape, so only the rows of its box are read, and only when needed.
    records = [
        source
        if isinstance(source, RawRecord) and (from_originals or is_prescaled(source, preprocessing))
        else None
        for source in sources
    ]
    group_size = len(sources) if all(records) else OPEN_IMAGE_COUNT

    def load_image(row: int) -> Pixels | PlainJpeg:
        try:
            if from_originals:
                return open_for_cropping(sources[row], preprocessing, max_side)
            return decode_image(sources[row], preprocessing)[0]
        except UnreadableImageError as error:
            failures[row] = str(error)
            return output[row].copy()

    for start in range(0, len(sources), group_size):
        rows = range(len(sources))[start : start + group_size]
        images = [records[row] or load_image(row) for row in rows]
        shapes = np.array([image.shape[:2] for image in images])
        group_draws = draws[rows.start : rows.stop]
        boxes = compute_crop_boxes(shapes, group_draws, min_area, squash=squash).tolist()
        for row, image, (top, left, height, width) in zip(rows, images, boxes, strict=True):
            try:
                if isinstance(image, RawRecord):
                    crop = read_raw_pixels(image, top, height)[:, left : left + width]
                elif isinstance(image, PlainJpeg):
                    crop = image.decode_box(top, left, height, width, size)
                else:
                    crop = image[top : top + height, left : left + width]
                resize_into(output[row], crop)
            except UnreadableImageError as error:
                failures[row] = str(error)
    return failures


def apply_custom_augment(
    output: Squares,
    positions: Int[np.ndarray, "images"],
    failures: Failures,
    augment: Callable[[Pixels, np.random.Generator], ArrayLike],
    seed: int,
) -> None:
    """Apply the user's `augment` in place, to each row of `output` that is not in `failures`.

    A row's random generator depends on `seed` and on its entry in `positions`, which index the
    sampler's stream.
    """
    for row, position in enumerate(positions.tolist()):
        if row in failures:
            continue
        pixels = np.asarray(augment(output[row], np.random.default_rng([seed, position, 3])))
        if (pixels.shape, pixels.dtype) != (output.shape[1:], np.uint8):
            raise ExemplaxError(
                f"augment must return uint8 of shape {output.shape[1:]}, like its input; got "
                f"{pixels.dtype} of shape {pixels.shape}."
            )
        output[row] = pixels


def resize_into(output: Pixels, pixels: Pixels) -> None:
    """Resize `pixels` to the shape of `output`, and write the result there."""
    if pixels.shape == output.shape:
        output[...] = pixels
        return
    cv2 = import_opencv()
    height, width = output.shape[:2]
    # Bilinear sampling reads every pixel as long as it shrinks by no more than half.
    is_bilinear = pixels.shape[0] <= 2 * height and pixels.shape[1] <= 2 * width
    method = cv2.INTER_LINEAR if is_bilinear else cv2.INTER_AREA
    cv2.resize(pixels, (width, height), output, interpolation=method)
