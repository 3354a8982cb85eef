"""Data sets in the directory layouts in which they are published."""

import json

import pytest
from table_files import (
    count_classes,
    create_class_label,
    encode_image,
    summarize,
    write_csv,
    write_images,
    write_json_lines,
    write_parquet,
)

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images.discovery import list_evaluation_images, list_input_images
from exemplax.train.data.text.inputs import iter_input_texts

NAMES = [f"{index}.png" for index in range(6)]
LABELS = ["cat", "dog"] * 3
COUNTS = {"cat": 3, "dog": 3}
TEXTS = [f"this is review number {index}" for index in range(12)]
REVIEW_LABELS = ["cat", "dog"] * 6
REVIEW_COUNTS = {"cat": 6, "dog": 6}
ROWS = list(zip(TEXTS, REVIEW_LABELS, strict=True))
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def zip_rows(*columns):
    return list(zip(*columns, strict=True))


def test_check_json_describes_roboflow_export(tmp_path, exemplax):
    for index, split in enumerate(("train", "valid", "test")):
        write_images(tmp_path / "data" / split, NAMES, 10 * index)
        rows = [(name, 1 - row_index % 2, row_index % 2, 0) for row_index, name in enumerate(NAMES)]
        write_csv(
            tmp_path / "data" / split / "_classes.csv",
            [("filename", "cat", "dog", "Unlabeled"), *rows],
        )
    summary = json.loads(exemplax("check", "data", "--json"))
    assert summary["task"] == "classification"
    split = {"examples": 6, "classes": COUNTS}
    assert summary["splits"] == {"train": split, "valid": split, "test": split}
    assert summary["sources"]["test"][0]["input_columns"] == ["filename"]


@pytest.mark.parametrize(
    "names", [("train", "test"), ("train", "val", "x"), ("Train Set", "TestSet")]
)
def test_split_names_are_never_classes(tmp_path, names):
    for name in names:
        write_images(tmp_path / name, NAMES)
    with pytest.raises(ExemplaxError, match=f"label.*{tmp_path.name}"):
        check(tmp_path)


def test_nested_split_directories_with_affixes(tmp_path):
    for index, split in enumerate(("seg_train", "seg_test")):
        write_images(
            tmp_path / split / split, map("{}/{}".format, LABELS, NAMES, strict=True), 10 * index
        )
    write_images(tmp_path / "seg_pred", NAMES)
    assert count_classes(tmp_path) == {"train": COUNTS, "test": COUNTS}


@pytest.mark.parametrize("suffix", ["", ".png"])
@pytest.mark.parametrize("table_name", ["train.csv", "labels.csv"])
def test_kaggle_competition(tmp_path, suffix, table_name):
    write_images(tmp_path / "train_images", NAMES)
    write_images(tmp_path / "test_images", NAMES, 10)
    ids = [f"{index}{suffix}" for index in range(6)]
    table = write_csv(tmp_path / table_name, [("id", "label"), *zip_rows(ids, LABELS)])
    write_csv(tmp_path / "test.csv", [("id",), *zip_rows(ids)])
    write_csv(tmp_path / "sample_submission.csv", [("id", "label"), *zip_rows(ids, LABELS)])
    for data in (tmp_path, table):
        examples = check(data).examples
        assert [example.source for example in examples] == [
            tmp_path / "train_images" / name for name in NAMES
        ]
        assert [example.label for example in examples] == LABELS
    assert (
        list_input_images(tmp_path / "test.csv", ReadOptions()).examples[0].source.parent.name
        == "test_images"
    )


def test_imagefolder_metadata_spanning_splits(tmp_path):
    paths = [f"{split}/{name}" for split in ("train", "test") for name in NAMES]
    write_images(tmp_path, paths)
    records = [{"file_name": path, "label": label} for path, label in zip_rows(paths, LABELS * 2)]
    write_json_lines(tmp_path / "metadata.jsonl", records)
    assert count_classes(tmp_path) == {"train": COUNTS, "test": COUNTS}
    assert len(list_evaluation_images(tmp_path, ReadOptions()).examples) == 6


def test_table_beside_directories(tmp_path):
    paths = [f"part{index // 3}/{name}" for index, name in enumerate(NAMES)]
    write_images(tmp_path, paths)
    table = write_csv(tmp_path / "notes.csv", [("path", "label"), *zip_rows(paths, "000111")])
    assert check(tmp_path).classes == ("part0", "part1")
    write_csv(table, [("path", "label"), *zip_rows(paths, LABELS)])
    with pytest.raises(ExemplaxError, match=r"notes\.csv"):
        check(tmp_path)
    table.rename(tmp_path / "metadata.csv")
    assert check(tmp_path).classes == ("cat", "dog")


