"""The attention layers, and the Transformer block around them."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from exemplax.models.kernels.compute import Compute
from exemplax.models.layers.attention import (
    EncoderMemory,
    HeadConfig,
    RecurrentAttention,
    SelfAttention,
)
from exemplax.models.layers.transformer import TransformerBlock

from ..utilities import (
    CPU_KERNELS,
    assert_tuned_layer_matches_plain,
    compile_call,
    copy_with_compute,
    create_random_module,
    sample_normal,
)


def test_head_count_must_divide_feature_count():
    with pytest.raises(ValueError, match=r"10 .*heads=4"):
        HeadConfig.from_feature_count(10, 4)


def test_tuned_transformer_block_matches_plain_gradients():
    block, _ = create_random_module(TransformerBlock, 16, 2, 24, layer_scale=0.5, stddev=0.3)
    assert_tuned_layer_matches_plain(block, sample_normal(2, 7, 16))


@pytest.mark.parametrize("compute", [Compute(), CPU_KERNELS])
def test_attention_dropout_differs_between_rows_and_calls(compute):
    def attend_in_both_modes(layer, x):
        evaluation_output = layer(x)
        layer.train()
        return evaluation_output, layer(x), layer(x)

    layer, _ = create_random_module(SelfAttention, 8, HeadConfig(2, 4), dropout=0.5)
    identical_rows = np.tile(sample_normal(1, 6, 8), (2, 1, 1))
    program = compile_call(copy_with_compute(layer, compute), attend_in_both_modes)
    evaluation_output, first_output, second_output = program(identical_rows)
    assert np.allclose(evaluation_output[0], evaluation_output[1])
    assert not np.allclose(first_output[0], first_output[1])
    assert not np.allclose(first_output, second_output)


@pytest.mark.parametrize("score_function", ["dot", "additive"])
def test_recurrent_attention_is_weighted_sum_of_encoder_states(score_function):
    def attend(layer, query, encoder_states):
        recorded_weights = []
        mask = jnp.arange(5)[None, None] < 4
        memory = EncoderMemory(*layer.project_memory(encoder_states), mask, recorded_weights)
        return layer(query, memory), recorded_weights

    layer, weights = create_random_module(RecurrentAttention, score_function, 8)
    query = sample_normal(1, 1, 8)
    encoder_states = sample_normal(1, 5, 8)
    context, (attention_weights,) = compile_call(layer, attend)(query, encoder_states)

    s = query[0, 0]
    h = encoder_states[0, :4]
    if score_function == "dot":
        scores = h @ s
    else:
        projected_query = s @ weights["query.kernel"] + weights["query.bias"]
        keys = h @ weights["key.kernel"] + weights["key.bias"]
        scores = np.tanh(projected_query + keys) @ weights["gain"]
    np.testing.assert_allclose(context[0, 0], softmax(scores) @ h, atol=1e-5)
    np.testing.assert_allclose(attention_weights.ravel(), [*softmax(scores), 0], atol=1e-6)
