import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit

from exemplax.models.layers.recurrent import Recurrent

from ..utilities import (
    assert_tuned_loss_matches_plain,
    compile_call,
    create_random_module,
    sample_normal,
)


@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru"])
def test_recurrent_layer_matches_equations(kind):
    layer, weights = create_random_module(Recurrent, kind, 3, 4)
    x = sample_normal(2, 5, 3)
    h = np.zeros((2, 4))
    c = np.zeros((2, 4))
    expected = []
    for step in range(5):
        input_gates = x[:, step] @ weights["inputs.kernel"] + weights["inputs.bias"]
        hidden_gates = h @ weights["kernel"]
        if kind == "rnn":
            h = np.tanh(input_gates + hidden_gates)
        elif kind == "lstm":
            i, f, g, o = np.split(input_gates + hidden_gates, 4, 1)
            c = expit(f) * c + expit(i) * np.tanh(g)
            h = expit(o) * np.tanh(c)
        else:
            r, z = np.split(expit(input_gates + hidden_gates)[:, :8], 2, 1)
            h = z * h + (1 - z) * np.tanh(input_gates[:, 8:] + r * hidden_gates[:, 8:])
        expected.append(h)
    outputs, _ = compile_call(layer)(x)
    np.testing.assert_allclose(outputs, np.stack(expected, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("rnn", jnp.float32), ("gru", jnp.float32), ("lstm", jnp.bfloat16)]
)
def test_tuned_scan_matches_plain_gradients(kind, dtype):
    def create_layers(rngs):
        return nnx.List(Recurrent(kind, 4, 4, rngs=rngs) for _ in range(2))

    def compute_loss(layers):
        carry_mask = jnp.asarray(sample_normal(3, 6) > -0.5)
        y, state = layers[0](
            jnp.asarray(sample_normal(3, 6, 4)), carry_mask=carry_mask, reverse=True
        )
        y, state = layers[1](y, state, carry_mask=carry_mask)
        return ((y - sample_normal(3, 6, 4, seed=1)) ** 2).sum() + state[-1].sum()

    layers, _ = create_random_module(create_layers, stddev=0.3)
    assert_tuned_loss_matches_plain(layers, compute_loss, [dtype])
