"""The cache of decoded images."""

import numpy as np
from helpers import create_scene
from PIL import Image

from exemplax.train import Augment, Settings, check
from exemplax.train.data.examples import Example
from exemplax.train.data.images import store
from exemplax.train.data.images.decode import Preprocessing, decode_image
from exemplax.train.data.images.indexing import read_images
from exemplax.train.tasks.images.batches import ImageBatches


def test_large_images_are_cached_when_store_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_IMAGE_CACHE_BYTES", 0)
    preprocessing = Preprocessing(size=40, resize=40)
    files = [tmp_path / "small.jpg", tmp_path / "large.jpg"]
    for file, size in zip(files, [(60, 60), (1600, 1200)], strict=True):
        Image.fromarray(create_scene(3, size)).save(file)
    expected = [decode_image(file, preprocessing)[0] for file in files]
    images = store.ImageStore(files, preprocessing)
    all_images = np.ones(2, bool)
    read_images([Example(file.name, file) for file in files], all_images, images, None, all_images)
    (tmp_path / "large.jpg").unlink()
    for index in (1, 0):
        np.testing.assert_array_equal(images[index], expected[index])


def test_crops_do_not_depend_on_cache_size(tmp_path, monkeypatch):
    for index in range(4):
        (directory := tmp_path / str(index % 2)).mkdir(exist_ok=True)
        Image.fromarray(create_scene(index, (200, 150))).save(directory / f"{index}.jpg")
    settings = Settings(batch_size=4, augment=Augment(crop=0.1))
    batches = []
    for max_bytes in (2**30, 1):
        monkeypatch.setattr(store, "MAX_IMAGE_CACHE_BYTES", max_bytes)
        data = check(tmp_path, valid_fraction=0, image_size=32)
        batches.append(ImageBatches(data, settings)(0, np.arange(4)).pixels)
    np.testing.assert_array_equal(*batches)
