"""Fitting the resize mode, intensity range and background to a sample of images."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from ...common.threads import map_chunked
from ...config.settings import ResizeMode, Settings
from ..examples import Example
from ..hashing import Digests
from .decode import (
    Color,
    Preprocessing,
    Source,
    UnreadableImageError,
    decode_image,
    get_upright_size,
    open_image,
    read_samples,
)
from .intensity import (
    DeepImage,
    IntensitySummary,
    compute_clipped_fraction,
    fit_intensity_range,
    has_deep_mode,
    is_truncated_by_pillow,
    summarize_intensities,
)

SAMPLE_SIZE = 256
BORDER_SAMPLE_SIZE = 64
# The center crop is kept unless this fraction of the images exceeds this aspect ratio.
MAX_FRACTION_BY_ASPECT_RATIO = {1.25: 0.25, 1.6: 0.05}
MAX_SQUASH_SPREAD = 2.5  # the 90th percentile of width / height, divided by the 10th
MAX_BORDER_VARIANCE_RATIO = 2
BACKGROUNDS: tuple[Color, ...] = ((255, 255, 255), (0, 0, 0), (128, 128, 128), (255, 0, 255))
MIN_VISIBLE_CONTRAST = 48  # in the channel that differs most
HIDDEN_FRACTION_TOLERANCE = 0.02


class _ImageSummary(NamedTuple):
    aspect_ratio: float  # width / height
    intensities: IntensitySummary | None = None  # None for 8-bit images
    hidden_fractions: Float[np.ndarray, "backgrounds"] | None = None  # None for opaque images


class ImageSurvey:
    """Summaries of a sample of images. They depend on no model and on no setting."""

    def __init__(self, examples: Sequence[Example], digests: Digests) -> None:
        """Sample `examples` evenly over their labels, in the order of their `digests`."""
        order = np.argsort(digests, kind="stable")
        label_counts: Counter[str] = Counter()
        ranks = np.empty(len(order), int)
        for position, index in enumerate(order.tolist()):
            ranks[position] = label_counts[examples[index].label]
            label_counts[examples[index].label] += 1
        indices = order[np.argsort(ranks, kind="stable")[:SAMPLE_SIZE]].tolist()
        self._sources = {index: examples[index].source for index in indices}
        summaries = map_chunked(_summarize_image, list(self._sources.values()))
        self._summaries = {
            index: summary for index, summary in zip(indices, summaries, strict=True) if summary
        }

    def fit_preprocessing(
        self,
        preprocessing: Preprocessing,
        settings: Settings,
        is_training: Bool[np.ndarray, "examples"] | None = None,
    ) -> Preprocessing:
        """Return `preprocessing` with the values that `settings` leaves unset fitted to the images.

        With `is_training`, only those examples count. Without it the result is provisional:
        all examples count, and no opaque 8-bit image is decoded.
        """
        indices = [index for index in self._summaries if is_training is None or is_training[index]]
        summaries = [self._summaries[index] for index in indices or self._summaries]
        intensities = [summary.intensities for summary in summaries if summary.intensities]
        if intensities and settings.intensity_range is None and preprocessing.bit_depth == 16:
            preprocessing = replace(preprocessing, intensity_range=fit_intensity_range(intensities))
        bounds = preprocessing.intensity_range
        if intensities and bounds:
            clipped = [compute_clipped_fraction(summary.values, bounds) for summary in intensities]
            preprocessing = replace(
                preprocessing, clipped_fraction=float(np.quantile(clipped, 0.95))
            )
        fractions = [
            summary.hidden_fractions
            for summary in summaries
            if summary.hidden_fractions is not None
        ]
        if fractions and settings.background is None:
            preprocessing = replace(preprocessing, background=_choose_background(fractions))
        if settings.resize_mode or not summaries:
            return preprocessing
        mode = preprocessing.get_resize_mode()
        if not settings.resize_size:  # which requests a crop
            aspect_ratios = np.array([summary.aspect_ratio for summary in summaries])
            mode = choose_resize_mode(aspect_ratios, mode)
            has_margin = preprocessing.resize > preprocessing.size or (aspect_ratios != 1).any()
            if mode == "crop" and has_margin and is_training is not None:
                sources = [self._sources[index] for index in indices[:BORDER_SAMPLE_SIZE]]
                if _has_content_at_border(sources, preprocessing):
                    mode = "squash"
        return preprocessing.with_resize_mode(mode, settings.resize_size)


def choose_resize_mode(
    aspect_ratios: Float[np.ndarray, "images"], model_mode: ResizeMode
) -> ResizeMode:
    """Return `model_mode` if `aspect_ratios` are near 1, and else a mode that keeps the frame.

    Squashing uses every input pixel, and distorts all images alike if their shapes are similar.
    Padding keeps shapes comparable where they are not.
    """
    elongations = np.maximum(aspect_ratios, 1 / aspect_ratios)
    limits = MAX_FRACTION_BY_ASPECT_RATIO.items()
    if all((elongations > ratio).mean() < fraction for ratio, fraction in limits):
        return model_mode
    narrow, wide = np.quantile(aspect_ratios, [0.1, 0.9])
    return "pad" if wide / narrow > MAX_SQUASH_SPREAD or model_mode == "pad" else "squash"


def _has_content_at_border(sources: Sequence[Source], preprocessing: Preprocessing) -> bool:
    """Return whether images differ most in the outer 1/16, which the usual center crop removes."""
    thumbnail_preprocessing = preprocessing.with_resize_mode("squash").with_size(16)

    def decode_thumbnail(source: Source) -> np.ndarray | None:
        with suppress(UnreadableImageError):
            return decode_image(source, thumbnail_preprocessing)[0]

    thumbnails = [pixels for pixels in map_chunked(decode_thumbnail, sources) if pixels is not None]
    if len(thumbnails) < 2:
        return False
    variances = np.var(thumbnails, axis=0).sum(2)
    return bool(variances.max() > MAX_BORDER_VARIANCE_RATIO * variances[1:-1, 1:-1].max())


def _choose_background(hidden_fractions: Sequence[Float[np.ndarray, "backgrounds"]]) -> Color:
    """Return the first of `BACKGROUNDS` that hides about as little content as any."""
    means = np.mean(hidden_fractions, axis=0)
    return BACKGROUNDS[int(np.argmax(means <= means.min() + HIDDEN_FRACTION_TOLERANCE))]


def _summarize_image(source: Source) -> _ImageSummary | None:
    """Return None if `source` is unreadable. Of an opaque 8-bit file, only the header is read."""
    if not isinstance(source, np.ndarray):
        with suppress(UnreadableImageError), open_image(source) as image:
            is_deep = has_deep_mode(image) or is_truncated_by_pillow(image)
            if not (is_deep or image.has_transparency_data):
                width, height = get_upright_size(image)
                return _ImageSummary(width / height)
    with suppress(UnreadableImageError), read_samples(source, keep_depth=True) as (image, _):
        if not isinstance(image, DeepImage):
            return _ImageSummary(image.width / image.height, None, _measure_hidden_fractions(image))
        height, width = image.samples.shape[:2]
        fractions = None
        if image.has_alpha:
            levels = np.nan_to_num(image.samples * (255 / image.nominal_max)).clip(0, 255)
            fractions = _measure_hidden_fractions(Image.fromarray(levels.astype(np.uint8)))
        return _ImageSummary(width / height, summarize_intensities(image), fractions)
    return None


def _measure_hidden_fractions(image: Image.Image) -> Float[np.ndarray, "backgrounds"] | None:
    """Return the fraction of the content of `image`, by alpha, that resembles each background."""
    if not image.has_transparency_data:
        return None
    pixels = np.asarray(image.convert("RGBA")).reshape(-1, 4)
    content = pixels[pixels[:, 3] > 0]
    if pixels[:, 3].min() == 255 or not content.size:
        return None
    content = content[:: 1 + len(content) // 4096].astype(int)
    contrasts = np.abs(content[:, None, :3] - np.array(BACKGROUNDS)).max(2)
    return np.average(contrasts < MIN_VISIBLE_CONTRAST, axis=0, weights=content[:, 3])
