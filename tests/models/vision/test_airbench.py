import numpy as np
import pytest
from scipy import ndimage, special

from exemplax.models.vision.airbench import AirbenchNet, compute_whitening_kernel
from exemplax.train.engine.optimizer import get_trainable_roles

from ..utilities import (
    compile_call,
    convolve_in_numpy,
    create_initialized_module,
    extract_windows,
    sample_normal,
)

IMAGES = sample_normal(4, 18, 18, 3)


def apply_gelu(x):
    return x * special.ndtr(x)


@pytest.fixture(scope="module")
def module_and_weights():
    return create_initialized_module(AirbenchNet, 10, widths=(32, 48))


def test_training_pass_matches_formula(module_and_weights):
    def run_training_pass(module, images):
        module.train()
        return module(images), module.stage2.norm2.var[...]

    module, weights = module_and_weights
    logits, running_variance = compile_call(module, run_training_pass)(IMAGES)

    x = convolve_in_numpy(IMAGES, weights["stem.kernel"], padding=0)
    x = apply_gelu(x + weights["stem.bias"])
    for stage in ("stage1", "stage2"):
        for conv in ("conv1", "conv2"):
            x = convolve_in_numpy(x, weights[f"{stage}.{conv}.kernel"])
            if conv == "conv1":
                x = extract_windows(x, 2, 2).max((4, 5))
            variance = x.var((0, 1, 2))
            x = apply_gelu((x - x.mean((0, 1, 2))) / np.sqrt(variance))
    np.testing.assert_allclose(logits, x.max((1, 2)) @ weights["head.kernel"], atol=1e-5)
    np.testing.assert_allclose(running_variance, 0.6 + 0.4 * variance, rtol=1e-4)


def test_initialization_has_identity_filters_and_frozen_stem(module_and_weights):
    module, weights = module_and_weights
    kernel = weights["stage1.conv1.kernel"]
    x = np.tile(IMAGES, 8)
    np.testing.assert_array_equal(convolve_in_numpy(x, kernel)[..., :24], x)
    assert kernel[..., 24:].std() == pytest.approx((3 * 9 * 24) ** -0.5, rel=0.1)
    assert weights["head.kernel"].std() == pytest.approx(1 / 48, rel=0.1)
    assert "stem.kernel" not in get_trainable_roles(module, ())


def test_whitening_kernel_decorrelates_patches():
    images = 5 * ndimage.uniform_filter(IMAGES, (1, 3, 3, 2))
    kernel = compute_whitening_kernel([images[:1], images[1:]])
    np.testing.assert_array_equal(kernel[..., 12:], -kernel[..., :12])
    patches = extract_windows(images, 2).reshape(-1, 12).astype(np.float64)
    eigenvalues = np.linalg.eigvalsh(patches.T @ patches / len(patches))
    outputs = convolve_in_numpy(images, kernel[..., :12], padding=0).reshape(-1, 12)
    expected = np.diag(eigenvalues / (eigenvalues + 5e-4))
    np.testing.assert_allclose(outputs.T @ outputs / len(outputs), expected, atol=1e-4)
