import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exemplax.train.data.text.subwords import Subwords
from exemplax.train.storage.text_card import TextCard
from exemplax.train.tasks.text.entities import (
    find_entity_spans,
    find_word_separators,
    split_tagger_words,
)

ALPHABET = "abÉ1 \t\n'-.$^“—€東京あ\u200b\u00ad\u00a0"
WORDPIECE = Subwords.train_wordpiece([" ".join(ALPHABET)], 100, lowercase=False)


@given(st.lists(st.sampled_from([*ALPHABET, "[SEP]"]), max_size=30).map("".join))
def test_split_words_preserves_token_ids(text):
    words = WORDPIECE.split_words(text)
    encoded = WORDPIECE.encode([text]).tokens.items.tolist()
    assert WORDPIECE.encode([words]).tokens.items.tolist() == encoded
    pieces = list(WORDPIECE.description["model"]["vocab"])
    assert len(words) == sum(not pieces[index].startswith("##") for index in encoded)


@pytest.mark.parametrize(
    ("training_words", "expected"),
    [
        (["York", "-", "based", "'s"], "Merkel 's York - based O ' Brien"),
        (["Coca-Cola", "n\u2019t"], "Merkel 's York-based O'Brien"),
    ],
)
def test_trained_tagger_splits_words_like_training_data(training_words, expected):
    separators = find_word_separators([training_words])
    card = TextCard("BERT", {}, "tagging", 16, word_separators=separators)
    assert split_tagger_words("Merkel's York-based O'Brien", card, WORDPIECE) == tuple(
        expected.split()
    )


@pytest.mark.parametrize("labels", [("O", "I-PER"), ("O", "PER")])
@pytest.mark.parametrize("normal_form", ["NFC", "NFD"])
def test_span_offsets_index_original_text(normal_form, labels):
    text = unicodedata.normalize(normal_form, " Zoë\r\nsaw  Zoë Léa.")
    probabilities = np.array([[0.1, 0.9], [1, 0], [0.2, 0.8], [0.4, 0.6], [1, 0]])
    first, second = find_entity_spans(
        text, ["Zoë", "saw", "Zoë", "Léa", "."], labels, probabilities
    )
    assert first._fields == ("start", "end", "text", "label", "probability")
    assert first[:2] == (1, text.index("\r"))
    start = text.rindex("Z")
    assert second == (start, len(text) - 1, text[start:-1], "PER", pytest.approx(0.7))
