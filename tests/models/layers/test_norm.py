"""BatchNorm is tested with `ConvNorm`, and LayerNorm with `TransformerBlock`."""

import numpy as np

from exemplax.models.layers.norm import apply_local_response_norm

from ..utilities import assert_all_close, jit_unoptimized, sample_normal


def test_local_response_norm_matches_formula():
    x = 40 * sample_normal(1, 2, 2, 9)
    sums = [(x[..., max(0, channel - 2) : channel + 3] ** 2).sum(-1) for channel in range(9)]
    expected = x / (2 + 1e-4 * np.stack(sums, -1)) ** 0.75
    assert_all_close([jit_unoptimized(apply_local_response_norm)(x)], [expected])
