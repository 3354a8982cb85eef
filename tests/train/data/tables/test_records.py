"""JSON documents and data frames."""

import json

import numpy as np
import pandas
import polars
import pyarrow
import pytest
from helpers import create_photo
from PIL import Image
from table_files import (
    write_images,
    write_json_lines,
)

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.tables.records import read_json
from exemplax.train.data.tables.values import MAX_STRUCT_FIELDS
from exemplax.train.data.text.inputs import iter_input_texts
from exemplax.train.data.text.pairs import read_pairs
from exemplax.train.data.text_file import TextFile

NAMES = [f"{index}.png" for index in range(6)]
LABELS = ["cat", "dog"] * 3


def read_rows(data, **options):
    return [
        (example.texts[0], example.label)
        for example in check(data, valid_fraction=0, **options).examples
    ]


def zip_rows(*columns):
    return list(zip(*columns, strict=True))


def test_frames_with_mixed_types_and_missing_values():
    frame = pandas.DataFrame({"text": ["a b", 7, None, "c d"], "label": [1, "x", 1, pandas.NA]})
    assert read_rows(frame.iloc[::-1]) == [("7", "x"), ("a b", "1")]
    for column in (frame["text"][:1], pyarrow.array(["a b"]), polars.Series(["a b"])):
        assert [text.texts for text in iter_input_texts(column, ReadOptions())] == [("a b",)]
    assert len(list(iter_input_texts({"text": "one text"}, ReadOptions()))) == 1
    with pytest.raises(ExemplaxError, match="'text': 2, 'label': 1"):
        check({"text": ["a", "b"], "label": ["x"]})


def test_frames_of_images(tmp_path):
    write_images(tmp_path, NAMES)
    pixels = [create_photo(index % 2, index) for index in range(6)]
    expected = check(zip_rows(pixels, LABELS))
    for images in (pixels, map(Image.fromarray, pixels), [tmp_path / name for name in NAMES]):
        actual = check(pandas.DataFrame({"image": list(images), "label": LABELS}))
        np.testing.assert_array_equal(actual.images[5], expected.images[5])


def test_single_json_record_is_not_replaced_by_its_list(tmp_path):
    record = {"text": "Ada left", "entities": [{"text": "Ada", "label": "PER"}]}
    path = tmp_path / "a.json"
    path.write_text(json.dumps(record))
    assert [text.texts for text in iter_input_texts(path, ReadOptions())] == [("Ada left",)]


def test_objects_with_distinct_keys_take_linear_memory(tmp_path):
    values = [[{f"annotator {index}": 1}] for index in range(2 * MAX_STRUCT_FIELDS)]
    path = write_json_lines(tmp_path / "a.jsonl", [{"votes": value} for value in values])
    (column,) = read_json(TextFile(path)).columns
    assert list(column.iter_values()) == values
    assert column.values.nbytes < 2 * path.stat().st_size


def test_polars_nested_strings_can_be_filtered():
    frame = polars.DataFrame({"source": ["a", None], "target": ["b", None], "notes": [["c"], None]})
    assert read_pairs(frame, ReadOptions()).targets == ["b"]
