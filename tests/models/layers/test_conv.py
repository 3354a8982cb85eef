import jax
import numpy as np
import pytest

from exemplax.models.kernels.compute import Compute, copy_for_inference
from exemplax.models.layers.conv import Conv, ConvNorm
from exemplax.train.engine.weights import ModuleGraph, get_weights, load_weights

from ..utilities import (
    CPU_KERNELS,
    assert_all_close,
    assert_tuned_layer_matches_plain,
    compile_call,
    convolve_in_numpy,
    copy_with_compute,
    create_abstract_module,
    create_random_module,
    jit_unoptimized,
    sample_normal,
)


@pytest.mark.parametrize("compute", [Compute(), CPU_KERNELS])
def test_conv_matches_worked_example(compute):
    image_planes = [
        [[1, 1, 0], [1, 1, 2], [2, 1, 1]],
        [[1, 2, 1], [1, 0, 0], [2, 2, 0]],
        [[2, 2, 0], [0, 1, 2], [0, 1, 1]],
    ]
    kernel_planes = [
        [[1, 1, 0], [0, 0, 1], [-1, 1, 1]],
        [[0, 0, 1], [1, 1, 0], [0, -1, -1]],
        [[1, 1, 0], [1, 1, 0], [0, -1, -1]],
    ]
    weights = {
        "kernel": np.float32(kernel_planes).transpose(1, 2, 0)[..., None],
        "bias": np.ones(1, np.float32),
    }
    layer = load_weights(create_abstract_module(Conv, 3, 1, 3, padding=0), weights, "example")
    image = np.float32(image_planes).transpose(1, 2, 0)[None]
    assert compile_call(copy_with_compute(layer, compute))(image).item() == 8


@pytest.mark.parametrize(
    ("layer_class", "arguments", "options", "input_shape"),
    [
        pytest.param(ConvNorm, (8, 16, 3), {}, (4, 5, 6, 8), id="batch-norm"),
        pytest.param(Conv, (8, 8, 7), {"group_count": 8}, (2, 5, 9, 8), id="depthwise"),
        pytest.param(Conv, (8, 12, 5), {"group_count": 2}, (2, 5, 9, 8), id="grouped"),
    ],
)
def test_tuned_gradients_match_plain_gradients(layer_class, arguments, options, input_shape):
    layer, _ = create_random_module(layer_class, *arguments, stddev=0.3, **options)
    layer.train()
    assert_tuned_layer_matches_plain(layer, sample_normal(*input_shape))


def test_running_statistics_use_pytorch_momentum_and_fold_into_kernel():
    channel_count = 64  # enough for the folded kernel to use Winograd's algorithm
    abstract = create_abstract_module(ConvNorm, channel_count, channel_count, 3)
    ones = np.ones(channel_count, np.float32)
    kernel = 0.05 * sample_normal(3, 3, channel_count, channel_count)
    weights = {"kernel": kernel, "norm.scale": ones, "norm.var": ones}
    weights |= {"norm.bias": 0 * ones, "norm.mean": 0 * ones}
    x = sample_normal(4, 6, 6, channel_count) + 2
    graph = ModuleGraph(abstract)

    @jit_unoptimized
    def update_statistics(weights, x):
        layer = graph.bind(weights)
        layer(x)
        return get_weights(layer)

    convolved = convolve_in_numpy(x, kernel)
    initial_weight = 0.9**50
    mean = (1 - initial_weight) * convolved.mean((0, 1, 2))
    variance = (1 - initial_weight) * convolved.var((0, 1, 2)) + initial_weight
    expected = (convolved - mean) / np.sqrt(variance + 1e-5)
    with jax.default_matmul_precision("highest"):
        for _ in range(50):
            weights = jax.device_get(update_statistics(weights, x))
        assert_all_close([weights["norm.mean"], weights["norm.var"]], [mean, variance], 1e-4)

        layer = load_weights(abstract, weights, "trained")
        inference_layer = copy_for_inference(layer, CPU_KERNELS)
        assert inference_layer.folded.winograd_kernel is not None
        for module in (layer, inference_layer):
            assert_all_close([compile_call(module)(x)], [expected], 1e-4)
