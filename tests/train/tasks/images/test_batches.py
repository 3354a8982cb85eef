"""Training batches on the host and on a simulated accelerator."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import TinyNet, create_scene, write_photos
from PIL import Image

from exemplax.train import Augment, ExemplaxError, Settings, check, fit, pack
from exemplax.train.common.threads import map_ordered
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images.dataset import load_dataset
from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.data.images.discovery import list_splits
from exemplax.train.data.partition import ExampleDigests
from exemplax.train.data.sources.description import resolve_data
from exemplax.train.engine import step
from exemplax.train.engine.devices import SIMULATE_ACCELERATOR, Runtime
from exemplax.train.engine.resident import transfer_arrays
from exemplax.train.engine.weights import get_weights
from exemplax.train.tasks.images.batches import ImageBatches
from exemplax.train.tasks.images.device_crop import crop_and_resize


@pytest.fixture(scope="module")
def mixed_shape_images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shapes")
    for index, size in enumerate([(48, 40), (40, 56), (100, 40), (40, 40)] * 3):
        (directory / str(index % 2)).mkdir(exist_ok=True)
        Image.fromarray(create_scene(index, size)).save(directory / str(index % 2) / f"{index}.png")
    return directory


def test_progressive_resizing_has_four_stages(photos):
    settings = Settings(batch_size=2, steps=100, start_size=16)
    batches = ImageBatches(check(photos, image_size=40), settings)
    sizes = [batches(step, np.arange(2)).pixels.shape[1] for step in range(100)]
    assert sizes == [16] * 25 + [24] * 25 + [32] * 25 + [40] * 25


def test_batch_depends_on_seed_and_step_but_not_on_workers_or_hosts(photos):
    data = check(photos, image_size=32)
    settings = Settings(batch_size=len(data.train), augment=Augment(crop=0.5, rotation=20))
    rows = np.arange(len(data.train))

    def load_pixels(settings, rows, worker_count):
        batches = ImageBatches(data, settings)
        pixels = map_ordered(
            lambda step: batches(step, rows).pixels, [0, 1], worker_count=worker_count
        )
        return np.array(list(pixels))

    expected = load_pixels(settings, rows, 1)
    np.testing.assert_array_equal(expected, load_pixels(settings, rows, 4))
    np.testing.assert_array_equal(expected[:, 5:9], load_pixels(settings, rows[5:9], 1))
    images = np.concatenate([*expected, *load_pixels(replace(settings, seed=1), rows, 1)])
    assert len(np.unique(images, axis=0)) == len(images)


def test_loader_thread_error_propagates():
    with pytest.raises(ZeroDivisionError):
        list(map_ordered(lambda number: 1 / number, [1, 0]))


def test_gathered_batch_pairs_pixels_with_targets_after_unreadable_file(tmp_path):
    for label in range(4):
        (tmp_path / str(label)).mkdir()
        Image.fromarray(create_scene(label, (8, 8))).save(tmp_path / str(label) / "image.png")
    (tmp_path / "1" / "broken.png").write_bytes(b"no")
    splits = list_splits(resolve_data(tmp_path, None, None, ReadOptions()))
    settings = Settings(batch_size=8)
    data = load_dataset(splits, Preprocessing(8, 8), settings, ExampleDigests())
    assert data.images.map_crops(data.train) is not None
    batch = ImageBatches(data, settings)(3, np.arange(8))
    np.testing.assert_array_equal(
        batch.pixels, [create_scene(label, (8, 8)) for label in batch.targets]
    )


@pytest.mark.parametrize(("crop", "is_raw"), [(1.0, False), (0.3, False), (0.3, True)])
def test_resident_batch_equals_host_batch(mixed_shape_images, tmp_path, monkeypatch, crop, is_raw):
    source = (
        pack(mixed_shape_images, out=tmp_path / "raw", raw=True) if is_raw else mixed_shape_images
    )
    data = check(source, image_size=32, stream=is_raw, valid_fraction=0.2, resize_mode="crop")
    settings = Settings(batch_size=8, steps=4, start_size=16, augment=Augment(crop=crop, flip=True))
    batches = ImageBatches(data, settings, on_accelerator=True)
    rows = np.arange(2, 8)
    resident = batches.get_resident_data()
    monkeypatch.setattr("exemplax.train.engine.resident.TRANSFER_BYTES", resident.byte_count // 2)
    canvases = transfer_arrays(resident, Runtime.select("cpu"))
    assert canvases.nbytes == resident.byte_count
    for index in (0, 3):
        batch = batches(index, rows)
        gathered = resident.gather_batch(canvases, resident.sample_batch(index, rows))
        jax.tree.map(np.testing.assert_array_equal, gathered, batch)
        pixels = jax.jit(crop_and_resize)(batch.pixels, batch.crop) if batch.crop else batch.pixels
        cropped_on_host = ImageBatches(data, settings)(index, rows)
        assert np.abs(np.asarray(pixels, int) - cropped_on_host.pixels).mean() < 1.5
        np.testing.assert_array_equal(batch.targets, cropped_on_host.targets)


@pytest.mark.slow
def test_resident_training_matches_host_batches(mixed_shape_images, tmp_path, monkeypatch):
    monkeypatch.setenv(SIMULATE_ACCELERATOR, "1")
    options = {"image_size": 16, "epochs": 2, "batch_size": 8, "micro_batch_size": 2}
    options |= {"augment": Augment(crop=0.3), "precision": "float32", "optimizer": "sgd"}
    resident = fit(mixed_shape_images, model=TinyNet, out=tmp_path / "resident", **options)
    monkeypatch.setattr(step, "MAX_RESIDENT_FRACTION", -1)
    from_host = fit(mixed_shape_images, model=TinyNet, out=tmp_path / "host", **options)
    expected = get_weights(from_host.model.module)
    for name, actual in get_weights(resident.model.module).items():
        np.testing.assert_allclose(actual, expected[name], atol=1e-5)
    assert resident.metrics["valid"]["loss"] == pytest.approx(from_host.metrics["valid"]["loss"])


def test_missing_validation_image_is_named(tmp_path):
    data = check(write_photos(tmp_path / "photos", 5), stream=True, image_size=32)
    shutil.rmtree(tmp_path / "photos")
    with pytest.raises(ExemplaxError, match=r"\d{3}\.png"):
        data.stack_crops(data.valid)
