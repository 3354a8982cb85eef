"""The resize mode, intensity range and background that are fitted to the training images."""

import json
from dataclasses import asdict, replace

import cv2
import jax
import numpy as np
import pytest
from guide_example import load_guide_functions, read_guide_example
from helpers import create_scene
from PIL import Image

from exemplax.train import ExemplaxError, check, export, finetune, load
from exemplax.train.api import pack
from exemplax.train.config.settings import Augment, Settings
from exemplax.train.data.examples import Example, Listing
from exemplax.train.data.images.decode import Preprocessing, crop_center, decode_image
from exemplax.train.data.images.survey import choose_resize_mode
from exemplax.train.tasks.images.batches import ImageBatches
from exemplax.train.tasks.images.device_crop import crop_and_resize


def write_classes(directory, create_pixels, suffix="png", image_count=10):
    for label in range(2):
        (directory / str(label)).mkdir(parents=True)
        for index in range(image_count):
            pixels = create_pixels(label, np.random.default_rng([label, index]))
            assert cv2.imwrite(directory / str(label) / f"{index}.{suffix}", pixels)
    return directory


def create_wide_image(label, rng):
    """The outer tenths are bright in the class's channel."""
    pixels = rng.integers(0, 60, (40, 200, 3), np.uint8)
    pixels[:, :20, label] = pixels[:, -20:, label] = 255
    return pixels


def create_narrow_range_image(label, rng):
    return (32768 + 200 * label + rng.integers(0, 200, (40, 120))).astype(np.uint16)


@pytest.mark.parametrize(
    ("aspect_ratios", "expected"),
    [
        ([1] * 18 + [4 / 3, 3 / 4], "crop"),
        ([3] * 20, "squash"),
        ([1 / 3] * 20, "squash"),
        ([4 / 3, 3 / 4] * 10, "squash"),
        ([1] * 19 + [4], "squash"),
        ([3, 1 / 3] * 10, "pad"),
    ],
)
def test_resize_mode_follows_aspect_ratios(aspect_ratios, expected):
    assert choose_resize_mode(np.array(aspect_ratios), "crop") == expected


@pytest.mark.parametrize(("offset", "expected"), [(0, "squash"), (30, "crop")])
def test_square_images_are_not_cropped_if_content_is_at_border(tmp_path, offset, expected):
    def create_pixels(label, rng):
        pixels = rng.integers(100, 130, (64, 64, 3), np.uint8)
        pixels[offset : offset + 4, offset : offset + 4] = 255 * label
        return pixels

    data = check(write_classes(tmp_path, create_pixels), image_size=32)
    assert data.images.preprocessing.resize_mode == expected


@pytest.mark.parametrize("mode", ["squash", "pad"])
@pytest.mark.parametrize("storage", ["files", "streamed", "pack", "raw pack"])
def test_validation_and_training_crops_cover_whole_frame(tmp_path, mode, storage):
    source = write_classes(tmp_path / "data", create_wide_image)
    if "pack" in storage:
        source = pack(source, out=tmp_path / "pack", raw=storage == "raw pack")
    options = {"resize_mode": "pad", "background": (0, 0, 0)} if mode == "pad" else {}
    data = check(source, image_size=32, stream=storage != "files", group_similar=False, **options)
    assert data.images.preprocessing.resize_mode == mode
    settings = Settings(batch_size=8, augment=Augment(crop=0.95))
    rows = np.arange(8)
    batches = [data.stack_crops(data.valid), ImageBatches(data, settings)(0, rows).pixels]
    batch = ImageBatches(data, settings, on_accelerator=True)(0, rows)
    batches.append(
        jax.jit(crop_and_resize)(batch.pixels, batch.crop) if batch.crop else batch.pixels
    )
    for pixels in map(np.asarray, batches):
        assert pixels[:, 16, [0, -1]].max(2).min() > 200
        assert (pixels[:, :8].max() == 0) == (mode == "pad")


@pytest.mark.parametrize(
    ("dtype", "low", "width", "shape", "suffix"),
    [
        ("uint16", 32768, 400, (16, 16), "png"),
        ("uint16", 32768, 400, (16, 16, 3), "png"),
        ("uint16", 0, 4095, (16, 16, 3), "tiff"),
        ("int8", -100, 200, (16, 16), "tiff"),
        ("int16", -1000, 1400, (16, 16), "tiff"),
        ("int32", 10**6, 1000, (16, 16), "tiff"),
        ("float32", -40, 90, (16, 16), "tiff"),
        ("float32", 0, 1e-3, (16, 16), "tiff"),
        ("float32", 250, 50, (16, 16, 3), "tiff"),
        ("float64", -1, 2, (16, 16), "tiff"),
    ],
)
def test_intensity_range_is_training_minimum_to_maximum(tmp_path, dtype, low, width, shape, suffix):
    def create_pixels(label, rng):
        return (low + width * (label + rng.random(shape)) / 2).astype(dtype)

    data = check(write_classes(tmp_path, create_pixels, suffix), image_size=16)
    paths = [data.examples[index].source for index in data.train]
    values = np.array([cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in paths], float)
    assert data.images.preprocessing.intensity_range == (values.min(), values.max())

    values = values[0, ..., ::-1] if len(shape) == 3 else values[0, ..., None].repeat(3, 2)
    expected = np.interp(values, data.images.preprocessing.intensity_range, (0, 255))
    preprocessing = replace(data.images.preprocessing, resize=16)
    for source in (paths[0], paths[0].read_bytes(), values.astype(dtype)):
        np.testing.assert_allclose(decode_image(source, preprocessing)[0], expected, atol=0.501)
    preprocess_image = load_guide_functions()["preprocess_image"]
    actual = preprocess_image(paths[0], asdict(preprocessing))
    np.testing.assert_allclose(actual, expected, atol=0.501)


