"""Splitting texts and pairs into windows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from exemplax.train.data.ragged import RaggedArray
from exemplax.train.data.text.lexicon import WordList
from exemplax.train.data.text.tokenization import Tokenizer
from exemplax.train.data.text.windows import create_pair_windows, create_windows

LEXICON = WordList(Tokenizer(), [])
SIZES = st.lists(st.integers(0, 60), min_size=1, max_size=6)


def create_texts(sizes):
    return RaggedArray.from_sizes(1 + np.arange(sum(sizes), dtype=np.int32), sizes)


@given(SIZES, st.integers(8, 20), st.booleans())
def test_create_windows_gives_each_token_one_position(sizes, length, overlap):
    texts = create_texts(sizes)
    windows = create_windows(texts, LEXICON, length, overlap=overlap)
    assert windows.tokens.sizes.max() <= length
    assert windows.tokens.items[windows.token_positions].tolist() == texts.items.tolist()
    assert (
        windows.text_indices[windows.tokens.row_ids[windows.token_positions]].tolist()
        == texts.row_ids.tolist()
    )
    np.testing.assert_allclose(np.bincount(windows.text_indices, windows.weights), 1, rtol=1e-5)


@given(SIZES, st.integers(8, 20))
def test_create_pair_windows_keeps_every_token(sizes, length):
    texts = create_texts(sizes + sizes[::-1])
    windows = create_pair_windows(texts, LEXICON, length)
    assert windows.tokens.sizes.max() <= length
    assert set(windows.tokens.items.tolist()) == {0, *texts.items.tolist()}
    for index, first_length in enumerate(windows.first_segment_lengths):
        tokens = windows.tokens.take(np.array([index])).items
        for side, part in enumerate((tokens[1 : first_length - 1], tokens[first_length:-1])):
            assert (texts.row_ids[part - 1] == 2 * windows.text_indices[index] + side).all()
