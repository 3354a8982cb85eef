"""Images whose samples are not unsigned bytes, and the linear map from their values to 0 to 255."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped, UInt8
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

IntensityRange = tuple[float, float]  # the values that become 0 and 255
Samples = Shaped[np.ndarray, "height width *channels"]  # gray, RGB or RGBA

TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
SIGNED_INTEGER_FORMAT = 2  # a value of TIFF's SampleFormat
SUMMARY_VALUE_COUNT = 4096
OUTLIER_FRACTION = 0.005  # of an image's values, at each end
MIN_NOMINAL_SPAN = 0.5  # values that span this fraction of the nominal range are not stretched


class DeepImage(NamedTuple):
    """Samples in the source's own dtype."""

    samples: Samples
    nominal_max: int  # 1, 255 or 65,535: the value that the dtype conventionally uses for white

    @property
    def has_alpha(self) -> bool:
        return self.samples.shape[2:] == (4,)

    @property
    def colors(self) -> Samples:
        return self.samples[..., :3] if self.has_alpha else self.samples


class IntensitySummary(NamedTuple):
    """What `fit_intensity_range` needs of one image. Non-finite values are excluded."""

    values: Float[np.ndarray, "values"]  # a random subset, with the minimum and the maximum
    nominal_max: int
    is_nominal: bool  # whether every value is finite and from 0 to `nominal_max`


def wrap_file_samples(samples: Samples) -> DeepImage:
    """Return the decoded `samples` of a file, in which integers wider than a byte have 16 bits."""
    if samples.dtype.kind == "f":
        return DeepImage(samples, 1)
    return DeepImage(samples, 255 if samples.itemsize == 1 else 65535)


def is_truncated_by_pillow(image: Image.Image) -> bool:
    """Return whether the unloaded `image` has 16-bit color or signed bytes, read as uint8."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        tags = image.tag_v2
        is_signed = SIGNED_INTEGER_FORMAT in tags.get(ExifTags.Base.SampleFormat, ())
        is_deep = max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
        return (is_signed or is_deep) and not has_deep_mode(image)
    if isinstance(image, PngImagePlugin.PngImageFile):
        return any(";16" in str(tile.args) for tile in image.tile) and not has_deep_mode(image)
    return False


def has_deep_mode(image: Image.Image) -> bool:
    """Return whether Pillow holds `image` as one channel of floats or wide integers."""
    return image.mode == "F" or image.mode.startswith("I")


def count_tiff_pixels(content: bytes) -> int:
    """Return the pixel count in the header of the TIFF file `content`."""
    tags = TiffImagePlugin.ImageFileDirectory_v2(content[:8])
    file = io.BytesIO(content)
    file.seek(tags.next)
    tags.load(file)
    return tags[ExifTags.Base.ImageWidth] * tags[ExifTags.Base.ImageLength]


def decode_with_opencv(content: bytes) -> DeepImage | None:
    """Return the samples of the PNG or TIFF file `content`, or None if OpenCV cannot read it."""
    import cv2

    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        return None
    if samples.ndim == 3:  # OpenCV's order is BGRA
        samples = samples[..., [2, 1, 0, 3][: samples.shape[2]]]
    return wrap_file_samples(samples)


def convert_to_bytes(
    image: DeepImage, intensity_range: IntensityRange | None, bit_depth: int
) -> UInt8[np.ndarray, "height width *channels"]:
    """Map `intensity_range` of `image` to 0 to 255. Values outside it are clipped, and NaN is 0.

    If `intensity_range` is None, the nominal range is mapped, with `bit_depth` bits in use of 16.
    Raises `ValueError` if values are then outside it. Alpha always has the nominal range.
    """
    colors = image.colors
    if intensity_range:
        low, high = intensity_range
        levels = np.nan_to_num((colors.astype(np.float64) - low) * (255 / (high - low)))
    else:
        white = 2**bit_depth - 1 if image.nominal_max == 65535 else image.nominal_max
        if not _is_within_range(colors, white):
            raise ValueError(
                f"values run from {colors.min():g} to {colors.max():g}; expected 0 to {white} "
                "for a model with no intensity_range"
            )
        levels = colors * np.float32(255 / white)
    if image.has_alpha:
        levels = np.dstack([levels, image.samples[..., 3] * (255 / image.nominal_max)])
    return np.rint(np.clip(levels, 0, 255)).astype(np.uint8)


def summarize_intensities(image: DeepImage) -> IntensitySummary:
    """Return the summary of the color values of `image`, which depends on nothing else."""
    values = image.colors[np.isfinite(image.colors)]
    if values.size > SUMMARY_VALUE_COUNT:
        indices = np.random.default_rng(0).integers(values.size, size=SUMMARY_VALUE_COUNT)
        values = values[[*indices, values.argmin(), values.argmax()]]
    is_nominal = _is_within_range(image.colors, image.nominal_max)
    return IntensitySummary(values.astype(np.float64), image.nominal_max, is_nominal)


def fit_intensity_range(summaries: Sequence[IntensitySummary]) -> IntensityRange | None:
    """Return the range of the values in `summaries`, or None if the nominal range suits them.

    The core range excludes each image's outliers, and the overall minimum and maximum, which may
    be fill values for missing or saturated pixels. The result extends the core range to the
    extremes, by at most its own width on each side.
    """
    all_values = np.concatenate([np.empty(0), *(summary.values for summary in summaries)])
    if not all_values.size:
        return None
    low, high = float(all_values.min()), float(all_values.max())
    inner_values = (values[(values > low) & (values < high)] for values, *_ in summaries)
    quantiles = [
        np.quantile(values, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest")
        for values in inner_values
        if values.size
    ]
    width = float(np.ptp(quantiles)) if quantiles else 0.0
    if width:
        low = max(low, float(np.min(quantiles)) - width)
        high = min(high, float(np.max(quantiles)) + width)
    if all(summary.is_nominal for summary in summaries):
        nominal_maxima = {summary.nominal_max for summary in summaries}
        # No single range suits a mixture of dtypes, such as floats and 16-bit integers.
        if len(nominal_maxima) > 1 or high - low >= MIN_NOMINAL_SPAN * max(nominal_maxima):
            return None
    return (low, high) if low < high else None


def compute_clipped_fraction(values: np.ndarray, intensity_range: IntensityRange) -> float:
    """Return the fraction of `values` that is outside `intensity_range`. NaN is not."""
    low, high = intensity_range
    return float(np.count_nonzero((values < low) | (values > high)) / max(1, values.size))


def _is_within_range(values: Samples, white: int) -> bool:
    return bool(values.min() >= -0.01 * white and values.max() <= 1.01 * white)
