"""Writing and reading JPEG and raw packs."""

import json
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CLASSES, create_photo, create_scene, write_photos
from PIL import Image

from exemplax.train import ExemplaxError, check, pack
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images.decode import Preprocessing, decode_image
from exemplax.train.data.images.discovery import list_splits
from exemplax.train.data.sources.description import resolve_data


def read_splits(directory):
    return list_splits(resolve_data(directory, None, None, ReadOptions()))


def test_raw_pack_keeps_pixels_without_array_record(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record.python", None)
    photos = write_photos(tmp_path / "photos", 3)
    Image.fromarray(create_scene(1, (70, 90))).save(photos / "fly" / "portrait.png")
    packed = pack(photos, out=tmp_path / "packed", raw=True)
    originals, records = read_splits(photos)["train"], read_splits(packed)["train"]
    assert records.compute_fingerprint() == originals.compute_fingerprint()
    for original, record in zip(originals.examples, records.examples, strict=True):
        np.testing.assert_array_equal(record.source.read(), np.asarray(Image.open(original.source)))
    for image_size in (35, 20):  # with and without scaling
        actual, expected = (check(source, image_size=image_size) for source in (packed, photos))
        np.testing.assert_array_equal(
            *(data.stack_crops(data.train) for data in (actual, expected))
        )


def truncate_images(directory):
    (file,) = (directory / name for name in read_manifest(directory)["files"])
    file.write_bytes(file.read_bytes()[:-1])


def truncate_index(directory):
    (directory / "index.parquet").write_bytes((directory / "index.parquet").read_bytes()[:-20])


def remove_index_row(directory):
    pq.write_table(pq.read_table(directory / "index.parquet")[1:], directory / "index.parquet")


def remove_index_column(directory):
    table = pq.read_table(directory / "index.parquet")
    pq.write_table(table.drop_columns("digest"), directory / "index.parquet")


def remove_manifest(directory):
    (directory / "pack.json").unlink()


def remove_label(directory):
    table = pq.read_table(directory / "index.parquet")
    labels = pa.array([None, *table["label"].to_pylist()[1:]])
    table = table.set_column(table.column_names.index("label"), "label", labels)
    pq.write_table(table, directory / "index.parquet")


def read_manifest(directory):
    return json.loads((directory / "pack.json").read_text())


@pytest.fixture(scope="module", params=[False, True], ids=["jpeg", "raw"])
def original_pack(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pack")
    return pack(write_photos(directory / "photos", 1), out=directory / "packed", raw=request.param)


@pytest.fixture
def pack_copy(original_pack, tmp_path):
    return shutil.copytree(original_pack, tmp_path / "packed")


@pytest.mark.parametrize(
    "damage",
    [
        truncate_images,
        truncate_index,
        remove_index_row,
        remove_index_column,
        remove_manifest,
        remove_label,
    ],
)
def test_damaged_pack_is_rejected(pack_copy, damage):
    damage(pack_copy / "train")
    with pytest.raises(ExemplaxError, match=r"^The pack .*packed/train is damaged"):
        read_splits(pack_copy)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("files", 3),
        ("label_separator", 3),
        ("bit_depth", 0),
        ("intensity_range", [1, 1]),
        ("background", [999, 0, 0]),
    ],
)
def test_invalid_manifest_value_is_rejected(pack_copy, key, value):
    directory = pack_copy / "train"
    (directory / "pack.json").write_text(json.dumps(read_manifest(directory) | {key: value}))
    with pytest.raises(ExemplaxError, match=f"packed/train is damaged.*{key}"):
        check(pack_copy)


def test_pack_keeps_labels_digests_and_pixels(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("exemplax.train.data.images.packs.IMAGES_PER_FILE", 4)
    photos = write_photos(tmp_path / "photos", 3)
    Image.fromarray(create_scene(1, (400, 300))).save(photos / "fly" / "large.png")
    before = read_splits(photos)["train"]
    (photos / "ant" / "broken.jpg").write_bytes(b"no")
    packed = pack(photos, test=write_photos(tmp_path / "more", 1), out=tmp_path / "packed", side=96)
    assert "broken.jpg" in capsys.readouterr().err

    after = read_splits(packed.rename(tmp_path / "moved"))
    assert [example.label for example in after["test"].examples] == list(CLASSES)
    assert after["train"].compute_fingerprint() == before.compute_fingerprint()
    first, *_, large = (
        decode_image(example.source, Preprocessing(), 999)[0] for example in after["train"].examples
    )
    np.testing.assert_array_equal(first, create_photo(0, 0))
    assert np.abs(large - create_scene(1, (128, 96)).astype(float)).mean() < 2

    with pytest.raises(ExemplaxError, match=r"photos.*--out"):
        pack(photos, out=photos)
    shard = tmp_path / "moved" / "train" / "images-1.array_record"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ExemplaxError, match=r"images-1\.array_record"):
        read_splits(tmp_path / "moved")
