import numpy as np
import pytest
from scipy.special import expit, ndtr

from exemplax.models.layers.activations import Activation

from ..utilities import (
    CPU_KERNELS,
    assert_all_close,
    compute_vjps,
    copy_with_compute,
    sample_normal,
)

FORMULAS = {
    "sigmoid": expit,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "leaky-relu": lambda x: np.maximum(x, 0.01 * x),
    "prelu": lambda x: np.maximum(x, 0.25 * x),
    "gelu": lambda x: x * ndtr(x),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_activation_and_derivative_match_formula(name):
    formula = FORMULAS[name]
    x = sample_normal(4, 6, seed=1).astype(np.float64)
    derivative = (formula(x + 1e-6) - formula(x - 1e-6)) / 2e-6
    cotangent = sample_normal(4, 6)
    layer = Activation(name, 6)
    for actual in compute_vjps([layer, copy_with_compute(layer, CPU_KERNELS)], np.float32(x)):
        assert_all_close(actual, [formula(x), derivative * cotangent])
