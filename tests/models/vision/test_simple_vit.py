import numpy as np
import pytest

from exemplax.models.vision.simple_vit import SimpleViT, encode_positions

from ..utilities import compile_call, convolve_in_numpy, create_initialized_module, sample_normal


def test_positions_encode_column_then_row():
    row, column = 1, 2
    frequencies = np.array([1, 1e-2, 1e-4])
    expected = [wave(index * frequencies) for index in (column, row) for wave in (np.sin, np.cos)]
    actual = encode_positions(2, 4, 12)[4 * row + column]
    np.testing.assert_allclose(actual, np.concatenate(expected), atol=1e-7)


def test_head_and_initialization_match_big_vision():
    module, weights = create_initialized_module(SimpleViT, 10, patch=6, width=64, depth=1, heads=2)
    images = sample_normal(4, 18, 18, 3)
    outputs = compile_call(module, SimpleViT.activations)(images)
    patches = convolve_in_numpy(images, weights["stem.project.kernel"].reshape(6, 6, 3, 64), 6, 0)
    positions = encode_positions(3, 3, 64).reshape(3, 3, 64)
    np.testing.assert_allclose(outputs["stem"], patches + positions, atol=1e-5)
    expected = np.tanh(outputs["norm"].mean((1, 2)) @ weights["pre_logits.dense.kernel"])
    np.testing.assert_allclose(outputs["pre_logits"][:, 0, 0], expected, atol=1e-5)

    assert not weights["head.kernel"].any()
    fan_sums = {"attention.qkv": 128, "attention.out": 128, "mlp.up": 320, "mlp.down": 320}
    for name, fan_sum in fan_sums.items():
        bound = np.abs(weights[f"stage1.layers.0.{name}.kernel"]).max()
        assert bound == pytest.approx((6 / fan_sum) ** 0.5, rel=0.01)
