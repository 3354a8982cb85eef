"""The pass before training, which decodes images to check, compare and keep them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from ...common.errors import ExemplaxError
from ...common.progress import Progress
from ..examples import Example, report_unreadable
from ..splits import Mask
from .decode import Preprocessing, Source, UnreadableImageError, decode_image, decode_with_reference
from .similarity import Signature, compute_signature
from .store import ImageStore
from .workers import Failures, map_chunks

MAX_BLACK_LEVEL = 17  # the brightest value of a 12-bit image that is read as 16-bit
PIXELS_PER_CHUNK = 2**20
MAX_CHUNK_SIZE = 256


class _DecodedChunk(NamedTuple):
    """Arrays with one row per readable image, so that unpickling does no work per image."""

    failures: Failures
    pixels: UInt8[np.ndarray, "bytes"]  # the images, concatenated
    shapes: Int[np.ndarray, "images 2"]
    original_areas: Int[np.ndarray, "images"]
    signature_fields: list[np.ndarray]  # each field of `Signature`, stacked; empty if not compared


def read_images(
    examples: list[Example],
    should_decode: Mask,
    images: ImageStore,
    reference: Preprocessing | None,
    should_keep: Mask,
) -> tuple[Mask, list[Signature]]:
    """Decode examples into `images`, and remove the unreadable ones from it.

    Args:
        examples: One for each image in `images`.
        should_decode: The examples to decode. The others are assumed to be readable.
        images: Receives the shapes and the scaled pixels.
        reference: The preprocessing under which signatures are computed, or None for none.
        should_keep: The examples whose pixels `images` may store.

    Returns:
        Which examples remain, and the signature of each decoded one.
    """
    indices = np.flatnonzero(should_decode)
    preprocessing = images.preprocessing
    chunks = map_chunks(
        partial(_decode_chunk, preprocessing, reference),
        images.get_sources(indices),
        int(np.clip(PIXELS_PER_CHUNK // preprocessing.resize**2, 1, MAX_CHUNK_SIZE)),
        use_workers=images.can_use_workers(indices),
    )
    progress = Progress("Reading", len(indices), "images")
    readable = np.ones(len(examples), bool)
    signatures: list[Signature] = []
    problems: list[tuple[Example, str]] = []
    is_bright = False
    for chunk in chunks:
        chunk_indices = indices[progress.completed_count :][
            : len(chunk.shapes) + len(chunk.failures)
        ]
        progress.advance(len(chunk_indices))
        for row, reason in chunk.failures.items():
            readable[chunk_indices[row]] = False
            problems.append((examples[chunk_indices[row]], reason))
        decoded = chunk_indices[readable[chunk_indices]]
        images.add_decoded(
            decoded, chunk.pixels, chunk.shapes, chunk.original_areas, should_keep[decoded]
        )
        signatures += map(Signature._make, zip(*chunk.signature_fields, strict=True))
        is_bright = is_bright or chunk.pixels.max(initial=0) > MAX_BLACK_LEVEL
    report_unreadable(problems)
    if len(problems) < len(indices) and not is_bright and isinstance(examples[0].source, Path):
        raise ExemplaxError(
            f"Every image is nearly black, with bit_depth={preprocessing.bit_depth} and "
            f"intensity_range={preprocessing.intensity_range}. Check the files and those settings."
        )
    images.drop_images(~readable)
    return readable, signatures


def _decode_chunk(
    preprocessing: Preprocessing, reference: Preprocessing | None, sources: Sequence[Source]
) -> _DecodedChunk:
    failures: Failures = {}
    images, areas, signatures = [], [], []
    for row, source in enumerate(sources):
        try:
            if reference:
                pixels, area, unscaled = decode_with_reference(source, preprocessing, reference)
                signatures.append(compute_signature(unscaled))
            else:
                pixels, area = decode_image(source, preprocessing)
        except UnreadableImageError as error:
            failures[row] = str(error)
            continue
        images.append(pixels)
        areas.append(area)
    return _DecodedChunk(
        failures,
        np.concatenate([np.empty(0, np.uint8), *images], axis=None),
        np.array([pixels.shape[:2] for pixels in images], np.int64).reshape(-1, 2),
        np.array(areas, np.int64),
        [np.stack(field) for field in zip(*signatures, strict=True)],
    )
