import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentences import FILLER_WORDS, write_bert

from exemplax.train import load
from exemplax.train.data.text.examples import Text
from exemplax.train.tasks.text.packing import (
    RowPacking,
    create_text_windows,
    iter_inference_packings,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load(write_bert(tmp_path_factory.mktemp("checkpoints") / "bert"))


def unpack_windows(packings):
    """Return (index, token IDs) for each window in `packings`, and check their positions."""
    windows = []
    for packed, window_indices, _ in (row for packing in packings for row in packing):
        for slot in np.flatnonzero(window_indices >= 0):
            columns = np.flatnonzero(packed.segment_ids == slot)
            assert columns[0] == packed.first_indices[slot]
            assert packed.positions[columns].tolist() == list(range(len(columns)))
            windows.append((window_indices[slot], packed.tokens[columns].tolist()))
    return sorted(windows)


@given(st.lists(st.lists(st.sampled_from(FILLER_WORDS), min_size=1, max_size=60), min_size=1))
def test_each_window_is_packed_exactly_once(model, sentences):
    texts = [Text("", None, texts=(" ".join(words),)) for words in sentences]
    windowed = create_text_windows(model, texts)
    ids, starts = windowed.windows.tokens
    expected = list(enumerate(window.tolist() for window in np.split(ids, starts[1:-1])))
    assert unpack_windows([RowPacking.for_training(windowed, 0)]) == expected
    assert unpack_windows(iter_inference_packings(windowed, 24)) == expected
