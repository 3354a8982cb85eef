"""IDX files, as MNIST and EMNIST distribute them."""

import gzip
import struct

import numpy as np
import pytest
from helpers import create_scene
from PIL import Image

from exemplax.train import ExemplaxError
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images.discovery import (
    list_evaluation_images,
    list_input_images,
    list_splits,
)
from exemplax.train.data.sources.description import resolve_data

DIGITS = np.random.default_rng(0).integers(0, 256, (12, 9, 9), np.uint8)
LABELS = (np.arange(12) % 3 + 1).astype(np.uint8)


def read_splits(*data):
    return list_splits(resolve_data(data, None, None, ReadOptions()))


def get_labels(listing):
    return [example.label for example in listing.examples]


def write_idx(file, array, is_gzipped=None):
    content = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()
    is_gzipped = file.suffix == ".gz" if is_gzipped is None else is_gzipped
    file.write_bytes(gzip.compress(content) if is_gzipped else content)
    return file


@pytest.mark.parametrize(
    ("pattern", "is_gzipped"),
    [
        ("{}-{}-idx{}-ubyte.gz", True),
        ("{}-{}-idx{}-ubyte.gz", False),
        ("{}-{}.idx{}-ubyte", False),
        ("{}-{}-idx{}-ubyte (1).gz", True),
    ],
)
def test_idx_files_are_found_by_directory_or_by_name(tmp_path, pattern, is_gzipped):
    files = [
        write_idx(
            tmp_path / pattern.format(split, content_type, array.ndim), array[:size], is_gzipped
        )
        for split, size in (("train", 12), ("t10k", 5))
        for content_type, array in (("images", DIGITS), ("labels", LABELS))
    ]
    for data in ([tmp_path], files[:1], files[:2], files[1::-1]):
        train = read_splits(*data)["train"]
        np.testing.assert_array_equal([example.source for example in train.examples], DIGITS)
        assert get_labels(train) == list("123" * 4)
        assert not train.omitted
    for data in ([tmp_path], sorted(files)):
        assert [len(split.examples) for split in read_splits(*data).values()] == [12, 5]
    assert len(list_evaluation_images(tmp_path, ReadOptions()).examples) == 5
    assert len(list_input_images(files[2], ReadOptions()).examples) == 5


def test_table_or_image_with_idx_in_name_is_not_idx_file(tmp_path):
    Image.fromarray(create_scene(0)).save(tmp_path / "images_idx1.jpg")
    (tmp_path / "train_idx.csv").write_text("path,label\nimages_idx1.jpg,a")
    assert get_labels(read_splits(tmp_path / "train_idx.csv")["train"]) == ["a"]
    assert len(list_input_images(tmp_path / "images_idx1.jpg", ReadOptions()).examples) == 1


def test_emnist_is_transposed_and_labeled_by_mapping_file(tmp_path):
    for name in ("letters", "digits"):
        images = write_idx(tmp_path / f"emnist-{name}-train-images-idx3-ubyte.gz", DIGITS)
        write_idx(tmp_path / f"emnist-{name}-train-labels-idx1-ubyte.gz", LABELS)
    (tmp_path / "emnist-digits-mapping.txt").write_text("1 65 97\r\n2 66 98\r\n3 67 99\r\n")
    with pytest.raises(ExemplaxError, match=r"emnist-digits.*emnist-letters.*--test"):
        read_splits(tmp_path)
    train = read_splits(images)["train"]
    assert get_labels(train)[:3] == ["A", "B", "C"]
    np.testing.assert_array_equal(train.examples[0].source, DIGITS[0].T)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "not the length"),
        (lambda content: content + b"\0", "not the length"),
        (lambda content: gzip.compress(content)[:-20], "damaged"),
        (lambda content: b"<html>Not found</html>", "not an IDX file"),
        (lambda content: b"", "not an IDX file"),
        (lambda content: content[:4] + b"\xff" * 12, "16 GB"),
        (lambda content: content[:7] + b"\x0b" + content[8:-81], r"11 images.*\(12,\)"),
    ],
)
def test_damaged_idx_file_is_rejected(tmp_path, damage, message):
    images = write_idx(tmp_path / "train-images-idx3-ubyte", DIGITS)
    with pytest.raises(ExemplaxError, match=r"label file.*train-images"):
        read_splits(images)
    write_idx(tmp_path / "train-labels-idx1-ubyte", LABELS)
    images.write_bytes(damage(images.read_bytes()))
    with pytest.raises(ExemplaxError, match=f"train-images.*{message}"):
        read_splits(tmp_path)
