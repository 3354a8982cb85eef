"""Image signatures and the search for near-duplicates."""

import numpy as np
import pytest
from helpers import create_scene
from PIL import Image

from exemplax.train.data.disjoint_sets import DisjointSets
from exemplax.train.data.images import similarity
from exemplax.train.data.images.decode import Preprocessing, decode_with_reference


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_signature_does_not_depend_on_preprocessing(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 3
    path = tmp_path / f"image.{suffix}"
    Image.fromarray(create_scene(0, (1200, 900))).save(path, exif=exif, compress_level=1)
    expected, *others = (
        similarity.compute_signature(decode_with_reference(path, preprocessing, Preprocessing())[2])
        for preprocessing in (
            Preprocessing(),
            Preprocessing(32, 32).with_resize_mode("pad"),
            Preprocessing(384, 400, interpolation="nearest"),
            Preprocessing(exif_rotation=False),
        )
    )
    for actual in others:
        np.testing.assert_equal(actual, expected)


def test_near_duplicates_are_found_in_set_larger_than_search_window(monkeypatch):
    monkeypatch.setattr(similarity, "SEARCH_WINDOW", 100)
    rng = np.random.default_rng(0)
    images = [create_scene(seed, (16, 16)) for seed in range(2500)]
    images += [
        (image + rng.normal(0, 0.5, image.shape)).round().clip(0, 255) for image in images[:200]
    ]
    signatures = [similarity.compute_signature(image.astype(np.uint8)) for image in images]
    groups = DisjointSets(len(images))
    similarity.join_near_duplicates(groups, signatures)
    assert (groups.ids[:200] == groups.ids[2500:]).all()
    assert len(set(groups.ids)) == 2500
