"""WebDataset shards."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import (
    count_classes,
    encode_image,
    write_tar,
)

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images.discovery import list_evaluation_images, list_input_images

REVIEW_LABELS = ["cat", "dog"] * 6
REVIEW_COUNTS = {"cat": 6, "dog": 6}


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
@settings(max_examples=4)
@given(labels=st.lists(st.sampled_from("012"), min_size=1, max_size=4), uses_json=st.booleans())
def test_webdataset_round_trip(tmp_path_factory, suffix, labels, uses_json):
    directory, members = tmp_path_factory.mktemp("shards"), {}
    for index, label in enumerate(labels):
        members[f"s/{index}.png"] = encode_image(index)
        annotation = json.dumps({"label": label}) if uses_json else label
        members[f"s/{index}.{'json' if uses_json else 'cls'}"] = annotation.encode()
    write_tar(directory / f"shard-000{suffix}", members)
    examples = list_evaluation_images(directory, ReadOptions()).examples
    expected = [(encode_image(index), label) for index, label in enumerate(labels)]
    assert [(example.source.read(), example.label) for example in examples] == expected


def test_listed_shards_keep_their_splits(tmp_path):
    members = {f"{index}.cls": label.encode() for index, label in enumerate(REVIEW_LABELS)}
    members |= {f"{index}.png": encode_image(index) for index in range(12)}
    paths = [write_tar(tmp_path / f"set-{name}-00.tar", members) for name in ("train", "val")]
    assert count_classes(paths) == {"train": REVIEW_COUNTS, "valid": REVIEW_COUNTS}
    (tmp_path / "_info.json").write_text("{}")
    assert len(list_input_images(tmp_path, ReadOptions()).examples) == 24


def test_samples_that_share_a_key_are_rejected(tmp_path):
    members = {f"cat.{index}.{suffix}": b"0" for index in range(2) for suffix in ("cls", "png")}
    with pytest.raises(ExemplaxError, match="'cat'"):
        check(write_tar(tmp_path / "a.tar", members))
