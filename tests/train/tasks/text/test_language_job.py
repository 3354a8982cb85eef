"""Training on plain text: the recurrent carry, and masked language modeling."""

import itertools

import numpy as np
import pytest
from flax import nnx
from helpers import assert_weights_equal, read_saved_weights, use_devices
from sentences import TINY_SETTINGS, create_counting_lines, create_reviews, write_bert

from exemplax.models.layers.packing import Packed
from exemplax.train import ExemplaxError, finetune, fit
from exemplax.train.common.errors import Interrupted
from exemplax.train.engine import loop, signals
from exemplax.train.tasks.text import language_job
from exemplax.train.tasks.text.loading import read_text_model
from exemplax.train.tasks.text.pretraining import create_pretraining_row

LSTM = TINY_SETTINGS | {
    "model": "lstm-lm",
    "layers": 1,
    "context": 12,
    "epochs": 1,
    "learning_rate": 0.02,
}
LSTM |= {"batch_size": 4, "micro_batch_size": 2, "device": "cpu"}


def test_carry_is_independent_of_restart_and_device_count(tmp_path, monkeypatch):
    def train_weights(name):
        return read_saved_weights(
            fit(create_counting_lines(), out=tmp_path / name, dropout=0.2, **LSTM)
        )

    expected = train_weights("uninterrupted")
    poll_counts = itertools.count()
    with monkeypatch.context() as patch:
        stop_signal = signals.STOP_SIGNALS[0]
        patch.setattr(
            signals, "get_pending_signal", lambda: stop_signal if next(poll_counts) > 20 else 0
        )
        with pytest.raises(Interrupted, match=r"step \d+"):
            train_weights("resumed")
    assert_weights_equal(train_weights("resumed"), expected)
    use_devices(monkeypatch, 3)
    assert_weights_equal(train_weights("three-devices"), expected, 1e-3)


def test_carry_is_final_state_of_each_row(tmp_path, monkeypatch):
    def check_first_step(module, objective, settings, runtime, directory):
        step = loop.create_step(module, objective, settings, runtime)
        rows = step.local_rows.ravel()
        batch = objective.load_batch(0, rows)
        state, _ = step(
            runtime.replicate(step.create_initial_state()), 0, step.stage_batches([batch])
        )
        expected = nnx.jit(lambda module: module.features(batch.inputs)[1])(module)
        np.testing.assert_allclose(state.carry, expected, atol=1e-5)
        np.testing.assert_array_equal(
            objective.load_batch(1, rows).inputs[:, 0], batch.targets[:, -1]
        )
        return {}

    monkeypatch.setattr(language_job, "train_module", check_first_step)
    fit(create_counting_lines(), out=tmp_path, dropout=0, valid_fraction=0, **LSTM)


def test_masking_follows_bert_rates_and_skips_special_tokens(tmp_path):
    lexicon = read_text_model(write_bert(tmp_path / "bert")).lexicon
    word_id, mask_id = 10, 4
    tokens = np.array([2, *[word_id] * 100, 3, 0, 0], np.int32)
    batch = Packed.padded(tokens[None], tokens > 0)
    row = Packed(*(array if array is None else array[0] for array in batch))
    examples = [create_pretraining_row(lexicon, row, 0.15, [seed]) for seed in range(200)]
    selected_inputs = np.concatenate(
        [packed.tokens[indices[targets >= 0]] for packed, indices, targets in examples]
    )
    assert len(selected_inputs) == 15 * 200
    assert np.mean(selected_inputs == mask_id) == pytest.approx(0.8, abs=0.03)
    assert np.mean(selected_inputs == word_id) == pytest.approx(0.1, abs=0.03)
    assert {int(target) for example in examples for target in example.targets} == {-1, word_id}


def test_bert_pretrains_from_scratch_and_continues_on_new_text(tmp_path):
    settings = TINY_SETTINGS | {"layers": 1, "context": 16, "learning_rate": 0.01, "batch_size": 4}
    first_run = fit(create_counting_lines(400), model="bert", out=tmp_path / "first", **settings)
    assert first_run.metrics["valid"]["perplexity"] < 4

    lines = [text for text, _ in create_reviews()]
    text_path = tmp_path / "lines.txt"
    text_path.write_text("\n".join(f"w{index} {line}" for index, line in enumerate(lines)))
    with pytest.raises(ExemplaxError, match="--task masked-lm"):
        finetune(text_path, source=first_run)

    settings = {"learning_rate": 0.01, "batch_size": 4, "valid_fraction": 0, "precision": "float32"}
    second_run = finetune(lines, source=first_run, task="masked-lm", out=tmp_path / "b", **settings)
    assert second_run.model.evaluate(lines)["loss"] < first_run.model.evaluate(lines)["loss"]
