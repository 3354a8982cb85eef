"""Published text checkpoints, against transformers."""

import pytest

from exemplax.research.benchmarks.inputs import (
    DISTILBERT,
    DISTILBERT_SST2,
    GERMAN_PREFIX,
    MINILM,
    T5_SMALL,
)
from exemplax.research.benchmarks.text_parity import compare_text_checkpoint
from exemplax.research.benchmarks.translation import compare_t5_logits
from exemplax.research.experiments.senses import measure_sense_separation
from exemplax.train import ExemplaxError, finetune, load

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_data")]


@pytest.mark.parametrize("source", [DISTILBERT_SST2, MINILM, "distilbert/distilgpt2"])
def test_checkpoint_matches_transformers_padded_and_packed(source, peer_python):
    parity = compare_text_checkpoint(source, peer_python)
    assert parity.has_equal_ids
    assert max(parity.max_differences.values()) < 1e-3


def test_bert_separates_word_senses():
    same_sense, other_sense, _ = measure_sense_separation(load(DISTILBERT))
    assert same_sense > other_sense + 0.1


@pytest.mark.parametrize("source", [T5_SMALL, "google/flan-t5-small"])
def test_t5_matches_transformers_padded_and_packed(source, peer_python):
    assert compare_t5_logits(source, peer_python) < 1e-3


def test_t5_requires_prefix_and_finetuned_model_saves_it(tmp_path):
    with pytest.raises(ExemplaxError, match=f"--prefix.*{GERMAN_PREFIX}"):
        load(T5_SMALL).predict("The house is small.")
    pairs = [("Good morning.", "Guten Morgen.")]
    run = finetune(pairs, prefix=GERMAN_PREFIX, steps=1, learning_rate=1e-6, out=tmp_path)
    assert run.model.predict("The house is small.") == ["Das Haus ist klein."]