def test_parquet_shards_with_embedded_images(tmp_path):
    features = {"label": create_class_label("cat", "dog")}
    shards = {
        "train-00000-of-00002": 0,
        "train-00001-of-00002": 10,
        "validation-00000-of-00001": 20,
    }
    for name, first in (shards | {"test-00000-of-00001": 30}).items():
        images = [{"bytes": encode_image(first + index), "path": None} for index in range(6)]
        columns = {"image": images, "label": [0, 1] * 3 if first < 30 else [-1] * 6}
        write_parquet(tmp_path / "data" / f"{name}.parquet", columns, features)
    (tmp_path / "README.md").write_text("A data set")
    for data in (tmp_path, sorted(tmp_path.glob("data/*"))):
        assert count_classes(data) == {"train": {"cat": 6, "dog": 6}, "valid": COUNTS}
    assert len(list_evaluation_images(tmp_path, ReadOptions()).examples) == 6
    inputs = list_input_images(tmp_path / "data", ReadOptions()).examples
    assert inputs[0].source.read() == encode_image(30)


def test_text_directories_beside_metadata_and_unlabeled_examples(tmp_path):
    for split in ("train", "test"):
        for index, label in enumerate([*LABELS, "unsup"]):
            (tmp_path / split / label).mkdir(parents=True, exist_ok=True)
            (tmp_path / split / label / f"{index}.txt").write_text(f"a {split} text {index}")
        (tmp_path / split / "info.json").write_text('{"version": 1}')
    assert count_classes(tmp_path) == {"train": COUNTS, "test": COUNTS}
    assert summarize(tmp_path / "train")["left_out"]["train"]["no label"] == 1


def test_files_named_after_splits(tmp_path):
    for name in ("ptb.train.txt", "ptb.valid.txt"):
        (tmp_path / name).write_text("".join(f"w{index} of {name}\n" for index in range(9)))
    summary = summarize(tmp_path)
    assert summary["task"] == "lm"
    assert summary["splits"] == {"train": {"examples": 9}, "valid": {"examples": 9}}


@pytest.mark.parametrize("names", [("train", "test1"), ("train", "test_stg1", "test_stg2")])
def test_numbered_split_directories_are_not_classes(tmp_path, names):
    for index, name in enumerate(names):
        write_images(tmp_path / name, ["a.png", "b.png"], 2 * index)
    with pytest.raises(ExemplaxError, match="train"):
        check(tmp_path)


@pytest.mark.parametrize(
    "directories",
    [("images_001", "images_002"), ("train_images", "train_tfrecords", "test_images", "test_raw")],
)
def test_image_directories_beside_a_table_are_not_classes(tmp_path, directories):
    for index in range(12):
        write_images(tmp_path / directories[index % len(directories)], [f"{index}.png"], index)
    write_csv(tmp_path / "train.csv", [("image_id", "dx"), *enumerate(REVIEW_LABELS)])
    assert count_classes(tmp_path, label_column="dx") == {"train": REVIEW_COUNTS}
    with pytest.raises(ExemplaxError):
        check(tmp_path)


def test_repository_with_one_configuration(tmp_path):
    for split in ("train", "test"):
        path = tmp_path / "plain_text" / f"{split}-00000-of-00001.parquet"
        write_parquet(path, {"text": TEXTS, "label": REVIEW_LABELS})
    (tmp_path / "README.md").write_text("A data set")
    assert count_classes(tmp_path) == {"train": REVIEW_COUNTS, "test": REVIEW_COUNTS}
    assert len(list(iter_input_texts(tmp_path, ReadOptions()))) == 24


def test_configurations_are_not_classes(tmp_path):
    for name in ("de", "en"):
        (tmp_path / name).mkdir()
        write_json_lines(tmp_path / name / "train.jsonl", RECORDS)
    with pytest.raises(ExemplaxError, match=r"de\b.*DATA"):
        check(tmp_path)


def test_directory_of_unrecognized_tables_names_the_option(tmp_path):
    for index in range(2):
        write_csv(tmp_path / f"part{index}.csv", [("review", "label"), *ROWS])
    with pytest.raises(ExemplaxError, match="--text-column"):
        check(tmp_path)
