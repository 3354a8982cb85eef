"""Each layout against the PyTorch operation that reads its tensor."""

import numpy as np
import pytest

from exemplax.train.pretrained.layouts import FlattenedKernelLayout, PatchKernelLayout


@pytest.mark.parametrize(
    ("layout", "external_shape"),
    [(FlattenedKernelLayout(3), (5, 12)), (PatchKernelLayout(3), (5, 3, 2, 2))],
)
def test_flattened_kernel_reads_channels_last(layout, external_shape):
    rng = np.random.default_rng(0)
    tensor = rng.normal(size=external_shape)
    feature_map = rng.normal(size=(2, 2, 3))
    expected = tensor.reshape(5, -1) @ feature_map.transpose(2, 0, 1).ravel()
    kernel = layout.import_tensor(tensor, (12, 5))
    np.testing.assert_allclose(feature_map.ravel() @ kernel, expected)
    np.testing.assert_array_equal(layout.export_tensor(kernel), tensor)