def test_intensity_range_ignores_fill_values_hot_pixels_and_held_out_images():
    rng = np.random.default_rng(0)
    images = rng.uniform(100, 110, (8, 64, 64)).astype(np.float32)
    images[:, :20] = -9999
    images[:, 30, 30] = rng.uniform(1e3, 1e4, 8)
    images[:, 31, 31] = np.nan
    pairs = [(image, index % 2) for index, image in enumerate(images)]
    data = check(pairs, valid=[(image + 500, label) for image, label in pairs], image_size=16)
    assert data.images.preprocessing.intensity_range == pytest.approx((90, 120), abs=0.5)


def test_image_size_is_measured_outside_nominal_range():
    examples = [Example("image", np.full((20, 30), -50.0))]
    assert Listing(examples).estimate_typical_side(64) == 20


def test_nominal_range_is_kept_if_values_span_it():
    pairs = [(create_scene(index) / 255, index % 2) for index in range(8)]
    assert check(pairs, image_size=16).images.preprocessing.intensity_range is None


@pytest.mark.parametrize("bounds", ["5,5", "9,1", "0,inf"])
def test_invalid_intensity_range_is_refused(photos, bounds):
    with pytest.raises(ExemplaxError, match="intensity_range"):
        check(photos, intensity_range=bounds)


@pytest.mark.parametrize(
    ("levels", "expected"), [((0, 0), 255), ((255, 255), 0), ((0, 255), 128), ((90, 160), 255)]
)
def test_background_contrasts_with_transparent_images(tmp_path, levels, expected):
    def create_pixels(label, rng):
        pixels = np.zeros((16, 16, 4), np.uint8)
        pixels[rng.integers(4, 12), 4 : rng.integers(8, 13)] = [levels[label]] * 3 + [255]
        return pixels

    data = check(write_classes(tmp_path, create_pixels), image_size=16)
    assert data.images.preprocessing.background == (expected,) * 3
    assert data.load_crop(0)[0, 0].tolist() == [expected] * 3


@pytest.mark.parametrize("mode", ["crop", "squash", "pad"])
def test_guide_example_gives_same_pixels_as_predict(tmp_path, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    rgba = np.dstack([create_scene(0, (50, 31)), create_scene(1, (50, 31))[..., 0]])
    deep = Image.fromarray(create_scene(2, (31, 50))[..., 0].astype(np.uint16) * 16)
    Image.fromarray(create_scene(3, (700, 333))).save(tmp_path / "large.jpg", exif=exif)
    Image.fromarray(create_scene(4, (21, 301))).save(tmp_path / "tall.bmp")
    Image.fromarray(rgba).save(tmp_path / "transparent.png", exif=exif)
    Image.fromarray(rgba).quantize().save(tmp_path / "palette.png")
    deep.save(tmp_path / "deep.png", exif=exif)
    deep.save(tmp_path / "deep.tiff", exif=exif)
    cv2.imwrite(tmp_path / "deep-transparent.png", rgba.astype(np.uint16) * 16)
    preprocess_image = load_guide_functions()["preprocess_image"]
    for options in (
        {},
        {"bit_depth": 12, "exif_rotation": False, "crop_rounding": "down"},
        {"intensity_range": (900.0, 3000.0), "background": (9, 0, 99), "interpolation": "lanczos"},
    ):
        preprocessing = Preprocessing(24, 29, **options).with_resize_mode(mode)
        for path in tmp_path.iterdir():
            expected = crop_center(decode_image(path, preprocessing)[0], preprocessing)
            actual = preprocess_image(path, asdict(preprocessing))
            np.testing.assert_array_equal(actual, expected, f"{path.name} {options}")


def test_model_of_pack_reads_originals_and_exports(tmp_path, checkpoint, monkeypatch, capsys):
    directory = write_classes(tmp_path / "data", create_narrow_range_image, "tiff")
    packed = pack(directory, out=tmp_path / "pack")
    run = finetune(packed, source=checkpoint, strategy="head", out=tmp_path / "run")
    saved = json.loads((run.path / "checkpoints/best/model.json").read_bytes())["preprocessing"]
    assert (saved["resize_mode"], saved["intensity_range"]) == ("squash", [32768, 33167])
    assert (run.settings.resize_mode, run.settings.intensity_range) == ("squash", (32768, 33167))
    model = load(run)
    assert model.evaluate(directory)["accuracy"] == 1
    with pytest.raises(ExemplaxError, match="intensity_range"):
        model.evaluate(
            pack(directory, out=tmp_path / "other", intensity_range=(0, 40000)) / "train"
        )
    with pytest.raises(ExemplaxError, match="intensity_range"):
        export(run, format="safetensors", out=tmp_path / "checkpoint")

    pytest.importorskip("jax2onnx", reason="needs the extra `onnx`")
    monkeypatch.chdir(tmp_path)
    export(run, format="onnx", out="photos.onnx")
    (directory / "1" / "0.tiff").copy("photo.jpg")
    (expected,) = load(run, precision="float32").predict("photo.jpg")
    capsys.readouterr()
    namespace = {}
    exec(read_guide_example(), namespace)
    assert capsys.readouterr().out == "1\n"
    np.testing.assert_allclose(namespace["probabilities"][0], expected.probabilities, atol=1e-4)
