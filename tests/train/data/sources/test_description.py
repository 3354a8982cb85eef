"""Selection of splits, and reporting of unused data."""

import pyarrow
import pytest
from sentences import create_reviews
from table_files import summarize, write_csv, write_json_lines

from exemplax.train import check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.sources.description import read_evaluation
from exemplax.train.data.text.labeled import read_labeled_texts

HEADER = ["text", "label"]
REVIEW_ROWS = [(f"{text} {index}", label) for index, (text, label) in enumerate(create_reviews(40))]
TEXTS = [f"this is review number {index}" for index in range(12)]


def to_columns(rows):
    return dict(zip(HEADER, map(list, zip(*rows, strict=True)), strict=True))


def test_dictionary_of_frames_gives_splits():
    frames = {
        "train": to_columns(REVIEW_ROWS[:30]),
        "validation": pyarrow.table(to_columns(REVIEW_ROWS[30:])),
    }
    assert [split["examples"] for split in summarize(frames)["splits"].values()] == [30, 10]


def test_plain_text_reports_files_beside_the_splits(tmp_path, capsys):
    write_csv(tmp_path / "train.csv", [("text",), *zip(TEXTS)])
    (tmp_path / "book.txt").write_text("more text")
    check(tmp_path, task="lm")
    assert "book.txt" in capsys.readouterr().err


@pytest.mark.parametrize("test_labels", [None, []])
def test_unlabeled_test_split_is_skipped(tmp_path, test_labels):
    for split, labels in (("train", ["a", "b"]), ("valid", ["a"]), ("test", test_labels)):
        records = [{"text": f"{split} {text}", "labels": labels} for text in TEXTS]
        write_json_lines(tmp_path / f"{split}.jsonl", records)
    assert summarize(tmp_path)["splits"].keys() == {"train", "valid"}
    listing = read_evaluation(tmp_path, ReadOptions(separator=";"), read_labeled_texts)
    assert listing.get_labels() == ("a",)
