"""Selection of the input and label columns."""

import pandas
import pytest
from sentences import create_reviews
from table_files import (
    count_classes,
    write_csv,
    write_json_lines,
)

from exemplax.train import ExemplaxError, check, fit

REVIEWS = [f"{text} {index}" for index, (text, _) in enumerate(create_reviews(60))]
TEXTS = [f"this is review number {index}" for index in range(12)]
REVIEW_LABELS = ["cat", "dog"] * 6
ROWS = list(zip(TEXTS, REVIEW_LABELS, strict=True))


def test_two_candidate_columns_are_rejected(tmp_path, capsys):
    rows = [(f"{index}.txt", text, "ab"[index % 2]) for index, text in enumerate(REVIEWS)]
    path = write_csv(tmp_path / "a.csv", [["document", "body", "label"], *rows])
    with pytest.raises(ExemplaxError, match=r"'document', 'body'.*--text-column"):
        check(path)
    assert check(path, text_column="body").examples[0].texts == (REVIEWS[0],)
    assert "inputs in 'body'; labels in 'label'" in capsys.readouterr().err
    with pytest.raises(ExemplaxError, match=r"'document'.*'0\.txt'.*--text-column"):
        check(write_csv(path, [["document", "notes", "label"], *rows]))
    with pytest.raises(ExemplaxError, match=r"'class', 'category'.*--label-column"):
        check(write_csv(path, [["category", "text", "class"], *rows]))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_table_without_header(tmp_path, name):
    delimiter = "," if name == "a.csv" else "\t"
    rows = [
        ("04"[index % 2], index, "Mon Apr 06", "none", f"u{index}", text)
        for index, text in enumerate(REVIEWS)
    ]
    path = write_csv(tmp_path / name, rows, delimiter)
    assert count_classes(path, text_column=6, label_column=1) == {"train": {"0": 30, "4": 30}}
    with pytest.raises(ExemplaxError, match="-column"):
        check(path, model="text-cnn")
    path = write_csv(
        path, [(text, "ab"[index % 2]) for index, text in enumerate(REVIEWS)], delimiter
    )
    assert [example.texts[0] for example in check(path).examples] == REVIEWS


def test_column_numbers_skip_a_header(tmp_path):
    rows = [(text, "ab"[index % 2]) for index, text in enumerate(REVIEWS)]
    path = write_csv(tmp_path / "a.csv", [("review", "verdict"), *rows])
    assert count_classes(path, text_column=1, label_column=2) == {"train": {"a": 30, "b": 30}}


def test_pair_with_one_empty_cell_is_kept(tmp_path):
    rows = [
        ("Subject", "Description", "label"),
        ("", "it broke", "a"),
        ("hi", "", "b"),
        ("", "", "a"),
    ]
    data = check(write_csv(tmp_path / "a.csv", rows), text_column=["Subject", "Description"])
    assert [example.texts for example in data.examples] == [("", "it broke"), ("hi", "")]


@pytest.mark.parametrize(
    "record",
    [
        {"text": [{"role": "user", "content": "hi"}], "label": "a"},
        {"text": "a b", "label": {"name": "a"}},
        {"text": "a b", "label": [{"role": "user", "content": "hi"}]},
    ],
)
def test_other_nested_values_are_rejected(tmp_path, record):
    with pytest.raises(ExemplaxError, match=r"column '(text|label)'"):
        check(write_json_lines(tmp_path / "a.jsonl", [record] * 3))


def test_input_column_is_rejected_as_the_label():
    with pytest.raises(ExemplaxError, match=r"'1'.*--label-column"):
        check(pandas.DataFrame(ROWS), text_column="1", label_column="1")


def test_model_reuses_its_training_columns(tmp_path):
    rows = [("", text, "ab"[index % 2]) for index, text in enumerate(REVIEWS)]
    path = write_csv(tmp_path / "a.csv", [("Subject", "Description", "Queue"), *rows])
    columns = {"text_column": ["Subject", "Description"], "label_column": "Queue"}
    run = fit(path, model="text-fasttext", epochs=1, out=tmp_path / "run", **columns)
    assert [prediction.status for prediction in run.model.predict(path)] == ["ok"] * 60
    assert run.model.evaluate(path)["examples"] == 60
    frame = {"Description": REVIEWS[:2], "Subject": [None, "hi"]}
    assert run.model.predict(frame)[1].label == run.model.predict([("hi", REVIEWS[1])])[0].label
