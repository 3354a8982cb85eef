"""Loading a data set: grouping, the validation split, data leakage and streaming."""

import os
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import create_scene, write_photos
from PIL import Image

from exemplax.train import ExemplaxError, check, finetune, fit
from exemplax.train.api.requests import create_data_sources
from exemplax.train.config.settings import Settings
from exemplax.train.data.images.dataset import load_dataset
from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.data.images.digests import compute_name_digest
from exemplax.train.data.partition import ExampleDigests
from exemplax.train.tasks.images.batches import ImageBatches
from exemplax.train.tasks.images.task import list_image_splits

SETTINGS = Settings(valid_fraction=0.2)


def write_near_duplicates(directory):
    """Write 40 scenes, each as four noisy BMP files of one size."""
    rng = np.random.default_rng(0)
    for index in range(160):
        path = directory / str(index // 4 % 2) / f"{index // 4}-{index}.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = create_scene(index // 4) + rng.normal(0, 2, (40, 48, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return directory


def test_split_is_same_for_check_and_every_model(photos, finished):
    for options in ({}, {"image_size": 8}, {"resize_mode": "pad"}, {"stream": True}):
        actual = check(photos, **options).format_split_table()
        assert actual.splitlines() == (finished.path / "split.csv").read_text().splitlines()


def test_streamed_near_duplicates_stay_in_one_split(tmp_path):
    data = check(write_near_duplicates(tmp_path), stream=True, image_size=16)
    valid_scenes = get_scene_ids(data, data.valid)
    assert 6 <= len(valid_scenes) <= 10
    assert not valid_scenes & get_scene_ids(data, data.train)


def test_streamed_files_replaced_at_same_size_and_time_are_a_different_run(tmp_path, checkpoint):
    directory = write_near_duplicates(tmp_path / "data")
    options = {"source": checkpoint, "strategy": "head", "stream": True, "out": tmp_path / "run"}
    finetune(directory, **options)
    path = directory / "0" / "0-0.bmp"
    status = path.stat()
    Image.fromarray(create_scene(99)).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    with pytest.raises(ExemplaxError, match="train data"):
        finetune(directory, **options)


def test_saved_split_replaces_drawn_split(photos, tmp_path):
    expected = check(photos, seed=5, image_size=8)
    path = tmp_path / "split.csv"
    path.write_text(expected.format_split_table())
    arguments = (
        list_image_splits(create_data_sources(photos, None, None, SETTINGS), SETTINGS),
        Preprocessing(8, 8),
        SETTINGS,
        ExampleDigests(),
    )
    assert load_dataset(*arguments).format_split_table() != expected.format_split_table()
    assert (
        load_dataset(*arguments, split_path=path).format_split_table()
        == expected.format_split_table()
    )
    path.write_text("".join(expected.format_split_table().splitlines(keepends=True)[:-1]))
    with pytest.raises(ExemplaxError, match=r"split\.csv has 59 rows"):
        load_dataset(*arguments, split_path=path)


def test_streamed_images_that_format_1_recorded_by_name_keep_their_split(photos):
    expected = check(photos, seed=5, image_size=8)
    digests = np.array(
        [compute_name_digest(example.source) for example in expected.examples], np.uint64
    )
    earlier = ExampleDigests(digests[expected.train], digests[expected.valid])
    splits = list_image_splits(
        create_data_sources(photos, None, None, Settings(stream=True)), Settings(stream=True)
    )
    actual = load_dataset(splits, Preprocessing(8, 8), SETTINGS, earlier)
    np.testing.assert_array_equal(actual.valid, expected.valid)


def test_streaming_verifies_sample_and_replaces_unreadable_images(tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", 100)
    data = check(photos, stream=True, valid_fraction=0.1, image_size=32)
    assert data.is_verified[data.valid].all()
    assert 100 > data.is_verified.sum() - len(data.valid) > 20
    assert data.count_labels(data.valid).tolist() == [10, 10, 10]

    broken = data.train[~data.is_verified[data.train]][0]
    data.examples[broken].source.write_bytes(b"no")
    batches = ImageBatches(data, Settings(batch_size=270))
    rows = np.arange(270)
    first, second = batches(0, rows), batches(0, rows)
    np.testing.assert_array_equal(first.pixels, second.pixels)
    assert len(np.unique(first.pixels, axis=0)) == 269
    assert capsys.readouterr().err.count(data.examples[broken].name) == 1

    shutil.rmtree(photos)
    with pytest.raises(ExemplaxError, match=r"\d+\.png"):
        batches(1, rows)


def test_streaming_finds_duplicates_of_held_out_images(tmp_path, capsys):
    photos = write_photos(tmp_path / "a", 100)
    test = write_photos(tmp_path / "b", 2, first_seed=99)
    for file in list(photos.glob("*/0[0-4]?.png")):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    data = check(photos, test=test, stream=True, valid_fraction=0.1, image_size=32)
    train, valid = (
        {data.examples[index].source.read_bytes() for index in indices}
        for indices in (data.train, data.valid)
    )
    assert valid and not train & valid
    assert "3 of the test images repeat" in capsys.readouterr().err


@pytest.mark.slow
def test_streamed_run_records_training_digests(photos, tmp_path):
    run = fit(photos, model="mlp", stream=True, image_size=8, steps=2, out=tmp_path)
    assert run.model.evaluate(photos)["trained_on"] == 60 - run.metrics["valid"]["examples"]


def write_bursts(directory, bursts):
    """Write five frames for each of `bursts`, with random offsets and sensor noise."""
    for burst in bursts:
        (directory / "ab"[burst % 2]).mkdir(parents=True, exist_ok=True)
        scene = create_scene(burst, (150, 110))
        rng = np.random.default_rng(burst)
        for frame in range(5):
            top, left = rng.integers(0, 14, 2)
            pixels = scene[top : top + 96, left : left + 128] + rng.normal(0, 3, (96, 128, 3))
            name = f"{'ab'[burst % 2]}/{burst}-{frame}.jpg"
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / name)


def get_scene_ids(data, indices):
    return {data.examples[index].source.name.split("-")[0] for index in indices}


def test_split_divides_no_burst_or_duplicate(tmp_path):
    write_bursts(tmp_path, range(20))
    shutil.copy(tmp_path / "a" / "0-0.jpg", tmp_path / "b" / "0-copy.jpg")
    for seed in range(3):
        data = check(tmp_path, seed=seed, image_size=16)
        valid_scenes = get_scene_ids(data, data.valid)
        assert not valid_scenes & get_scene_ids(data, data.train)
        assert 2 <= len(valid_scenes) <= 6
        assert set(data.strata[data.valid]) == {0, 1}


def test_adding_files_keeps_split_of_existing_files(tmp_path, checkpoint):
    def read_assignments(out, **options):
        finetune(tmp_path / "data", strategy="head", out=tmp_path / out, **options)
        rows = (tmp_path / out / "split.csv").read_text().splitlines()[1:]
        return {row.split(",")[0]: row.split(",")[2] for row in rows}

    write_bursts(tmp_path / "data", range(20))
    before = read_assignments("first", source=checkpoint)
    write_bursts(tmp_path / "data", range(20, 30))
    for after in (
        read_assignments("second", source=tmp_path / "first", seed=1),
        read_assignments("third", source=checkpoint, split_from=tmp_path / "first", seed=2),
    ):
        assert len(after) == 150
        assert before.items() <= after.items()


def test_group_column_keeps_group_in_one_split(photos, tmp_path):
    rows = [f"{file},{file.parent.name},site{int(file.stem) % 5}" for file in photos.glob("*/*")]
    (tmp_path / "a.csv").write_text("\n".join(["path,label,site", *rows]))
    data = check(tmp_path / "a.csv", group_column="site")
    assert list(Counter(data.examples[index].group for index in data.valid).values()) == [12]


@pytest.mark.parametrize(("option", "title"), [("valid", "validation"), ("test", "test")])
def test_given_split_is_checked_for_leakage(photos, tmp_path, capsys, option, title):
    write_photos(tmp_path, count_per_class=2, first_seed=100)
    with Image.open(photos / "ant" / "003.png") as image:
        image.resize((96, 80)).save(tmp_path / "ant" / "resaved.jpg")
    check(photos, **{option: tmp_path})
    log = capsys.readouterr().err
    assert f"1 of the {title} images" in log
    assert "resaved.jpg" in log


def test_test_images_do_not_change_validation_split(photos):
    np.testing.assert_array_equal(check(photos).valid, check(photos, test=photos).valid)


def test_color_separable_classes_hold_out_about_valid_fraction():
    rng = np.random.default_rng(0)
    pairs = [
        (rng.normal(color, 30, (16, 16, 3)).clip(0, 255).astype(np.uint8), str(color))
        for color in ([200, 50, 50], [50, 50, 200])
        for _ in range(40)
    ]
    assert 10 <= len(check(pairs, image_size=16).valid) <= 26
