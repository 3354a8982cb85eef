"""Images of varying shape in one array, so that a device can crop them.

Each image is at the top left of a landscape canvas. A portrait image is transposed, and a side
that is longer than the canvas is shrunk to fit.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, UInt8

from .cropping import Boxes, Shapes, import_opencv, resize_into, scale_boxes
from .decode import Preprocessing, Source, UnreadableImageError, decode_image, read_raw_pixels
from .records import RawRecord
from .workers import Failures

MAX_CANVAS_ASPECT_RATIO = 3 / 2


def choose_canvas_shape(shapes: Shapes) -> tuple[int, int]:
    """Return the height and width that hold all `shapes`, up to `MAX_CANVAS_ASPECT_RATIO`."""
    height, width = np.sort(shapes, axis=1).max(0).tolist()
    return height, min(width, int(MAX_CANVAS_ASPECT_RATIO * height))


def map_boxes_to_canvas(
    boxes: Boxes, shapes: Shapes, canvas_shape: tuple[int, int]
) -> tuple[Boxes, Bool[np.ndarray, "images"]]:
    """Return `boxes` in canvas coordinates, and which of the images of `shapes` are transposed."""
    is_transposed = shapes[:, 0] > shapes[:, 1]
    boxes = np.where(is_transposed[:, None], boxes[:, [1, 0, 3, 2]], boxes)
    shapes = np.sort(shapes, axis=1)
    return scale_boxes(boxes, shapes, np.minimum(shapes, canvas_shape)), is_transposed


def fill_canvases(
    output: UInt8[np.ndarray, "images height width 3"],
    sources: Sequence[Source],
    *,
    preprocessing: Preprocessing,
    from_originals: bool,
) -> Failures:
    """Write each of `sources` into its canvas in `output`, and return the unreadable rows.

    Images are scaled by `preprocessing`. With `from_originals`, every source is a `RawRecord`,
    and keeps its stored size instead.
    """
    failures: Failures = {}
    for row, (canvas, source) in enumerate(zip(output, sources, strict=True)):
        try:
            if from_originals and isinstance(source, RawRecord):
                pixels = read_raw_pixels(source)
            else:
                pixels = decode_image(source, preprocessing)[0]
        except UnreadableImageError as error:
            failures[row] = str(error)
            continue
        if pixels.shape[0] > pixels.shape[1]:
            pixels = import_opencv().transpose(pixels)
        height, width = pixels.shape[:2]
        resize_into(canvas[:height, :width], pixels)
        canvas[height:] = canvas[:height, width:] = 0
    return failures
