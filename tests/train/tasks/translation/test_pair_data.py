"""Which pairs are trained on, and what happens to inputs that exceed the window."""

import re
from pathlib import Path

import numpy as np
import pytest
from flax import nnx
from sentences import create_numeral_pairs
from text_checkpoints import create_byte_pairs

from exemplax.train import Settings, check
from exemplax.train.data.partition import ExampleDigests
from exemplax.train.data.ragged import RaggedArray
from exemplax.train.data.text.pairs import read_pairs
from exemplax.train.data.text.subwords import Subwords
from exemplax.train.engine.devices import Runtime
from exemplax.train.storage.text_card import StoredTextModel, TextCard
from exemplax.train.tasks.translation.data import PairData
from exemplax.train.tasks.translation.encoding import TokenPairs
from exemplax.train.tasks.translation.packing import PairRows
from exemplax.train.tasks.translation.predictor import TextTranslator
from exemplax.train.tasks.translation.results import TRUNCATED_STATUS
from exemplax.train.tasks.translation.segmentation import segment_lines

LEXICON = Subwords.with_default_tokens(create_byte_pairs())  # one token for each byte
T5_OPTIONS = {"vocabulary": 257, "dim": 8, "layers": 1, "heads": 2, "head_size": 4, "hidden": 8}
SETTINGS = Settings(model="transformer", task="translation")
ARTICLE = "The house stood there. " * 4


def read_splits(**splits):
    return {split: read_pairs(pairs, SETTINGS.read_options) for split, pairs in splits.items()}


def test_blank_and_long_pairs_are_skipped_and_reported(capsys):
    pairs = [("", "one"), ("eins", " "), ("eins " * 300, "one"), *create_numeral_pairs(60)]
    data = PairData(read_splits(train=pairs, valid=[("qqq", "zzz")] * 9), SETTINGS, None)
    messages = capsys.readouterr().err
    assert "2 (blank): pair 1, pair 2" in messages
    assert "1 (over 256 tokens): pair 3" in messages
    assert "60 pairs" in messages
    assert data.format_split_table().count(",train") == len(data.train_tokens.sizes) == 60
    # The vocabulary is learned from the training pairs alone.
    assert data.lexicon.encode(["zzz", "twelve"]).tokens.sizes.tolist() == [4, 1]
    check(pairs, model="transformer")
    assert "1 (over 256 tokens)" in capsys.readouterr().err


def test_split_keeps_sources_with_equal_tokens_together():
    pairs = [(f"wort{index}{end}", f"word{index}") for index in range(50) for end in (".", " .")]
    data = PairData(read_splits(train=pairs), SETTINGS, None)
    assert len(data.valid_pairs) == 10
    assert data.split_assignments[::2].tolist() == data.split_assignments[1::2].tolist()


@pytest.mark.parametrize(("prefix", "pair_count"), [("summarize:", 3), ("translate:", 1)])
def test_finetuning_truncates_long_pairs_except_in_translation(capsys, prefix, pair_count):
    source = StoredTextModel(TextCard("T5", T5_OPTIONS, "translation", 300), LEXICON, Path())
    pairs = [(ARTICLE * 4, "a"), ("b", ARTICLE * 4), ("c", "d")]
    settings = Settings(prefix=prefix, task="translation")
    tokens = PairData(read_splits(train=pairs, valid=pairs), settings, source).train_tokens
    assert len(tokens.sizes) == pair_count
    assert (tokens.sources.items[tokens.sources.starts[1:] - 1] == LEXICON.end).all()
    if pair_count == 3:
        assert tokens.sizes.max(0).tolist() == [300, 300]
        assert re.search("1 source.*1 target.*context=300", capsys.readouterr().err)


def test_prediction_truncates_long_input_except_in_translation(capsys):
    card = TextCard("T5", T5_OPTIONS, "translation", 24, beam=1)
    module = nnx.jit(lambda: card.build_module(nnx.Rngs(0)))()
    runtime = Runtime.select("auto", "float32").without_convolutions
    model = TextTranslator(card, LEXICON, module, runtime, ExampleDigests())
    visible_text = ARTICLE[: card.window - len("summarize: ") - 1]
    truncated, expected = model.translations([ARTICLE, visible_text], prefix="summarize:")
    assert truncated.status == TRUNCATED_STATUS != expected.status
    assert truncated.text == expected.text
    assert truncated.candidates[0].score == pytest.approx(expected.candidates[0].score, rel=1e-4)
    model.predict([ARTICLE, ARTICLE], prefix="summarize:")
    assert "2 inputs" in capsys.readouterr().err
    (segments,) = segment_lines([ARTICLE], card, LEXICON, "Translate: ")
    assert len(segments) > 1


def test_short_targets_do_not_lengthen_source_rows():
    sources = RaggedArray.from_lists(np.ones((8, 512), int).tolist())
    targets = RaggedArray.from_lists(np.ones((8, 2), int).tolist())
    assert PairRows.for_training(TokenPairs(sources, targets), LEXICON).sources.row_length == 1024
