"""Elementwise dropout, and the stochastic depth of `Residual`."""

import numpy as np
import pytest

from exemplax.models.layers.dropout import Dropout
from exemplax.models.layers.residual import Residual

from ..utilities import compile_call, create_abstract_module, create_random_module


def test_dropout_masks_are_unbiased_and_uncorrelated():
    dropout = create_abstract_module(Dropout, 0.3)
    apply_twice = compile_call(dropout, lambda dropout, x: (dropout(x), dropout(x)))
    first, second = apply_twice(np.ones((400, 256), np.float32))
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.005)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015


def test_stochastic_depth_drops_whole_branches_and_preserves_mean():
    residual, _ = create_random_module(Residual, 3, drop_rate=0.25)
    branch = np.ones((2000, 2, 3), np.float32)
    x = np.zeros_like(branch)
    np.testing.assert_array_equal(compile_call(residual)(x, branch), branch)
    residual.train()
    rows = compile_call(residual)(x, branch).reshape(2000, -1)
    np.testing.assert_allclose(np.unique(rows, axis=0), [[0] * 6, [4 / 3] * 6], rtol=1e-6)
    assert rows.mean() == pytest.approx(1, abs=0.04)
