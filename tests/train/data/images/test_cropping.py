"""Crop boxes, and cropping on the host and on the device, against Pillow and torchvision's rule."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import create_scene
from PIL import Image
from scipy.stats import ks_2samp

from exemplax.train.data.images.canvas import (
    choose_canvas_shape,
    fill_canvases,
    map_boxes_to_canvas,
)
from exemplax.train.data.images.cropping import DRAW_COUNT, compute_crop_boxes, fill_random_crops
from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.tasks.images.device_crop import DeviceCrop, crop_and_resize


def sample_reference_box(height, width, min_area, rng):
    """The rejection sampling of torchvision's `RandomResizedCrop`, one box at a time."""
    for _ in range(10):
        area = height * width * rng.uniform(min_area, 1)
        ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return rng.randint(0, height - rows), rng.randint(0, width - columns), rows, columns
    rows, columns = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
    return (height - rows) // 2, (width - columns) // 2, rows, columns


def create_draws(count):
    return np.random.default_rng(0).random((count, DRAW_COUNT), np.float32)


def resize_with_pillow(pixels, box, size):
    """What torchvision's `resized_crop` does with a Pillow image."""
    top, left, height, width = box
    crop = Image.fromarray(pixels[top : top + height, left : left + width])
    return np.asarray(crop.resize((size, size), Image.Resampling.BILINEAR), int)


@pytest.mark.parametrize(
    ("shape", "min_area"),
    [((375, 500), 0.08), ((500, 333), 0.35), ((60, 240), 0.2), ((3, 2), 0.08)],
)
def test_crop_boxes_match_rejection_sampling(shape, min_area):
    count, rng = 10_000, random.Random(0)
    actual = compute_crop_boxes(np.full((count, 2), shape), create_draws(count), min_area)
    expected = np.array([sample_reference_box(*shape, min_area, rng) for _ in range(count)])
    assert actual.min() >= 0
    assert (actual[:, :2] + actual[:, 2:] <= shape).all()
    statistics = (
        (*boxes.T, boxes[:, 2] * boxes[:, 3], boxes[:, 3] / boxes[:, 2])
        for boxes in (actual, expected)
    )
    for actual_values, expected_values in zip(*statistics, strict=True):
        assert ks_2samp(actual_values, expected_values).statistic < 0.03


def test_crop_box_falls_back_to_center():
    boxes = compute_crop_boxes(np.array([[30, 300], [300, 30]]), create_draws(2), 0.9)
    assert boxes.tolist() == [[0, 130, 30, 40], [130, 0, 40, 30]]


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1), (jnp.bfloat16, 2)])
def test_device_crop_matches_pillow(dtype, tolerance):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    boxes = np.array([[0, 0, 40, 60], [5, 9, 7, 11], [3, 50, 37, 10], [8, 8, 16, 16], [9, 9, 1, 1]])
    crop = DeviceCrop(boxes, np.zeros(5, bool), 16)
    actual = jax.jit(crop_and_resize, static_argnums=2)(np.stack([pixels] * 5), crop, dtype)
    expected = np.stack([resize_with_pillow(pixels, box, 16) for box in boxes])
    assert np.abs(np.asarray(actual, int) - expected).max() <= tolerance


def test_canvas_keeps_boxes_of_portrait_and_long_images():
    images = [
        create_scene(seed, size)
        for seed, size in enumerate([(50, 40), (40, 55), (120, 40), (40, 130)])
    ]
    shapes = np.array([image.shape[:2] for image in images])
    canvas_shape = choose_canvas_shape(shapes)
    assert canvas_shape == (40, 60)
    canvases = np.empty((4, *canvas_shape, 3), np.uint8)
    assert not fill_canvases(
        canvases, images, preprocessing=Preprocessing(32, 40), from_originals=False
    )
    boxes = compute_crop_boxes(shapes, create_draws(4), 0.1)
    crop = DeviceCrop(*map_boxes_to_canvas(boxes, shapes, canvas_shape), 24)
    actual = np.asarray(jax.jit(crop_and_resize)(canvases, crop), int)
    for pixels, image, box in zip(actual, images, boxes, strict=True):
        assert np.abs(pixels - resize_with_pillow(image, box, 24)).mean() < 1


@pytest.mark.parametrize(("mode", "orientation"), [("RGB", 1), ("L", 1), ("CMYK", 1), ("RGB", 6)])
def test_streamed_crop_matches_full_decode(tmp_path, mode, orientation):
    exif, file = Image.Exif(), tmp_path / "a.jpg"
    exif[274] = orientation
    options = {"exif": exif} if orientation > 1 else {}
    Image.fromarray(create_scene(0, (400, 320))).convert(mode).save(file, **options)
    with Image.open(file) as image:
        upright = np.rot90(np.asarray(image.convert("RGB")), -1 if orientation == 6 else 0)
    actual, draws = np.empty((20, 40, 40, 3), np.uint8), create_draws(20)
    options = {"preprocessing": Preprocessing(), "min_area": 0.08, "from_originals": True}
    assert not fill_random_crops(actual, [file] * 20, draws, **options)
    boxes = compute_crop_boxes(np.full((20, 2), upright.shape[:2]), draws, 0.08)
    expected = np.stack([resize_with_pillow(upright, box, 40) for box in boxes])
    assert np.abs(actual - expected).mean() < 2
