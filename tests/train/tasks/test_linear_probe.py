"""The linear probe, against scikit-learn, and on a simulated accelerator."""

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.class_weight import compute_sample_weight

from exemplax.train.engine.devices import SIMULATE_ACCELERATOR, Runtime
from exemplax.train.metrics.calibration import fit_temperature
from exemplax.train.metrics.cross_entropy import compute_mean_loss
from exemplax.train.tasks.linear_probe import PENALTIES, SHRINKAGE, HeadSolver, LinearProbe


def assert_logits_close(actual_head, expected_head, features):
    expected = expected_head.compute_logits(features)
    np.testing.assert_allclose(actual_head.compute_logits(features), expected, atol=5e-3)


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # its successor is not in scikit-learn 1.9
def test_head_matches_logistic_regression_on_whitened_features(balance):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [120, 60, 20])
    features = (rng.normal(size=(200, 6)) + np.eye(3, 6)[labels]) @ rng.normal(size=(6, 6)) + 5
    solver = HeadSolver(np.float32(features), labels, 3, Runtime.select(), balance=balance)
    (head,) = solver.fit_heads(200, [0.05])

    class_means = np.array([features[labels == label].mean(0) for label in range(3)])
    covariance = np.cov((features - class_means[labels]).T, bias=True)
    variances = np.diag(covariance) + 0.01 * features.var(0).mean()
    shrunk_covariance = (1 - SHRINKAGE) * covariance + SHRINKAGE * np.diag(variances)
    eigenvalues, eigenvectors = np.linalg.eigh(shrunk_covariance)
    whitened = features @ eigenvectors / np.sqrt(eigenvalues)
    regression = LogisticRegression(
        C=1 / (0.05 * 200), class_weight="balanced" if balance else None, tol=1e-8, max_iter=999
    )
    expected = regression.fit(whitened, labels).predict_proba(whitened)
    np.testing.assert_allclose(softmax(head.compute_logits(features), 1), expected, atol=5e-3)


def test_probe_penalty_minimizes_class_balanced_loss():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat([0, 1, 2], [300, 24, 16]))
    features = np.float32(rng.normal(size=(340, 8)) + 2 * np.eye(3, 8)[labels])
    runtime = Runtime.select("cpu")
    valid_labels = labels[200:]
    weights = compute_sample_weight("balanced", valid_labels)
    losses = {}
    for head in HeadSolver(features, labels, 3, runtime, balance=False).fit_heads(200, PENALTIES):
        logits = head.compute_logits(features[200:]).astype(float)
        logits /= fit_temperature(logits, valid_labels, balance=True)
        expected = log_loss(valid_labels, softmax(logits, 1), sample_weight=weights)
        assert compute_mean_loss(logits, valid_labels, balance=True) == pytest.approx(expected)
        losses[head.penalty] = expected
    actual = LinearProbe(features, labels, 200, 3, runtime, balance=False).head.penalty
    assert actual == min(losses, key=losses.get)


def test_balanced_probe_recalls_rare_classes_with_separable_features():
    rng = np.random.default_rng(0)
    labels = np.r_[np.repeat([0, 1, 2], [150, 12, 8]), np.arange(600) % 3]
    features = np.float32(rng.normal(size=(770, 600)) + 4.5 * np.eye(3, 600)[labels])

    def compute_recalls(head):
        predictions = head.compute_logits(features[170:]).argmax(1)
        return recall_score(labels[170:], predictions, average=None)

    runtime = Runtime.select("cpu")
    head = LinearProbe(features[:170], labels[:170], 170, 3, runtime, balance=True).head
    solver = HeadSolver(features[:170], labels[:170], 3, runtime, balance=True)
    (unadjusted_head,) = solver.fit_heads(170, [head.penalty])
    assert compute_recalls(unadjusted_head).min() < 0.3
    assert compute_recalls(head).min() > 0.5


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_accelerator_fits_same_head_with_three_compilations(is_multi_label, monkeypatch, caplog):
    rng = np.random.default_rng(0)
    targets = rng.random((200, 3)) < 0.3 if is_multi_label else rng.integers(3, size=200)
    signal = (targets if is_multi_label else np.eye(3)[targets]) @ np.eye(3, 6)
    features = np.float32((rng.normal(size=(200, 6)) + signal) @ rng.normal(size=(6, 6)) + 5)

    def fit_heads(device):
        probe = LinearProbe(features, targets, 150, 3, Runtime.select(device), balance=True)
        return probe.head, probe.fit_final_head(refit=True)

    def count_compilations():
        return sum(message.startswith("Compiling") for message in caplog.messages)

    with jax.log_compiles():
        monkeypatch.delenv(SIMULATE_ACCELERATOR, raising=False)
        expected_heads = fit_heads("cpu")
        assert count_compilations() == 0
        monkeypatch.setenv(SIMULATE_ACCELERATOR, "1")
        actual_heads = fit_heads("auto")
        assert count_compilations() == 3
    for actual, expected in zip(actual_heads, expected_heads, strict=True):
        assert actual.penalty == expected.penalty
        assert_logits_close(actual, expected, features)


def test_accelerator_fits_same_head_to_scattered_rows(monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    features = np.float32(rng.normal(size=(60, 6)) + np.eye(3, 6)[labels])
    rows = np.flatnonzero(rng.random(60) < 0.7)
    cpu_solver = HeadSolver(features[rows], labels[rows], 3, Runtime.select("cpu"), balance=True)
    monkeypatch.setenv(SIMULATE_ACCELERATOR, "1")
    solver = HeadSolver(features, labels, 3, Runtime.select("auto"), balance=True)
    (expected,) = cpu_solver.fit_heads(len(rows), [0.1])
    (actual,) = solver.fit_heads(rows, [0.1])
    assert_logits_close(actual, expected, features)
