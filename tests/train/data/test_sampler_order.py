"""The order in which `Sampler` yields training examples."""

import numpy as np

from exemplax.train.data.sampling import Sampler


def test_sampler_permutes_all_examples_in_each_epoch():
    labels = np.repeat([0, 1], 50)
    first, second = Sampler(labels, 0, balance=False).take(np.arange(200)).reshape(2, 100)
    assert sorted(first) == sorted(second) == list(range(100))
    assert (first != second).any()
    assert set(labels[first[:10]]) == {0, 1}


def test_sampler_takes_positions_in_any_order():
    positions = np.array([25, 3, 47, 3, 10])
    expected = [
        np.random.default_rng([7, position // 10]).permutation(10)[position % 10]
        for position in positions
    ]
    assert Sampler.create_uniform(10, 7).take(positions).tolist() == expected


def test_balanced_sampler_draws_classes_equally():
    labels = np.repeat([0, 1, 2], [80, 7, 3])
    indices = Sampler(labels, 0, balance=True).take(np.arange(90))
    assert np.bincount(labels[indices]).tolist() == [30, 30, 30]
    assert set(indices) >= set(range(80, 90))
