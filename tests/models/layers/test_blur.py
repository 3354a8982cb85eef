import numpy as np
import pytest

from exemplax.models.kernels.compute import Compute
from exemplax.models.layers.blur import Blur

from ..utilities import (
    ACCELERATOR_KERNELS,
    CPU_KERNELS,
    blur_in_scipy,
    compute_vjps,
    copy_with_compute,
    sample_normal,
)


@pytest.mark.parametrize("stride", [1, 2])
def test_blur_and_gradient_match_scipy(stride):
    x = sample_normal(4, 7, 6, 3, seed=1)  # an odd height and an even width
    expected = blur_in_scipy(x)[:, ::stride, ::stride]
    dilated_cotangent = np.zeros_like(x)
    dilated_cotangent[:, ::stride, ::stride] = sample_normal(*expected.shape)
    computes = [Compute(), CPU_KERNELS, ACCELERATOR_KERNELS]
    layers = [copy_with_compute(Blur(stride), compute) for compute in computes]
    for output, gradient in compute_vjps(layers, x):
        np.testing.assert_allclose(output, expected, atol=1e-6)
        np.testing.assert_allclose(gradient, blur_in_scipy(dilated_cotangent), atol=1e-6)
