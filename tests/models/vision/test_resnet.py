import numpy as np
import pytest

from exemplax.models import ResNet
from exemplax.train.engine.weights import load_weights

from ..utilities import (
    blur_in_scipy,
    compile_call,
    convolve_in_numpy,
    create_initialized_module,
    create_random_module,
    extract_windows,
    sample_normal,
)


@pytest.mark.parametrize("blur_pool", ["convolutions", "all"])
def test_blur_precedes_each_subsampling_but_the_first(blur_pool):
    options = {"depths": (1, 1), "widths": (8, 16), "stem_width": 4, "bottleneck": True}
    module, weights = create_random_module(ResNet, 10, **options, blur_pool=blur_pool)
    weights |= {path: 1 + array**2 for path, array in weights.items() if path.endswith(".var")}
    module = load_weights(module, weights, "test")
    images = sample_normal(4, 18, 18, 3)

    def apply_conv_norm(path, x, stride=1):
        x = convolve_in_numpy(x, weights[f"{path}.kernel"], stride) - weights[f"{path}.norm.mean"]
        gain = weights[f"{path}.norm.scale"] / np.sqrt(weights[f"{path}.norm.var"] + 1e-5)
        return x * gain + weights[f"{path}.norm.bias"]

    x = apply_conv_norm("stem.conv", images, 2).clip(0)
    x = extract_windows(x, 3, padding=1, fill_value=-np.inf).max((4, 5))
    if blur_pool == "all":
        x = blur_in_scipy(x)
    x = x[:, ::2, ::2]
    blocks = [("stage1.layers.0", 1, np.copy), ("stage2.layers.0", 2, blur_in_scipy)]
    for block, stride, low_pass in blocks:
        branch = apply_conv_norm(f"{block}.convs.0", x).clip(0)
        branch = apply_conv_norm(f"{block}.convs.1", low_pass(branch), stride).clip(0)
        shortcut = apply_conv_norm(f"{block}.shortcut", low_pass(x), stride)
        x = (shortcut + apply_conv_norm(f"{block}.convs.2", branch)).clip(0)
    expected = x.mean((1, 2)) @ weights["head.kernel"] + weights["head.bias"]
    np.testing.assert_allclose(compile_call(module)(images), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("initialization", "scale_mean", "kernel_std", "head_std"),
    [
        (None, 0, (2 / 256) ** 0.5, 256**-0.5),
        ("torchvision", 1, (2 / 256) ** 0.5, (3 * 256) ** -0.5),
        ("mosaic", 0.5, (2 / 64) ** 0.5, (2 / 256) ** 0.5),
    ],
)
def test_initialization_matches_library_distribution(
    initialization, scale_mean, kernel_std, head_std
):
    options = {"depths": (1,), "widths": (256,), "bottleneck": True}
    _, weights = create_initialized_module(ResNet, 10, **options, initialization=initialization)
    last_conv = "stage1.layers.0.convs.2"
    assert weights[f"{last_conv}.norm.scale"].mean() == pytest.approx(scale_mean, rel=0.15)
    assert weights[f"{last_conv}.kernel"].std() == pytest.approx(kernel_std, rel=0.05)
    assert weights["head.kernel"].std() == pytest.approx(head_std, rel=0.05)
