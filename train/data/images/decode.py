"""Decoding an image file, or an image in memory, to the upright RGB pixels of a model's input."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median_high
from typing import Literal, NamedTuple

import numpy as np
import pi_heif
import simplejpeg
from jaxtyping import UInt8
from PIL import ExifTags, Image, PngImagePlugin

from ...config.settings import ResizeMode
from .intensity import (
    TIFF_SIGNATURES,
    DeepImage,
    IntensityRange,
    convert_to_bytes,
    count_tiff_pixels,
    decode_with_opencv,
    has_deep_mode,
    is_truncated_by_pillow,
    wrap_file_samples,
)
from .records import RawRecord, Record

MAX_PIXELS = 500_000_000  # multi-shot medium-format cameras reach 400 million
MAX_ASPECT_RATIO = 4  # the ends of a longer panorama are outside every crop
WHITE = (255, 255, 255)
SIDE_SAMPLE_SIZE = 15
REFERENCE_SIDE = 256  # sets the scale at which a JPEG is decoded for comparison with others
_JPEG_FORMATS = ("JPEG", "MPO")
_EXIF_MARKER = b"Exif\0\0"
_TRANSPOSITIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pi_heif.register_heif_opener()
Image.init()
# EPS would run Ghostscript on the file, and Pillow only identifies the others.
_UNSUPPORTED_FORMATS = ("EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
FORMATS = tuple(name for name in Image.ID if name not in _UNSUPPORTED_FORMATS)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # photo editors exceed 1 MB
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit refuses 200-megapixel phones
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_StoredSource = Path | Record | RawRecord
_EncodedSource = Path | Record | bytes
Source = _StoredSource | bytes | Image.Image | np.ndarray | None
Pixels = UInt8[np.ndarray, "height width 3"]
Color = tuple[int, int, int]


class _Header(NamedTuple):
    size: tuple[int, ...]  # the original's width and height
    transposition: Image.Transpose | None  # makes the samples upright


class UnreadableImageError(Exception):
    """One image cannot be decoded. The message is a short reason."""


@dataclass(frozen=True)
class Preprocessing:
    """Convert to 8-bit RGB, scale to `resize`, cut out the central `size` square, and normalize.

    The resize mode `crop` scales the shorter side to `resize`, `squash` both sides, and `pad` the
    longer side, after which it centers the image on a square of `background`.
    """

    size: int = 224
    resize: int = 256
    squash: bool = False  # the resize mode, as format 1 and other libraries give it
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bicubic"
    crop_rounding: Literal["nearest", "down"] = "nearest"  # timm and transformers differ
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    exif_rotation: bool = True
    bit_depth: int = 16  # bits in use in a 16-bit image, if there is no `intensity_range`
    resize_mode: ResizeMode | None = None  # None defers to `squash`
    intensity_range: IntensityRange | None = None  # for every dtype but uint8
    background: Color = WHITE  # behind transparent pixels, and for padding
    # The 95th percentile, over training images, of the fraction outside `intensity_range`
    clipped_fraction: float = field(default=0.0, compare=False)

    @property
    def resampling(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def with_size(self, size: int) -> Preprocessing:
        """Return a copy with `size`, and with `resize` scaled in proportion."""
        return replace(self, size=size, resize=size * self.resize // self.size)

    def get_resize_mode(self) -> ResizeMode:
        """Return `resize_mode` or, if it is None, the mode that `squash` denotes."""
        return self.resize_mode or ("squash" if self.squash else "crop")

    def with_resize_mode(self, mode: ResizeMode, resize: int | None = None) -> Preprocessing:
        """Return a copy with `mode`. Unless `resize` is given, only `crop` removes a margin."""
        resize = resize or (self.resize if mode == "crop" else self.size)
        return replace(self, resize_mode=mode, squash=mode == "squash", resize=resize)


def decode_image(
    source: Source, preprocessing: Preprocessing, max_side: int = 0
) -> tuple[Pixels, int]:
    """Return `source` scaled to `preprocessing.resize`, and the pixel count of the original.

    With `max_side`, the whole frame is instead downscaled, if necessary, until its shorter side
    has that length. Raises `UnreadableImageError`.
    """
    if not max_side and is_prescaled(source, preprocessing):
        if isinstance(source, RawRecord):
            return read_raw_pixels(source), source.height * source.width
        assert isinstance(source, np.ndarray)
        pixels = source if source.ndim == 3 else source[..., None].repeat(3, 2)
        return pixels, len(source) ** 2
    with _load_rgb(source, preprocessing, max_side or preprocessing.resize) as (image, size):
        return _resize_image(image, preprocessing, max_side), size[0] * size[1]


def estimate_median_side(sources: Sequence[Source], limit: int) -> int:
    """Return the median shorter side, up to `limit`, of evenly spaced images in `sources`."""
    preprocessing = Preprocessing(intensity_range=(0, 1))  # accepts any values; only shapes matter
    sides = []
    for source in sources[:: math.ceil(len(sources) / SIDE_SAMPLE_SIZE)]:
        with suppress(UnreadableImageError):
            pixels, _ = decode_image(source, preprocessing, limit)
            sides.append(min(pixels.shape[:2]))
    return median_high(sides or [limit])


def decode_with_reference(
    source: Source, preprocessing: Preprocessing, reference: Preprocessing
) -> tuple[Pixels, int, Pixels]:
    """Return the results of `decode_image`, and unscaled pixels independent of `preprocessing`.

    The unscaled pixels are converted by `reference`. `source` is decoded once if that gives both.
    """
    if isinstance(source, np.ndarray | RawRecord) and is_prescaled(source, preprocessing):
        pixels, area = decode_image(source, preprocessing)
        return pixels, area, pixels
    with _load_rgb(source, preprocessing, preprocessing.resize) as (image, size):
        pixels = _resize_image(image, preprocessing)
        reference_pixels = np.asarray(image)
    conversions = {
        (options.exif_rotation, options.bit_depth, options.intensity_range, options.background)
        for options in (preprocessing, reference)
    }
    divisors = {_get_jpeg_divisor(size, side) for side in (preprocessing.resize, REFERENCE_SIDE)}
    if len(conversions) > 1 or (len(divisors) > 1 and _is_jpeg(source)):
        # Values outside the range of `reference` are readable only under `preprocessing`.
        with (
            suppress(UnreadableImageError),
            _load_rgb(source, reference, REFERENCE_SIDE) as (image, _),
        ):
            reference_pixels = np.asarray(image)
    return pixels, size[0] * size[1], reference_pixels


@contextmanager
def read_samples(
    source: Source, *, keep_depth: bool, min_side: int = 0
) -> Iterator[tuple[Image.Image | DeepImage, _Header]]:
    """Yield the decoded samples of `source` as stored, and its header.

    Without `keep_depth`, 16-bit color is reduced to its high byte. With `min_side`, a JPEG is
    decoded at a reduced scale that suffices for resizing to that side. Raises
    `UnreadableImageError`.
    """
    if isinstance(source, np.ndarray):
        yield _wrap_array(source), _Header(source.shape[1::-1], None)
        return
    with ExitStack() as stack:
        try:
            image = stack.enter_context(open_image(source))
        except UnreadableImageError:
            samples = _decode_unsupported_tiff(source)
            if samples is None:
                raise
            yield samples, _Header(samples.samples.shape[1::-1], None)
            return
        size = image.size
        samples = None
        if isinstance(source, _EncodedSource):
            if keep_depth and is_truncated_by_pillow(image):
                samples = decode_with_opencv(_read_content(source))
            if min_side and (divisor := _get_jpeg_divisor(size, min_side)) > 1:
                image.draft("RGB", (size[0] // divisor, size[1] // divisor))
        image.load()  # this makes a TIFF upright, as OpenCV does
        if has_deep_mode(image):
            samples = wrap_file_samples(np.asarray(image))
        yield samples or image, _Header(size, _get_transposition(image))


def get_upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height of `image` after EXIF rotation, without decoding it."""
    transposition = _get_transposition(image) if image.format in _JPEG_FORMATS else None
    is_sideways = transposition in [_TRANSPOSITIONS[orientation] for orientation in (5, 6, 7, 8)]
    return (image.height, image.width) if is_sideways else image.size


