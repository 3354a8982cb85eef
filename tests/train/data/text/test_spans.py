"""Tagging data in tables: token lists, tag sequences and character spans."""

import json

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import (
    create_class_label,
    write_json_lines,
    write_parquet,
)

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.text.labeled import read_labeled_texts
from exemplax.train.data.text.spans import CharacterSpan, tag_words

WORDS = ("Ada", "King", "left", "Graz", ".")
TAGS = ("B-PER", "I-PER", "O", "B-LOC", "O")
SPANS = [[0, 8, "PER"], [14, 18, "LOC"]]
SPAN_OBJECTS = [
    {"id": 1, "start_offset": start, "end_offset": end, "label": label}
    for start, end, label in SPANS
]
SHORT_WORDS = ("Ada", "left", "Rome", ".")
SHORT_TAGS = ("B-PER", "O", "B-LOC", "O")


def read_first_sentence(path, **options):
    example = read_labeled_texts([path], ReadOptions(**options)).examples[0]
    return example.words, example.tags


@pytest.mark.parametrize(
    "record",
    [
        {"tokens": WORDS, "tags": TAGS},
        {"words": WORDS, "pos": TAGS[::-1], "ner_tags": TAGS},
        {"id": 1, "text": "Ada King left Graz.", "labels": SPANS},
        {"text": "Ada King left Graz.", "entities": SPAN_OBJECTS, "relations": []},
    ],
)
def test_token_lists_and_spans_are_tagging_data(tmp_path, record):
    paths = [write_json_lines(tmp_path / "a.jsonl", [record] * 2)]
    if "text" not in record:
        pandas.DataFrame(json.loads(json.dumps([record] * 2))).to_csv(tmp_path / "a.csv")
        paths.append(tmp_path / "a.csv")
    for path in paths:
        assert [(example.words, example.tags) for example in check(path).examples] == [
            (WORDS, TAGS)
        ] * 2


def test_tag_indices_get_class_label_names(tmp_path):
    features = {"ner_tags": {"feature": create_class_label("O", "B-LOC"), "_type": "List"}}
    columns = {"tokens": [["in", "Graz"]] * 2, "ner_tags": [[0, 1]] * 2}
    assert check(write_parquet(tmp_path / "a.parquet", columns, features)).classes == ("B-LOC", "O")


@pytest.mark.parametrize(
    "bad_record",
    [{"labels": [[0, 99, "PER"]]}, {"labels": [[0, 8, "PER"], [4, 9, "LOC"]]}],
    ids=["outside", "overlap"],
)
def test_invalid_span_names_its_line(tmp_path, bad_record):
    record = {"text": "Ada King left Graz.", "labels": SPANS}
    with pytest.raises(ExemplaxError, match="line 2"):
        check(write_json_lines(tmp_path / "a.jsonl", [record, record | bad_record]))


@given(st.text("ab .,猫", min_size=1, max_size=20), st.data())
def test_tag_words_covers_exactly_the_span(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    end = data.draw(st.integers(start + 1, len(text)))
    words, tags = tag_words(text, [CharacterSpan(start, end, "X")])
    inside = [word for word, tag in zip(words, tags, strict=True) if tag != "O"]
    assert "".join(words) == text.replace(" ", "")
    assert "".join(inside) == text[start:end].replace(" ", "")
    assert tags.count("B-X") == bool(inside)


def test_tag_words_splits_unspaced_script_by_character():
    words, tags = tag_words("我住在北京", [CharacterSpan(3, 5, "LOC")])
    assert (words, tags) == (list("我住在北京"), ["O", "O", "O", "B-LOC", "I-LOC"])


@pytest.mark.parametrize(
    "record",
    [
        {"text": "Ada left Rome.", "tokens": SHORT_WORDS, "ner_tags": SHORT_TAGS},
        {"text": " ".join(SHORT_WORDS), "labels": " ".join(SHORT_TAGS)},
    ],
)
def test_span_tags_are_tagging_data(tmp_path, record):
    path = write_json_lines(tmp_path / "a.jsonl", [record] * 2)
    assert read_first_sentence(path) == (SHORT_WORDS, SHORT_TAGS)


def test_misaligned_span_tags_are_rejected(tmp_path):
    path = write_json_lines(
        tmp_path / "a.jsonl", [{"text": "Ada left Rome.", "tags": SHORT_TAGS}] * 2
    )
    with pytest.raises(ExemplaxError, match=r"line 1: 3 .* 4 "):
        check(path)
