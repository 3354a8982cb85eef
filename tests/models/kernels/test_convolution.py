"""The CPU convolution paths against the plain formula, gradients included."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from exemplax.models.kernels import winograd
from exemplax.models.kernels.convolution import convolve, convolve_on_cpu
from exemplax.train.engine.devices import Runtime

from ..utilities import (
    CPU_KERNELS,
    assert_all_close,
    compute_vjps,
    convolve_in_numpy,
    sample_normal,
    trace_vjp,
)


@pytest.mark.parametrize(
    ("height", "width", "channel_count", "size", "stride"),
    [
        (15, 18, 3, 7, 2),
        (8, 8, 3, 3, 2),
        (9, 6, 16, 3, 2),
        (5, 7, 8, 3, 1),
        (5, 4, 16, 1, 1),
        (5, 4, 16, 1, 2),
        (2, 2, 128, 3, 1),
        (5, 4, 128, 3, 2),
        (7, 10, 256, 3, 1),
    ],
)
def test_float32_convolution_matches_plain_formula(height, width, channel_count, size, stride):
    x = sample_normal(2, height, width, channel_count)
    kernel = sample_normal(size, size, channel_count, channel_count + 2)
    if channel_count == 256:
        assert winograd.supports_kernel(kernel, stride, 1)
        assert winograd.has_enough_tiles(jax.device_put(x))
    functions = [
        lambda x, kernel: convolve(x, kernel, stride, size // 2),
        lambda x, kernel: convolve_on_cpu(x, kernel, stride, size // 2, CPU_KERNELS),
    ]
    plain, tuned = compute_vjps(functions, x, kernel)
    assert_all_close(plain[:1], [convolve_in_numpy(x.astype(np.float64), kernel, stride)])
    assert_all_close(tuned, plain)


@pytest.mark.parametrize(
    ("height", "width", "channel_count", "size", "stride", "padding"),
    [
        (6, 7, 32, 3, 1, 1),
        (15, 18, 3, 7, 2, 3),
        (27, 24, 3, 11, 4, 2),
        (9, 6, 32, 3, 2, 1),
        (6, 5, 32, 1, 2, 0),
        (6, 5, 32, 1, 1, 0),
        (9, 11, 8, 4, 4, 0),
        (9, 8, 8, 5, 1, 0),
    ],
)
def test_bfloat16_convolution_with_runtime_compiler_options_matches_plain_formula(
    height, width, channel_count, size, stride, padding
):
    runtime = Runtime.select("cpu", "bfloat16")
    x = sample_normal(3, height, width, channel_count)
    kernel = sample_normal(size, size, channel_count, 16)
    (expected,) = compute_vjps([lambda x, kernel: convolve(x, kernel, stride, padding)], x, kernel)

    def trace_tuned_vjp(x, kernel):
        return trace_vjp(
            lambda x, kernel: convolve_on_cpu(x, kernel, stride, padding, runtime.compute),
            x.astype(jnp.bfloat16),
            kernel.astype(jnp.bfloat16),
        )

    actual = runtime.pmap(trace_tuned_vjp)(x[None], kernel[None])
    assert_all_close([np.asarray(array, np.float32)[0] for array in actual], expected, 0.02)
