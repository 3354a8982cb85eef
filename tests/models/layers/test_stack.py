"""Identical blocks under `lax.scan`, against the same blocks unrolled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from exemplax.models import BERT, ConvNeXt, TransformerLM, ViT
from exemplax.models.kernels.compute import Compute
from exemplax.models.layers.packing import Packed
from exemplax.train.engine.weights import ModuleGraph, get_weights

from ..utilities import (
    copy_with_compute,
    create_abstract_module,
    create_random_module,
    jit_unoptimized,
    sample_normal,
)

IMAGES = sample_normal(2, 8, 8, 3)
TOKENS = np.random.default_rng(0).integers(20, size=(2, 6), dtype=np.int32)
TEXT_OPTIONS = {"vocabulary": 20, "dim": 8, "layers": 4, "heads": 2, "dropout": 0.2}
VIT_OPTIONS = {"num_classes": 3, "image_size": 8, "patch": 4, "width": 8, "depth": 4, "heads": 2}
CASES = {
    BERT: (TEXT_OPTIONS | {"num_classes": 3}, Packed.padded(TOKENS)),
    TransformerLM: (TEXT_OPTIONS, TOKENS),
    ViT: (VIT_OPTIONS | {"head_inputs": ["stage2", "token"]}, IMAGES),
    ConvNeXt: ({"num_classes": 3, "depths": [4], "widths": [4], "layer_scale": 1.0}, IMAGES),
}


def create_loss(module, max_scan_size):
    module = copy_with_compute(module, Compute(accelerator=True, max_scan_size=max_scan_size))
    module.train()
    graph = ModuleGraph(module)
    return lambda weights, inputs: jnp.sin(graph.bind(weights)(inputs)).sum()


def count_scans(traced):
    return sum(equation.primitive.name == "scan" for equation in traced.jaxpr.eqns)


@pytest.mark.parametrize("family", CASES)
def test_scanned_blocks_match_unrolled_loss_gradients_and_dropout_masks(family):
    options, inputs = CASES[family]
    module, weights = create_random_module(family, **options)
    results = []
    for max_scan_size, scan_count in ((0, 0), (10**6, 2)):  # one scan for each pass
        program = jit_unoptimized(jax.value_and_grad(create_loss(module, max_scan_size)))
        assert count_scans(program.trace(weights, inputs)) == scan_count
        results.append(jax.tree.leaves(program(weights, inputs)))
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("stochastic_depth", "max_scan_size", "scan_count"),
    [(0.0, 320, 1), (0.0, 319, 0), (0.1, 320, 0)],  # 4 blocks x 2 images x 5 tokens x 8 features
)
def test_only_small_runs_of_identical_blocks_are_scanned(
    stochastic_depth, max_scan_size, scan_count
):
    module = create_abstract_module(ViT, **VIT_OPTIONS, stochastic_depth=stochastic_depth)
    traced = jax.jit(create_loss(module, max_scan_size)).trace(get_weights(module), IMAGES)
    assert count_scans(traced) == scan_count
