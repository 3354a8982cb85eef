import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from exemplax.models.layers import vocabulary
from exemplax.models.layers.vocabulary import Embed, Softmax

from ..utilities import (
    assert_tuned_loss_matches_plain,
    compile_call,
    create_random_module,
    sample_normal,
)

VOCABULARY_SIZE = 11


def create_softmax(rngs):
    return Softmax(Embed(VOCABULARY_SIZE, 6, rngs=rngs))


def compute_log_probabilities(features, weights):
    return log_softmax(features @ weights["table.embedding"].T + weights["bias"], -1)


def test_chunked_loss_matches_formula_and_tuned_gradients(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_LOGIT_COUNT", 50)
    softmax, weights = create_random_module(create_softmax, stddev=1.0)
    tokens, targets = np.random.default_rng(0).integers(VOCABULARY_SIZE, size=(2, 2, 7))
    targets[0, 3] = -1
    loss_weights = np.abs(sample_normal(2, 7))

    def compute_loss(softmax):
        return (loss_weights * softmax.compute_losses(softmax.table(tokens) / 3, targets)).sum()

    log_probabilities = compute_log_probabilities(weights["table.embedding"][tokens] / 3, weights)
    one_hot_targets = targets[..., None] == np.arange(VOCABULARY_SIZE)
    expected = -(loss_weights * (log_probabilities * one_hot_targets).sum(-1)).sum()
    assert compile_call(softmax, compute_loss)() == pytest.approx(expected, rel=1e-5)
    assert_tuned_loss_matches_plain(softmax, compute_loss, [jnp.float32, jnp.bfloat16])


def test_label_smoothing_is_cross_entropy_with_mixed_target():
    softmax, weights = create_random_module(create_softmax)
    features = sample_normal(4, 6)
    targets = np.arange(4)
    mixed_targets = 0.9 * np.eye(VOCABULARY_SIZE)[targets] + 0.1 / VOCABULARY_SIZE
    expected = -(mixed_targets * compute_log_probabilities(features, weights)).sum(1)
    actual = compile_call(softmax, lambda layer, x: layer.compute_losses(x, targets, 0.1))(features)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
