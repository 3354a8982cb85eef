"""Training a translator: its validation split, resuming, and the weight of each token."""

import itertools

import numpy as np
import pytest
from helpers import assert_weights_equal, read_saved_weights, use_devices
from sentences import create_numeral_pairs

from exemplax.train import finetune, fit
from exemplax.train.common.errors import Interrupted
from exemplax.train.engine import signals

SETTINGS = {"dim": 32, "hidden": 64, "layers": 1, "dropout": 0, "precision": "float32"}
SETTINGS |= {"optimizer": "sgd"}  # which compiles fastest


def test_validation_sources_are_never_trained_on(tmp_path):
    pairs = create_numeral_pairs()
    first_run = fit(pairs * 2, model="seq2seq", out=tmp_path / "first", steps=2, **SETTINGS)
    settings = {"steps": 2, "seed": 1, "optimizer": "sgd", "precision": "float32"}
    second_run = finetune(
        create_numeral_pairs(600), source=first_run, out=tmp_path / "second", **settings
    )
    for run, pair_count in ((first_run, 800), (second_run, 600)):
        valid_count = run.metrics["valid"]["examples"]
        assert valid_count > 30
        assert run.metrics["valid"]["trained_on"] == 0
        assert (run.path / "split.csv").read_text().count(",train") == pair_count - valid_count
    assert second_run.model.count_trained_sources([source for source, _ in pairs]) > 300


def test_resumed_run_matches_uninterrupted_run(tmp_path, monkeypatch):
    def train_weights(name):
        settings = SETTINGS | {"steps": 6, "dropout": 0.1, "valid_fraction": 0, "optimizer": "muon"}
        run = fit(create_numeral_pairs(), model="transformer", out=tmp_path / name, **settings)
        return read_saved_weights(run)

    expected = train_weights("uninterrupted")
    poll_counts = itertools.count()
    with monkeypatch.context() as patch:
        stop_signal = signals.STOP_SIGNALS[0]
        patch.setattr(
            signals, "get_pending_signal", lambda: stop_signal if next(poll_counts) > 5 else 0
        )
        with pytest.raises(Interrupted):
            train_weights("resumed")
    assert_weights_equal(train_weights("resumed"), expected)


def test_token_weights_are_independent_of_micro_batches(tmp_path, monkeypatch):
    pairs = [("eins", "one two"), ("zwei", "two " * 60)]
    settings = SETTINGS | {"model": "transformer", "steps": 1, "batch_size": 128}
    settings |= {"learning_rate": 0.01, "valid_fraction": 0}
    expected = read_saved_weights(fit(pairs, out=tmp_path / "whole", **settings))
    use_devices(monkeypatch, 3)  # one of them has no row
    actual = read_saved_weights(fit(pairs, out=tmp_path / "split", micro_batch_size=64, **settings))
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, atol=1e-6)
