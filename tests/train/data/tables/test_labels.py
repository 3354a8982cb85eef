"""Interpretation of label columns."""

import pytest
from sentences import create_reviews
from table_files import (
    count_classes,
    create_class_label,
    summarize,
    write_csv,
    write_images,
    write_json_lines,
    write_parquet,
)

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.labels import match_labels
from exemplax.train.data.text.labeled import read_labeled_texts

REVIEWS = [f"{text} {index}" for index, (text, _) in enumerate(create_reviews(60))]


def repeat_labels(labels):
    return [labels[index % len(labels)] for index in range(len(REVIEWS))]


def write_labels(path, labels, name="label"):
    return write_csv(path, [["text", name], *zip(REVIEWS, repeat_labels(labels), strict=True)])


def test_class_label_names_and_unlabeled_rows(tmp_path):
    columns = {"text": REVIEWS, "topic": repeat_labels([-1, 0, 1, 1])}
    path = write_parquet(tmp_path / "a.parquet", columns, {"topic": create_class_label("x", "y")})
    summary = summarize(path)
    assert summary["splits"] == {"train": {"examples": 45, "classes": {"x": 15, "y": 30}}}
    assert summary["left_out"]["train"] == {"no label": 15}


def test_minus_one_without_metadata_is_rejected_only_if_ambiguous(tmp_path):
    for labels in ([-1, 1], [-1, 0, 1], [-2, -1, 0, 1, 2]):
        assert len(check(write_labels(tmp_path / "a.csv", labels)).classes) == len(labels)
    with pytest.raises(ExemplaxError, match=r"-1.*--task classification"):
        check(write_labels(tmp_path / "a.csv", [-1, 0, 1, 2]))


def test_spellings_of_an_integer_are_one_label(tmp_path):
    path = write_labels(tmp_path / "a.csv", ["1", "1.0", "01", "0"])
    assert count_classes(path) == {"train": {"0": 15, "1": 45}}
    floats = write_labels(tmp_path / "b.csv", ["0.0", "1.0"])
    assert check([path, floats]).classes == ("0", "1")
    assert count_classes(path, valid=floats)["valid"] == {"0": 30, "1": 30}
    assert match_labels(["1", "0", "2"], ["0.0", "1.0"])[0].tolist() == [1, 0, 2]
    assert check(write_labels(path, ["01", "1", "NA"])).classes == ("01", "1", "NA")


@pytest.mark.parametrize(
    ("labels", "name"),
    [(range(18, 50), "label"), (["4.6", "3.5", "5"], "label"), (range(15), "age")],
)
def test_numeric_labels_need_explicit_classification_task(tmp_path, labels, name):
    path = write_labels(tmp_path / "a.csv", labels, name)
    with pytest.raises(ExemplaxError, match="--task classification"):
        check(path, label_column=name)
    assert len(check(path, label_column=name, task="classification").classes) == len(labels)


def test_numeric_classes_of_images(tmp_path):
    names = [f"{index}.png" for index in range(24)]
    write_images(tmp_path, names)
    rows = [(name, 20 + index // 2) for index, name in enumerate(names)]
    path = write_csv(tmp_path / "a.csv", [("path", "label"), *rows])
    with pytest.raises(ExemplaxError, match="--task classification"):
        check(path)
    assert summarize(path, task="classification")["modality"] == "images"
    assert len(check(write_labels(path, range(15))).classes) == 15


@pytest.mark.parametrize("separator", ["|", "/", " + ", "&", "、", "#"])
def test_label_lists_require_label_separator(tmp_path, separator):
    path = write_labels(tmp_path / "a.csv", ["cat", "dog", f"cat{separator}dog"])
    with pytest.raises(ExemplaxError, match=f"--label-separator '[{separator.strip()}]'"):
        check(path)
    assert count_classes(path, label_separator=separator) == {"train": {"cat": 40, "dog": 40}}


def test_labels_with_punctuation_stay_classes(tmp_path):
    labels = ["Sci/Tech", "non-toxic", "toxic", "a/x", "a/y", "b/z"]
    assert set(check(write_labels(tmp_path / "a.csv", labels)).classes) == set(labels)
    with pytest.raises(ExemplaxError, match="--label-separator"):
        check(write_labels(tmp_path / "a.csv", ["a|b", "a|c", "b|c", "a|b|c"]))


@pytest.mark.parametrize("column", ["text", "path"])
def test_long_format_rows_are_merged(tmp_path, column):
    names = [f"{index}.png" for index in range(12)]
    write_images(tmp_path, names)
    inputs = names if column == "path" else REVIEWS[:12]
    rows = [
        *((value, "ab"[index % 2]) for index, value in enumerate(inputs)),
        *((value, "c") for value in inputs[:6]),
    ]
    path = write_csv(tmp_path / "a.csv", [(column, "label"), *rows])
    expected = {"examples": 12, "classes": {"a": 6, "b": 6, "c": 6}}
    assert summarize(path, label_separator=";")["splits"]["train"] == expected
    with pytest.raises(ExemplaxError, match="--label-separator"):
        check(path)


@pytest.mark.parametrize(
    ("labels", "target", "expected"),
    [
        ([["a", "b"], ["a"], []], "multi-label", {"a": 40, "b": 20}),
        ([["a", "b"], "a", None], "multi-label", {"a": 40, "b": 20}),
        ([["a"], ["b"], []], "single-label", {"a": 20, "b": 20}),
    ],
)
def test_json_arrays_are_labels(tmp_path, labels, target, expected):
    rows = zip(REVIEWS, repeat_labels(labels), strict=True)
    records = [{"text": text, "labels": row_labels} for text, row_labels in rows]
    summary = summarize(write_json_lines(tmp_path / "a.jsonl", records))
    assert (summary["target"], summary["splits"]["train"]["classes"]) == (target, expected)


@pytest.mark.parametrize(
    ("indicators", "target"),
    [([(1, 0), (0, 1)], "single-label"), ([(1, 1), (0, 0)], "multi-label")],
)
def test_one_hot_columns(tmp_path, indicators, target):
    rows = [
        (index, REVIEWS[index], *indicator)
        for index, indicator in enumerate(repeat_labels(indicators))
    ]
    path = write_csv(tmp_path / "a.csv", [("id", "text", " toxic", " rude"), *rows])
    for options in ({}, {"label_column": "toxic,rude"}):
        summary = summarize(path, **options)
        assert summary["target"] == target
        assert summary["splits"]["train"] == {"examples": 60, "classes": {"rude": 30, "toxic": 30}}


def test_invalid_one_hot_cell_names_its_line(tmp_path):
    rows = [
        (text, index % 2, "N/A" if index == 7 else 1 - index % 2)
        for index, text in enumerate(REVIEWS)
    ]
    with pytest.raises(ExemplaxError, match=r"line 9: .*'b'.*'n/a'"):
        check(write_csv(tmp_path / "a.csv", [("text", "a", "b"), *rows]))


def test_sparse_one_hot_column_is_a_class(tmp_path):
    rows = [
        (f"text {index}", index % 2 or "", 1 - index % 2 or "", "1" if index == 1 else "")
        for index in range(500)
    ]
    path = write_csv(tmp_path / "a.csv", [("text", "a", "b", "rare"), *rows])
    assert read_labeled_texts([path], ReadOptions()).get_labels() == ("a", "b", "rare")
