"""The target encodings, against SciPy and scikit-learn."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference
from sklearn.preprocessing import label_binarize

from exemplax.train.metrics.targets import (
    MULTI_LABEL,
    SINGLE_LABEL,
    get_target_encoding,
    infer_target_encoding,
)

CLASS_COUNT = 4
RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 2, (100, CLASS_COUNT))
LABELS = (LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(1)
LABEL_SETS = RNG.random(LOGITS.shape) < expit(LOGITS)
ONE_HOT = label_binarize(LABELS, classes=range(CLASS_COUNT))

for_each_encoding = pytest.mark.parametrize(
    ("encoding", "targets"),
    [(SINGLE_LABEL, LABELS), (MULTI_LABEL, LABEL_SETS)],
    ids=["single-label", "multi-label"],
)


def test_encoding_follows_separator_and_target_rank():
    assert get_target_encoding("") is infer_target_encoding(LABELS) is SINGLE_LABEL
    assert get_target_encoding(";") is infer_target_encoding(LABEL_SETS) is MULTI_LABEL


def test_single_label_probabilities_and_loss_match_references():
    np.testing.assert_array_equal(SINGLE_LABEL.to_matrix(LABELS, CLASS_COUNT), ONE_HOT)
    np.testing.assert_allclose(SINGLE_LABEL.compute_probabilities(LOGITS), softmax(LOGITS, 1))
    expected = reference.log_loss(LABELS, softmax(LOGITS, 1))
    assert SINGLE_LABEL.compute_loss(LOGITS, ONE_HOT).mean() == pytest.approx(expected)


def test_multi_label_probabilities_and_loss_match_references():
    np.testing.assert_allclose(MULTI_LABEL.compute_probabilities(LOGITS), expit(LOGITS))
    losses = MULTI_LABEL.compute_loss(LOGITS, MULTI_LABEL.to_matrix(LABEL_SETS, CLASS_COUNT))
    expected = CLASS_COUNT * reference.log_loss(LABEL_SETS.ravel(), expit(LOGITS).ravel())
    assert losses.mean() == pytest.approx(expected)


@for_each_encoding
def test_loss_and_probabilities_are_finite_for_extreme_logits(encoding, targets):
    logits = np.float32(1e4 * LOGITS)
    assert np.isfinite(encoding.compute_probabilities(logits)).all()
    losses = encoding.compute_loss(logits, encoding.to_matrix(targets, CLASS_COUNT))
    assert np.isfinite(losses).all()


def test_smoothing_is_uniform_over_outcomes():
    actual = SINGLE_LABEL.smooth_targets(LABELS, CLASS_COUNT, 0.2)
    np.testing.assert_allclose(actual, 0.8 * ONE_HOT + 0.05, rtol=1e-6)
    actual = MULTI_LABEL.smooth_targets(LABEL_SETS, CLASS_COUNT, 0.2)
    np.testing.assert_allclose(actual, np.where(LABEL_SETS, 0.9, 0.1), rtol=1e-6)


@for_each_encoding
def test_traced_methods_match_numpy(encoding, targets):
    def compute_outputs(logits, targets, xp):
        smoothed = encoding.smooth_targets(targets, CLASS_COUNT, 0.1, xp)
        probabilities = encoding.compute_probabilities(logits, xp)
        return probabilities, encoding.compute_loss(logits, smoothed, xp)

    actual = jax.jit(partial(compute_outputs, xp=jnp))(LOGITS, targets)
    expected = compute_outputs(LOGITS, targets, np)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5), actual, expected)


@pytest.mark.parametrize(
    ("encoding", "targets", "predictions"),
    [(SINGLE_LABEL, LABELS, LOGITS.argmax(1)), (MULTI_LABEL, LABEL_SETS, LOGITS > 0)],
)
def test_outcomes_match_scikit_learn(encoding, targets, predictions):
    outcomes = encoding.compare_predictions(LOGITS, targets, CLASS_COUNT)
    matrices = reference.multilabel_confusion_matrix(targets, predictions)
    np.testing.assert_array_equal(outcomes.true_positive_counts, matrices[:, 1, 1])
    np.testing.assert_array_equal(outcomes.target_counts, matrices[:, 1].sum(1))
    np.testing.assert_array_equal(outcomes.predicted_counts, matrices[:, :, 1].sum(1))
    assert outcomes.is_correct.mean() == reference.accuracy_score(targets, predictions)


@for_each_encoding
def test_unknown_label_counts_as_error(encoding, targets):
    has_last_class = encoding.to_matrix(targets, CLASS_COUNT)[:, -1] > 0
    outcomes = encoding.compare_predictions(LOGITS[:, :-1], targets, CLASS_COUNT)
    np.testing.assert_array_equal(outcomes.has_unknown_label, has_last_class)
    assert not outcomes.is_correct[has_last_class].any()


@for_each_encoding
def test_batch_and_single_example_decoding_agree(encoding, targets):
    is_predicted = encoding.find_predicted_classes(encoding.compute_probabilities(LOGITS))
    is_target = encoding.to_matrix(targets, CLASS_COUNT) > 0
    for row, logits in enumerate(LOGITS):
        decoded = encoding.decode_prediction(logits)
        assert decoded.class_indices == np.flatnonzero(is_predicted[row]).tolist()
        assert encoding.decode_target(targets[row]) == np.flatnonzero(is_target[row]).tolist()
        log_likelihood = -encoding.compute_loss(logits, is_predicted[row])
        assert decoded.probability == pytest.approx(np.exp(log_likelihood))


def test_residuals_measure_distance_from_target():
    probabilities = np.array([[0.7, 0.2, 0.1]])
    is_target = np.array([[False, True, False]])
    assert SINGLE_LABEL.compute_residuals(probabilities, is_target) == pytest.approx([0.8])
    is_target = np.array([[True, False, True]])
    assert MULTI_LABEL.compute_residuals(probabilities, is_target) == pytest.approx([0.9])


def test_only_single_label_has_confusion_pairs():
    pairs = SINGLE_LABEL.list_confusion_pairs(LOGITS, LABELS)
    np.testing.assert_array_equal(pairs.T, [LABELS, LOGITS.argmax(1)])
    assert MULTI_LABEL.list_confusion_pairs(LOGITS, LABEL_SETS).shape == (0, 2)
