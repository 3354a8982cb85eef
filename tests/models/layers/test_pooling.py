import jax
import numpy as np
import pytest

from exemplax.models.kernels.compute import Compute
from exemplax.models.layers.pooling import Pool, pool_adaptive_average, pool_channels

from ..utilities import (
    ACCELERATOR_KERNELS,
    CPU_KERNELS,
    assert_all_close,
    compute_vjps,
    copy_with_compute,
    jit_unoptimized,
    sample_normal,
)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("max", [[20, 30], [92, 111]]),
        ("min", [[8, 0], [9, 9]]),
        ("average", [[13, 9.25], [51.25, 53]]),
    ],
)
def test_pool_matches_worked_example(kind, expected):
    pixels = [[12, 20, 30, 0], [8, 12, 2, 5], [34, 70, 111, 9], [9, 92, 80, 12]]
    pools = [Pool(2, 2, kind=kind), copy_with_compute(Pool(2, 2, kind=kind), CPU_KERNELS)]
    program = jit_unoptimized(lambda x: [pool(x)[0, :, :, 0] for pool in pools])
    for output in program(np.float32(pixels)[None, :, :, None]):
        assert output.tolist() == expected


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 2, 1), (3, 2, 0), (2, 2, 0), (3, 1, 1), (2, 3, 0)]
)
def test_pool_matches_loop_over_windows(size, stride, padding, ceil_mode):
    x = sample_normal(2, 9, 12, 5) - 3  # negative, so that zero padding would change the maximum

    def list_spans(length):
        overhang = stride - 1 if ceil_mode else 0
        last_start = min(length - 1, length + padding - size + overhang)
        starts = range(-padding, last_start + 1, stride)
        return [slice(max(start, 0), start + size) for start in starts]

    for kind, reduce, computes in (
        ("max", np.max, [Compute(), CPU_KERNELS, ACCELERATOR_KERNELS]),
        ("average", np.mean, [Compute(), CPU_KERNELS]),
    ):
        cells = [
            [reduce(x[:, rows, columns], (1, 2)) for columns in list_spans(12)]
            for rows in list_spans(9)
        ]
        pool = Pool(size, stride, padding, kind=kind, ceil_mode=ceil_mode)
        plain, *results = compute_vjps([copy_with_compute(pool, c) for c in computes], x)
        assert_all_close(plain[:1], [np.transpose(cells, (2, 0, 1, 3))], 1e-6)
        for tuned in results:
            assert_all_close(tuned, plain, 1e-6)


def test_tied_maxima_receive_gradient_once():
    pool = copy_with_compute(Pool(3, 2, 1), CPU_KERNELS)
    gradient = jit_unoptimized(jax.grad(lambda x: pool(x).sum()))(np.ones((1, 6, 6, 1), np.float32))
    assert np.asarray(gradient).sum() == 9


def test_pool_channels_takes_maximum_of_consecutive_channels():
    x = sample_normal(1, 5, 3, 6)
    actual = jit_unoptimized(lambda x: pool_channels(x, 2))(x)
    np.testing.assert_array_equal(actual, np.maximum(x[..., ::2], x[..., 1::2]))


def test_adaptive_average_uses_overlapping_cells():
    x = sample_normal(1, 5, 3, 6)
    expected = [
        [x[0, top : top + 3, left : left + 2].mean((0, 1)) for left in (0, 1)] for top in (0, 2)
    ]
    actual = jit_unoptimized(lambda x: pool_adaptive_average(x, 2)[0])(x)
    assert_all_close([actual], [np.array(expected)])
