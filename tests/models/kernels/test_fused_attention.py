"""Fused attention against the plain formula: by cuDNN on a GPU, and by XLA on a CPU."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from exemplax.models import BERT, T5, Transformer, TransformerLM, ViT
from exemplax.models.kernels.compute import Compute, set_compute
from exemplax.models.layers.attention import HeadConfig, SelfAttention
from exemplax.train.engine.weights import ModuleGraph, get_weights

from ..utilities import (
    copy_with_compute,
    create_abstract_module,
    jit_unoptimized,
    pack_texts,
    sample_normal,
)

IMPLEMENTATION = "cudnn" if jax.default_backend() == "gpu" else "xla"
FUSED = Compute(jnp.bfloat16, accelerator=True, attention=IMPLEMENTATION)
SIZES = {"dim": 32, "layers": 1, "heads": 2, "hidden": 32}


@pytest.fixture
def fused_calls(monkeypatch):
    calls = []
    attend = jax.nn.dot_product_attention

    def record_call(*arguments, **options):
        calls.append(options)
        return attend(*arguments, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", record_call)
    return calls


def create_packed_rows(text_lengths, length):
    rng = np.random.default_rng(length)
    rows = [[rng.integers(50, size=size) for size in text_lengths] for _ in range(2)]
    return pack_texts(rows, length)


def create_case(family):
    """Return an abstract module, its inputs, a mask of valid outputs, and the attention count."""
    match family:
        case "vit":  # an odd number of tokens
            module = create_abstract_module(
                ViT, 3, image_size=12, patch=2, width=32, depth=1, heads=2
            )
            return module, (sample_normal(2, 12, 12, 3),), 1.0, 1
        case "bert":
            packed = create_packed_rows([9, 20], 32)
            module = create_abstract_module(BERT, 50, 3, **SIZES, per_token=True)
            return module, (packed,), packed.segment_ids[..., None] >= 0, 1
        case "gpt2":
            tokens = np.random.default_rng(0).integers(50, size=(2, 33), dtype=np.int32)
            return create_abstract_module(TransformerLM, 50, **SIZES), (tokens,), 1.0, 1
    # The source has no padding, so the target's padding has no key to attend to.
    source = create_packed_rows([18, 22], 40)
    target = create_packed_rows([9, 20], 32)
    module = create_abstract_module(Transformer, 50, **SIZES)
    return module, (source, target), target.segment_ids[..., None] >= 0, 3


def sample_weight(path, shape, seed):
    """Imitate initialization, with larger projections so that attention is not uniform."""
    if path.endswith(".scale"):
        return np.ones(shape, np.float32)
    return sample_normal(*shape, seed=seed) * (0.2 if "qkv.kernel" in path else 0.05)


@pytest.mark.parametrize(
    ("family", "vectorized_cases"),
    [("vit", [True]), ("bert", [False, True]), ("gpt2", [False]), ("translator", [False])],
)
def test_fused_outputs_and_gradients_match_plain_attention(fused_calls, family, vectorized_cases):
    module, inputs, output_mask, attention_count = create_case(family)
    weights = {
        path: sample_weight(path, array.shape, seed)
        for seed, (path, array) in enumerate(get_weights(module).items())
    }
    qkv_kernels = {path: array for path, array in weights.items() if "qkv.kernel" in path}

    def compute_results(compute):
        graph = ModuleGraph(copy_with_compute(module, compute))

        def compute_loss(qkv_kernels, weights, inputs):
            def run_forward(*inputs):
                return graph.bind(weights | qkv_kernels)(*inputs)

            if compute.vectorized:
                outputs = jax.vmap(run_forward)(*jax.tree.map(lambda x: x[:, None], inputs))[:, 0]
            else:
                outputs = run_forward(*inputs)
            outputs = outputs * output_mask
            return jnp.sin(outputs).sum(), outputs

        program = jit_unoptimized(jax.grad(compute_loss, has_aux=True))
        return jax.tree.leaves(jax.device_get(program(qkv_kernels, weights, inputs)))

    expected_arrays = compute_results(Compute())
    assert not fused_calls
    for vectorized in vectorized_cases:
        fused_calls.clear()
        actual_arrays = compute_results(replace(FUSED, vectorized=vectorized))
        assert [call["implementation"] for call in fused_calls] == [
            IMPLEMENTATION
        ] * attention_count
        for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
            assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("dtype", "head_size", "length", "dropout", "is_fused"),
    [
        (jnp.bfloat16, 16, 32, 0.0, True),
        (jnp.float32, 16, 32, 0.0, False),
        (jnp.bfloat16, 12, 32, 0.0, False),
        (jnp.bfloat16, 136, 32, 0.0, False),
        (jnp.bfloat16, 16, 33, 0.0, False),
        (jnp.bfloat16, 16, 32, 0.1, False),
    ],
)
def test_fused_call_is_used_only_within_cudnn_constraints(
    fused_calls, dtype, head_size, length, dropout, is_fused
):
    def run_layer():
        layer = SelfAttention(8, HeadConfig(2, head_size), dropout, rngs=nnx.Rngs(0))
        set_compute(layer, replace(FUSED, dtype=dtype))
        return layer(jnp.zeros((1, length, 8)), jnp.ones((1, length, length), bool))

    jax.eval_shape(run_layer)
    assert bool(fused_calls) == is_fused


def test_t5_position_bias_is_not_rounded_by_fused_self_attention(fused_calls):
    def run_model():
        module = T5(50, **SIZES, rngs=nnx.Rngs(0))
        set_compute(module, FUSED)
        return module(create_packed_rows([32], 32), create_packed_rows([32], 32))

    jax.eval_shape(run_model)
    assert len(fused_calls) == 1  # the cross-attention, which has no bias
