"""Listing labeled images in directories and tables."""

import shutil
import unicodedata

import pytest
from helpers import create_scene, write_photos
from PIL import Image

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images.discovery import list_evaluation_images, list_splits
from exemplax.train.data.sources.description import NoLabelsError, resolve_data


def list_training_split(data):
    return list_splits(resolve_data(data, None, None, ReadOptions()))["train"]


def test_non_image_entries_are_counted_and_never_become_classes(tmp_path):
    write_photos(tmp_path, count_per_class=2)
    image = tmp_path / "ant" / "000.png"
    for name in (".ipynb_checkpoints/a.png", "__MACOSX/a.png", "ant/._a.jpg", "ant/.DS_Store"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(image, tmp_path / name)
    for name in ("bee/B.JPG", "bee/no-suffix", "loose.png"):
        shutil.copy(image, tmp_path / name)
    (tmp_path / "fly" / "notes.txt").write_text("hello")
    (tmp_path / "fly" / "loop").symlink_to(tmp_path)
    (tmp_path / "moth").mkdir()

    listing = list_training_split(tmp_path)
    labels = [example.label for example in listing.examples]
    assert labels == ["ant", "ant", "bee", "bee", "bee", "bee", "fly", "fly"]
    assert {reason: len(names) for reason, names in listing.omitted.items()} == {
        "hidden or system files": 4,
        "images outside the class directories": 1,
        "not images": 1,
        "links that loop": 1,
        "directories with no images": 1,
    }


def test_split_directories_are_detected(tmp_path):
    for name, count_per_class in (("Train", 3), ("val", 2), ("test", 1)):
        write_photos(tmp_path / name, count_per_class)
    splits = list_splits(resolve_data(tmp_path, None, None, ReadOptions()))
    assert {name: len(listing.examples) for name, listing in splits.items()} == {
        "train": 9,
        "valid": 6,
        "test": 3,
    }
    assert len(list_evaluation_images(tmp_path, ReadOptions()).examples) == 3
    shutil.rmtree(tmp_path / "test")
    assert len(list_evaluation_images(tmp_path, ReadOptions()).examples) == 6


def test_class_may_be_named_train(tmp_path):
    write_photos(tmp_path, count_per_class=1, classes=("bus", "train"))
    assert [example.label for example in list_training_split(tmp_path).examples] == ["bus", "train"]
    shutil.rmtree(tmp_path / "train")
    write_photos(tmp_path / "train", count_per_class=1, classes=("steam", "diesel"))
    with pytest.raises(ExemplaxError, match=r"/train\b.*split"):
        list_training_split(tmp_path)


def test_table_and_class_directories_give_same_listing(tmp_path):
    write_photos(
        tmp_path / "im ages",
        count_per_class=1,
        classes=("ant", unicodedata.normalize("NFD", "été")),
    )
    table = tmp_path / "labels.csv"
    table.write_text(
        "File,Class\nim ages\\ant\\000.png, ant \nim ages/été/000.png,été\nx.png,\n,ant\n"
    )
    listing = list_training_split(table)
    assert (
        listing.compute_fingerprint()
        == list_training_split(tmp_path / "im ages").compute_fingerprint()
    )
    assert listing.omitted == {
        "rows with no label": ["labels.csv line 4"],
        "rows with no path": ["labels.csv line 5"],
    }


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["cat,a", "dog,a", "Cat,a"], {}, r"'Cat' \(.*000\.png\).*'cat' \(.*000\.png\)"),
        ([f"{seed}.5,a" for seed in range(40)], {}, "40 .*--task classification"),
        (["cat,a", "dog,"], {"group_column": "site"}, "line 3.*'site'"),
    ],
)
def test_ambiguous_table_is_rejected(photos, tmp_path, cells, options, message):
    rows = [f"{photos / 'ant' / '000.png'},{row}" for row in cells]
    (tmp_path / "a.csv").write_text("\n".join(["path,label,site", *rows]))
    with pytest.raises(ExemplaxError, match=message):
        check(tmp_path / "a.csv", **options)


def test_check_rejects_unusable_options_and_splits(photos, tmp_path):
    with pytest.raises(ExemplaxError, match="--group-column"):
        check(photos, group_column="site")
    with pytest.raises(ExemplaxError, match=r"validation .*\(moth\)"):
        check(photos, valid=write_photos(tmp_path / "other", 1, ["moth"]))
    (tmp_path / "other" / "moth" / "000.png").write_bytes(b"")
    with pytest.raises(ExemplaxError, match=r"readable .*other"):
        check(photos, test=tmp_path / "other")


def test_12_bit_images_are_not_read_as_black(tmp_path):
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        Image.fromarray(create_scene(seed)[..., 0].astype("uint16") * 16).save(
            tmp_path / name / "0.png"
        )
    with pytest.raises(ExemplaxError, match="intensity_range"):
        check(tmp_path, intensity_range=(0, 65535))
    assert check(tmp_path).images[0].max() > 50
    assert check(tmp_path, bit_depth=12).images[0].max() > 50


def test_check_rejects_missing_empty_and_single_class_data(tmp_path):
    with pytest.raises(ExemplaxError, match="typo"):
        check(tmp_path / "typo")
    with pytest.raises(NoLabelsError, match=tmp_path.name):
        check(tmp_path)
    write_photos(tmp_path, count_per_class=2, classes=["ant"])
    (tmp_path / "bee").mkdir()
    (tmp_path / "bee" / "empty.jpg").touch()
    with pytest.raises(ExemplaxError, match="'ant'"):
        check(tmp_path)
