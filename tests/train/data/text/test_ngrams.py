"""Hashed character n-grams."""

from hypothesis import given
from hypothesis import strategies as st

from exemplax.train.data.text.ngrams import Ngrams


@given(st.lists(st.text(max_size=9), max_size=5), st.integers(1, 3), st.integers(3, 6))
def test_ngrams_match_reference_fnv_over_signed_bytes(words, shortest, longest):
    def compute_bucket(ngram):
        value = 2166136261
        for byte in ngram.encode():
            value = (value ^ (byte if byte < 128 else byte + 2**32 - 256)) * 16777619 % 2**32
        return value % 1009

    actual = Ngrams(shortest, longest, 1009)(words)
    for index, word in enumerate(f"<{word}>" for word in words):
        expected = [
            compute_bucket(word[start : start + length])
            for length in range(shortest, longest + 1)
            for start in range(len(word) - length + 1)
            if length > 1 or 0 < start < len(word) - 1
        ]
        assert actual.items[actual.row_ids == index].tolist() == expected