@contextmanager
def open_image(source: Source) -> Iterator[Image.Image]:
    """Yield `source` with only its header read.

    Any exception, including one in the `with` block, is raised as an `UnreadableImageError`.
    """
    try:
        with _open_source(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise _create_size_error()
            yield image
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise _create_size_error() from None
    except Image.UnidentifiedImageError:
        is_empty = isinstance(source, Path) and source.stat().st_size == 0
        reason = "empty file" if is_empty else "not an image in a known format"
        raise UnreadableImageError(reason) from None
    except Exception as error:  # decoders raise nearly anything on a damaged file
        system_reason = error.strerror if isinstance(error, OSError) else None
        reason = system_reason or f"damaged image: {error}"
        raise UnreadableImageError(" ".join(reason.split())) from None


def read_raw_pixels(record: RawRecord, top: int = 0, height: int | None = None) -> Pixels:
    """Return `record.read(top, height)`, and raise `UnreadableImageError` if that fails."""
    try:
        return record.read(top, height)
    except OSError as error:
        raise UnreadableImageError(error.strerror or str(error)) from None


@dataclass(slots=True)
class PlainJpeg:
    """A JPEG that needs no conversion, so libjpeg-turbo's fast approximate mode can decode it."""

    content: bytes
    shape: tuple[int, int]
    source: Source

    def decode_box(self, top: int, left: int, height: int, width: int, min_side: int) -> Pixels:
        """Return a box at the smallest of 1/8, 1/4, 1/2 and full scale that keeps `min_side`."""
        divisor = next((n for n in (8, 4, 2) if min(height, width) >= n * min_side), 1)
        try:
            pixels = simplejpeg.decode_jpeg(
                self.content,
                fastdct=True,
                fastupsample=True,
                min_height=math.ceil(self.shape[0] / divisor),
                min_width=math.ceil(self.shape[1] / divisor),
            )
        except ValueError, RuntimeError:  # Pillow tolerates more damage, or names it
            with open_image(self.source) as image:
                pixels = np.asarray(image.convert("RGB"))
        scale = pixels.shape[0] / self.shape[0]
        top, left, height, width = (int(scale * value) for value in (top, left, height, width))
        return pixels[top : top + height, left : left + width]


def open_for_cropping(
    source: Source, preprocessing: Preprocessing, max_side: int
) -> Pixels | PlainJpeg:
    """Return `source` as an undecoded JPEG, or else as pixels converted by `preprocessing`.

    Pixels that need scaling are downscaled to a shorter side of `max_side`.
    """
    with suppress(OSError, ValueError, RuntimeError):  # `decode_image` reports the cause
        content = _read_jpeg_content(source)
        if content and not (preprocessing.exif_rotation and _EXIF_MARKER in content):
            *shape, color_space, _ = simplejpeg.decode_jpeg_header(content)
            height, width = map(int, shape)
            if color_space in ("YCbCr", "Gray") and height * width <= MAX_PIXELS:
                return PlainJpeg(content, (height, width), source)
    if is_prescaled(source, preprocessing):
        return decode_image(source, preprocessing)[0]
    return decode_image(source, preprocessing, max_side)[0]


def crop_center(pixels: Pixels, preprocessing: Preprocessing) -> UInt8[np.ndarray, "size size 3"]:
    """Return the central square of `pixels` whose side is `preprocessing.size`."""
    size = preprocessing.size
    round_offset = round if preprocessing.crop_rounding == "nearest" else int
    top, left = (round_offset((side - size) / 2) for side in pixels.shape[:2])
    return pixels[top : top + size, left : left + size]


def is_stored(source: Source) -> bool:
    """Return whether `source` is in a file, and not in this process's memory."""
    return isinstance(source, _StoredSource)


def is_prescaled(source: Source, preprocessing: Preprocessing) -> bool:
    """Return whether `source` is uint8 pixels that already have the scale of `preprocessing`."""
    side = preprocessing.resize
    if isinstance(source, RawRecord):
        is_square = source.height == source.width
        is_cropped = preprocessing.get_resize_mode() == "crop"
        return min(source.height, source.width) == side and (is_square or is_cropped)
    shapes = (side, side), (side, side, 3)
    return isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.shape in shapes


def _open_source(source: Source) -> AbstractContextManager[Image.Image]:
    if source is None:
        raise UnreadableImageError("no path")
    if isinstance(source, RawRecord):
        source = read_raw_pixels(source)
    if isinstance(source, np.ndarray):
        return nullcontext(_convert_to_image(_wrap_array(source), Preprocessing()))
    if not isinstance(source, _EncodedSource):
        return nullcontext(source)
    if isinstance(source, Path) and not source.is_file() and source.exists():
        raise UnreadableImageError("not a file")  # a named pipe would block
    file = source if isinstance(source, Path) else io.BytesIO(_read_content(source))
    return Image.open(file, formats=FORMATS)


def _read_content(source: _EncodedSource) -> bytes:
    if isinstance(source, bytes):
        return source
    return source.read_bytes() if isinstance(source, Path) else source.read()


def _decode_unsupported_tiff(source: Source) -> DeepImage | None:
    """Pillow opens no TIFF of float64, or with color channels of floats or signed integers."""
    if not isinstance(source, _EncodedSource):
        return None
    with suppress(Exception):  # the caller reports Pillow's error
        if isinstance(source, Path):
            if not source.is_file():
                return None
            with source.open("rb") as file:
                if file.read(4) not in TIFF_SIGNATURES:
                    return None
        content = _read_content(source)
        if content.startswith(TIFF_SIGNATURES) and count_tiff_pixels(content) <= MAX_PIXELS:
            return decode_with_opencv(content)
    return None


def _is_jpeg(source: Source) -> bool:
    if not isinstance(source, _EncodedSource):
        return False
    with suppress(UnreadableImageError), open_image(source) as image:
        return image.format in _JPEG_FORMATS
    return False


def _read_jpeg_content(source: Source) -> bytes | None:
    if isinstance(source, Record | bytes):
        return _read_content(source)
    if isinstance(source, Path) and source.suffix.lower() in (".jpg", ".jpeg") and source.is_file():
        return source.read_bytes()
    return None


def _create_size_error() -> UnreadableImageError:
    return UnreadableImageError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")


def _get_jpeg_divisor(size: tuple[int, ...], side: int) -> int:
    """JPEG can decode at 1/2, 1/4 or 1/8 scale. A margin over `side` preserves antialiasing."""
    return next((n for n in (8, 4, 2) if min(size) >= n * (side * 7 // 4)), 1)


@contextmanager
def _load_rgb(
    source: Source, preprocessing: Preprocessing, min_side: int
) -> Iterator[tuple[Image.Image, tuple[int, ...]]]:
    """Yield the upright 8-bit RGB image of `source`, and the size of the original."""
    keep_depth = preprocessing.bit_depth != 16 or preprocessing.intensity_range is not None
    with read_samples(source, keep_depth=keep_depth, min_side=min_side) as (samples, header):
        image = _convert_to_image(samples, preprocessing)
        if preprocessing.exif_rotation and header.transposition is not None:
            image = image.transpose(header.transposition)
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, preprocessing.background)
            image = Image.alpha_composite(background, image.convert("RGBA"))
        yield image if image.mode == "RGB" else image.convert("RGB"), header.size


def _resize_image(image: Image.Image, preprocessing: Preprocessing, max_side: int = 0) -> Pixels:
    side = min(max_side, *image.size) if max_side else preprocessing.resize
    mode = preprocessing.get_resize_mode()
    shorter, longer = sorted(image.size)
    if max_side or mode == "crop":
        if not max_side and longer > MAX_ASPECT_RATIO * shorter:
            left, top = (max(0, length - MAX_ASPECT_RATIO * shorter) // 2 for length in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        size = (side * image.width // shorter, side * image.height // shorter)
    elif mode == "pad":
        size = (max(1, side * image.width // longer), max(1, side * image.height // longer))
    else:
        size = (side, side)
    image = image.resize(size, preprocessing.resampling, reducing_gap=3.0)
    if max_side or mode != "pad":
        return np.asarray(image)
    square = Image.new("RGB", (side, side), preprocessing.background)
    square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return np.asarray(square)


def _get_transposition(image: Image.Image) -> Image.Transpose | None:
    """Not `exif_transpose`, which also rewrites the metadata and fails on any fault in it."""
    try:
        return _TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except SyntaxError, ValueError, struct.error:  # viewers show such a photo as it is stored
        return None


def _convert_to_image(
    samples: Image.Image | DeepImage, preprocessing: Preprocessing
) -> Image.Image:
    if not isinstance(samples, DeepImage):
        return samples
    try:
        pixels = convert_to_bytes(samples, preprocessing.intensity_range, preprocessing.bit_depth)
    except ValueError as error:
        raise UnreadableImageError(str(error)) from None
    return Image.fromarray(pixels)


def _wrap_array(array: np.ndarray) -> Image.Image | DeepImage:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UnreadableImageError(
            f"shape {array.shape} is not height x width x 1, 3 or 4 channels"
        )
    if array.dtype.kind not in "buif":
        raise UnreadableImageError(f"dtype {array.dtype} is not a real number type")
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    if array.dtype.kind == "b":
        return Image.fromarray(array * np.uint8(255))
    is_uint16 = array.dtype.kind == "u" and array.itemsize == 2
    return DeepImage(array, 1 if array.dtype.kind == "f" else 65535 if is_uint16 else 255)
