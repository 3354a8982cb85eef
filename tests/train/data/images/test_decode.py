"""Decoding image files and arrays."""

import io
import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import create_scene
from PIL import Image

from exemplax.train.data.images.decode import (
    Preprocessing,
    UnreadableImageError,
    crop_center,
    decode_image,
)

UNSCALED = Preprocessing(size=40, resize=40)
SCENE = create_scene(0)


def decode_pixels(path, preprocessing=UNSCALED):
    return decode_image(path, preprocessing)[0].astype(int)


# How a camera stores an upright image under each EXIF orientation.
STORED_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, 1),
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORED_TRANSFORMS)
def test_decode_applies_exif_orientation(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(STORED_TRANSFORMS[orientation](SCENE)).save(path, exif=exif)
    assert np.abs(decode_pixels(path) - SCENE).mean() < 4
    with Image.open(path) as image:
        assert np.abs(decode_pixels(image) - SCENE).mean() < 4
    if suffix == "png":
        unrotated = decode_pixels(path, replace(UNSCALED, exif_rotation=False))
        np.testing.assert_array_equal(unrotated, STORED_TRANSFORMS[orientation](SCENE))


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [
        *(
            (image_format, "RGB")
            for image_format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
        ),
        ("JPEG", "CMYK"),
        ("TIFF", "CMYK"),
        ("PNG", "RGBA"),
        ("JPEG", "L"),
        ("PNG", "LA"),
    ],
)
def test_decode_detects_format_from_content(tmp_path, image_format, mode):
    image = Image.fromarray(SCENE).convert(mode)
    image.save(tmp_path / "misnamed.jpg", image_format)
    expected = np.asarray(image)[..., :1] if mode == "LA" else SCENE
    expected = np.asarray(image)[..., None] if mode == "L" else expected
    assert np.abs(decode_pixels(tmp_path / "misnamed.jpg") - expected).mean() < 4


def test_decode_ignores_invalid_exif(tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    np.testing.assert_array_equal(decode_pixels(tmp_path / "a.png"), SCENE)


def test_decode_rotated_heic(request):
    """`scene.heic` is `create_scene(0)`, stored on its side with a rotation, as phones do."""
    assert np.abs(decode_pixels(request.path.with_name("scene.heic")) - SCENE).mean() < 4


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("bits", [12, 16])
def test_decode_scales_by_bit_depth(tmp_path, suffix, bits):
    ramp = np.tile(np.linspace(0, 2**bits - 1, 256), (256, 1)).astype(np.uint16)
    Image.fromarray(ramp).save(tmp_path / f"a.{suffix}")
    pixels = decode_pixels(tmp_path / f"a.{suffix}", Preprocessing(256, 256, bit_depth=bits))
    np.testing.assert_array_equal(pixels[0, :, 0], np.arange(256))
    cv2.imwrite(tmp_path / f"red.{suffix}", np.dstack([0 * ramp, 0 * ramp, ramp]))
    pixels = decode_pixels(tmp_path / f"red.{suffix}", Preprocessing(256, 256, bit_depth=bits))
    assert pixels[0].tolist() == [[level, 0, 0] for level in range(256)]


def test_decode_composites_transparent_pixels_on_white(tmp_path):
    rgba = np.dstack([SCENE, np.full((40, 48), 255, np.uint8)])
    rgba[:10, :, 3] = 0
    Image.fromarray(rgba).save(tmp_path / "a.png")
    pixels = decode_pixels(tmp_path / "a.png")
    assert (pixels[:10] == 255).all()
    assert (pixels[10:] == SCENE[10:]).all()


@pytest.mark.parametrize("array", [SCENE / 255, SCENE.astype(int), SCENE.astype(np.uint16) * 257])
def test_decode_scales_array_by_nominal_range_of_dtype(array):
    np.testing.assert_array_equal(decode_pixels(array), SCENE)


@pytest.mark.parametrize(
    ("array", "reason"),
    [(SCENE.astype(float), "expected 0 to 1"), (SCENE.transpose(2, 0, 1), "shape")],
)
def test_decode_rejects_ambiguous_array(array, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode_pixels(array)


def create_png_header(width, height):
    def create_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + create_chunk(header) + create_chunk(b"IDAT")


def create_truncated_jpeg():
    Image.fromarray(create_scene(1, (400, 400))).save(data := io.BytesIO(), "JPEG")
    return data.getvalue()[: data.tell() // 2]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty file"),
        (b"<html>404</html>", "not an image"),
        (create_truncated_jpeg(), "truncated"),
        (create_png_header(25_000, 25_000), "limit of 500 megapixels"),
        (create_png_header(10**6, 10**6), "limit of 500 megapixels"),
        (
            create_png_header(16_320, 12_240),
            "truncated",
        ),  # a 200-megapixel phone is within the limit
    ],
    ids=["empty", "text", "half", "large", "huge", "phone"],
)
def test_decode_reports_reason_for_unreadable_file(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=reason):
        decode_pixels(tmp_path / "a.jpg")


@pytest.fixture(scope="module")
def checkerboard():
    squares = (np.arange(1801)[:, None] // 3 + np.arange(2400) // 3) % 2
    pixels = 128 * squares + create_scene(2, (2400, 1801))[..., 0] // 2
    return Image.fromarray(pixels.astype(np.uint8))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_decode_antialiases_like_full_size_resize(tmp_path, checkerboard, suffix):
    path = tmp_path / f"a.{suffix}"
    checkerboard.save(path, quality=95, compress_level=1)
    with Image.open(path) as image:
        expected = np.asarray(image.resize((313, 235), Image.Resampling.BICUBIC))[6:230, 44:268]
    preprocessing = Preprocessing(224, 235)
    actual = crop_center(decode_pixels(path, preprocessing), preprocessing)
    assert np.abs(actual[..., 0] - expected).mean() < 1.5


def test_decode_limits_aspect_ratio():
    assert decode_pixels(np.zeros((1, 50_000), np.uint8)).shape[1] <= 5 * 40
