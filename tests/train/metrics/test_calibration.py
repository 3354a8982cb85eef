"""Temperature scaling and calibration measures."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve

from exemplax.train.metrics.calibration import (
    CALIBRATION_BIN_COUNT,
    compute_calibration_error,
    compute_reliability_curve,
    fit_temperature,
)
from exemplax.train.metrics.targets import MULTI_LABEL, SINGLE_LABEL, Forecasts

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 2, (5000, 5))
# Both are sampled from the probabilities that the logits give, so the logits are calibrated.
LABELS = (LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(1)
LABEL_SETS = RNG.random(LOGITS.shape) < expit(LOGITS)


def test_calibration_error_matches_worked_example():
    forecasts = Forecasts(np.array([0.5, 0.5, 0.9, 0.9, 1.0]), np.array([1, 1, 1, 0, 1], bool))
    assert compute_calibration_error(forecasts) == pytest.approx(0.4 * 0.5 + 0.4 * 0.4)


@pytest.mark.parametrize(
    ("encoding", "targets", "outcomes", "probabilities"),
    [
        (SINGLE_LABEL, LABELS, LOGITS.argmax(1) == LABELS, softmax(LOGITS, 1).max(1)),
        (MULTI_LABEL, LABEL_SETS, LABEL_SETS.ravel(), expit(LOGITS).ravel()),
    ],
)
def test_reliability_curve_matches_scikit_learn(encoding, targets, outcomes, probabilities):
    frequencies, means = calibration_curve(
        outcomes, probabilities, n_bins=CALIBRATION_BIN_COUNT, strategy="uniform"
    )
    actual = compute_reliability_curve(encoding.compute_forecasts(LOGITS, targets))
    np.testing.assert_allclose(actual, [means, frequencies])


@pytest.mark.parametrize("targets", [LABELS, LABEL_SETS], ids=["single-label", "multi-label"])
def test_fit_temperature_recovers_logit_scale(targets):
    assert fit_temperature(3 * LOGITS, targets) == pytest.approx(3, rel=0.05)


def test_fit_temperature_limits_confidence_on_few_correct_predictions():
    labels = np.arange(8) % 2
    logits = np.eye(2)[labels]
    assert softmax(logits[0] / fit_temperature(logits, labels))[0] == pytest.approx(0.9, abs=1e-3)
