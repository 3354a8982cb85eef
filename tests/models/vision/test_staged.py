"""The interface of `StagedClassifier`, and the options of LeNet and GoogLeNet."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from exemplax.models import LeNet, ResNet, SmallCNN, build

from ..utilities import (
    compile_call,
    count_parameters,
    create_abstract_module,
    create_random_module,
    sample_normal,
)


def test_standalone_module_has_named_activations_and_supports_forward_mode():
    def compute_outputs(module, images):
        return module.activations(images), jax.jacfwd(module)(images), jax.jacrev(module)(images)

    module, _ = create_random_module(ResNet, 3, depths=(1, 1), widths=(4, 8), stem_width=4)
    statistics = nnx.state(module, nnx.BatchStat)
    nnx.update(module, jax.tree.map(lambda x: np.ones(x.shape, np.float32), statistics))
    images = sample_normal(1, 16, 16, 3)
    activations, forward_jacobian, reverse_jacobian = compile_call(module, compute_outputs)(images)
    shapes = {name: array.shape[1:] for name, array in activations.items()}
    assert shapes == {"stem": (4, 4, 4), "stage1": (4, 4, 4), "stage2": (2, 2, 8)}
    assert np.abs(reverse_jacobian).max() > 1e-3
    np.testing.assert_allclose(forward_jacobian, reverse_jacobian, atol=1e-4, equal_nan=False)


def test_module_without_head_rejects_classification():
    module = create_abstract_module(SmallCNN, 0, widths=(4,))
    with pytest.raises(ValueError, match="num_classes=0"):
        nnx.eval_shape(lambda module: module(jnp.zeros((1, 8, 8, 3))), module)


def test_grayscale_lenet_has_usual_parameter_count():
    assert count_parameters(create_abstract_module(LeNet, 10, channels=1)) == 61_706


def test_googlenet_trains_two_auxiliary_heads():
    def trace_heads():
        module = build("googlenet", 5, rngs=nnx.Rngs(0))
        heads = module.compute_weighted_logits(jnp.zeros((2, 224, 224, 3)))
        assert [loss_weight for loss_weight, _ in heads] == [1, 0.3, 0.3]
        return [logits for _, logits in heads]

    assert [logits.shape for logits in jax.eval_shape(trace_heads)] == [(2, 5)] * 3
