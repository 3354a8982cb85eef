from collections import Counter

import numpy as np
import pytest

from exemplax.models.text.ngram import KneserNey

VOCABULARY_SIZE = 41
TOKENS = (np.random.default_rng(0).zipf(1.5, 3000) % 40).tolist()  # token 40 is unseen


@pytest.fixture(scope="module")
def model():
    return KneserNey.from_tokens(np.array([0, *TOKENS]), VOCABULARY_SIZE, 3)


def test_losses_match_recursive_definition(model):
    circular = TOKENS[-2:] + TOKENS
    counts = {3: Counter(zip(circular, circular[1:], circular[2:], strict=False))}
    for order in (2, 1):
        counts[order] = Counter(ngram[1:] for ngram in counts[order + 1])
    counts_of_counts = {order: Counter(counts[order].values()) for order in counts}

    def compute_discount(order, count):
        n = counts_of_counts[order]
        k = min(count, 3)
        if k == 0 or not all(n[i] for i in (1, 2, 3, 4)):
            return k / 2
        return k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]

    def compute_probability(ngram):
        if not ngram:
            return 1 / VOCABULARY_SIZE
        order = len(ngram)
        lower_order = compute_probability(ngram[1:])
        history_counts = [n for other, n in counts[order].items() if other[:-1] == ngram[:-1]]
        if not history_counts:
            return lower_order
        count = counts[order][ngram]
        backoff_mass = sum(compute_discount(order, n) for n in history_counts)
        numerator = count - compute_discount(order, count) + backoff_mass * lower_order
        return numerator / sum(history_counts)

    stream = (1, 1, 2, 40, 1, 39, 3, 1, 1, 1)
    expected = [compute_probability(stream[max(0, i - 2) : i + 1]) for i in range(1, len(stream))]
    np.testing.assert_allclose(np.exp(-model.compute_losses(np.array(stream))), expected, rtol=1e-5)


@pytest.mark.parametrize("history", [[1, 1], [40, 2], [40]])
def test_probabilities_sum_to_one(model, history):
    assert np.exp(model.compute_logits(np.array(history))).sum() == pytest.approx(1, abs=1e-5)
