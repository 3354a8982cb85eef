"""ImageNet's validation directory, with each distribution's label file."""

import numpy as np
import pytest
from helpers import create_scene, write_photos
from PIL import Image
from scipy.io import savemat

from exemplax.train import ExemplaxError
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images import imagenet
from exemplax.train.data.images.discovery import (
    list_evaluation_images,
    list_splits,
)
from exemplax.train.data.sources.description import resolve_data

SYNSETS = [imagenet.load_classes()[number][0] for number in (7, 0, 999)]
NAMES = [f"ILSVRC2012_val_{number:08}" for number in (1, 2, 3)]


def read_splits(*data):
    return list_splits(resolve_data(data, None, None, ReadOptions()))


def get_labels(listing):
    return [example.label for example in listing.examples]


@pytest.fixture
def imagenet_root(tmp_path):
    root = tmp_path / "ILSVRC" / "Data" / "CLS-LOC"
    write_photos(root / "train", 2, SYNSETS)
    for split in ("val", "test"):
        (root / split).mkdir()
        for name in NAMES:
            Image.fromarray(create_scene(0)).save(
                root / split / f"{name}.JPEG".replace("val", split)
            )
    return root


def write_devkit(root):
    (data := root / "ILSVRC2012_devkit_t12" / "data").mkdir(parents=True)
    (data / "ILSVRC2012_validation_ground_truth.txt").write_text("2\n3\n1\n")
    rows = [(1, SYNSETS[2]), (2, SYNSETS[0]), (3, SYNSETS[1])]
    savemat(data / "meta.mat", {"synsets": np.array(rows, [("ILSVRC2012_ID", "O"), ("WNID", "O")])})
    return data


@pytest.mark.parametrize("distribution", ["kaggle", "caffe", "devkit"])
def test_flat_validation_reads_label_file_of_distribution(imagenet_root, distribution):
    if distribution == "kaggle":
        rows = [f"{name},{synset} 1 2 3 4 " for name, synset in zip(NAMES, SYNSETS, strict=True)]
        text = "\r\n".join(["ImageId,PredictionString", *reversed(rows)])
        (imagenet_root.parents[2] / "LOC_val_solution.csv").write_text(text, "utf-8-sig")
    elif distribution == "caffe":
        (imagenet_root / "val.txt").write_text("{}.JPEG 7\n{}.JPEG 0\n{}.JPEG 999".format(*NAMES))
    else:
        write_devkit(imagenet_root)
    splits = read_splits(imagenet_root)
    assert splits.keys() == {"train", "valid"}
    assert get_labels(splits["valid"]) == SYNSETS
    for data in (imagenet_root, imagenet_root / "val"):
        assert get_labels(list_evaluation_images(data, ReadOptions())) == SYNSETS


def test_official_file_names_need_no_label_file(imagenet_root):
    # A sea snake, an alp and a Shetland sheepdog.
    assert get_labels(read_splits(imagenet_root)["valid"]) == [
        "n01751748",
        "n09193705",
        "n02105855",
    ]


def test_other_data_set_in_flat_layout_keeps_its_labels(imagenet_root, tmp_path):
    (tmp_path / "val.txt").write_text("a.png 1\nb.png 0")
    assert get_labels(read_splits(imagenet_root)["valid"])[0] == "n01751748"
    write_photos(tmp_path / "other" / "train", 2, ["0", "1"])
    write_photos(tmp_path / "other" / "test", 2, ["images"])
    (tmp_path / "other" / "val").mkdir()
    for name in "ab":
        Image.fromarray(create_scene(0)).save(tmp_path / "other" / "val" / f"{name}.png")
    splits = read_splits(tmp_path / "other")
    assert splits.keys() == {"train", "valid"}
    assert get_labels(splits["valid"]) == ["1", "0"]


def test_missing_devkit_mapping_or_label_is_rejected(imagenet_root):
    (write_devkit(imagenet_root) / "meta.mat").unlink()
    with pytest.raises(ExemplaxError, match=r"meta\.mat"):
        read_splits(imagenet_root)
    (imagenet_root / "val.txt").write_text(f"{NAMES[0]}.JPEG 7")
    with pytest.raises(ExemplaxError, match=rf"val\.txt .*{NAMES[1]}"):
        read_splits(imagenet_root)
