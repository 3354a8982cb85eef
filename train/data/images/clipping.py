"""Finding images that a model's `intensity_range` clips more than it clipped the training data."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ...common.errors import format_count, format_names
from ...common.progress import log_info, track_progress
from ...common.threads import map_chunked
from ..examples import Example
from .decode import Preprocessing, Source, UnreadableImageError, read_samples
from .intensity import DeepImage, IntensityRange, compute_clipped_fraction

CLIPPING_TOLERANCE = 0.1  # as a fraction of the values that were in range in training


def report_clipped_images(
    examples: Sequence[Example], preprocessing: Preprocessing
) -> dict[int, str]:
    """Log the `examples` that `preprocessing` clips more than in training.

    Returns the `status` of each of those, by index.
    """
    bounds = preprocessing.intensity_range
    if not bounds:
        return {}
    max_fraction = 1 - (1 - preprocessing.clipped_fraction) * (1 - CLIPPING_TOLERANCE)
    sources = [example.source for example in examples]
    fractions = map_chunked(partial(_measure_clipping, bounds), sources)
    setting = f"intensity_range={bounds[0]:g},{bounds[1]:g}"
    statuses = {
        index: f"clipped: {fraction:.0%} of the values are outside {setting}"
        for index, fraction in enumerate(
            track_progress(fractions, "Checking intensities", len(sources))
        )
        if fraction > max_fraction
    }
    if statuses:
        log_info(
            f"Clipped {format_count(len(statuses), 'image')} with over {max_fraction:.0%} of the "
            f"values outside the model's {setting}, so their outputs are unreliable: "
            f"{format_names([examples[index].name for index in statuses], 3)}"
        )
    return statuses


def _measure_clipping(bounds: IntensityRange, source: Source) -> float:
    with suppress(UnreadableImageError), read_samples(source, keep_depth=True) as (image, _):
        if isinstance(image, DeepImage):
            return compute_clipped_fraction(image.colors, bounds)
    return 0.0
