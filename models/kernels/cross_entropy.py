"""A projection onto the vocabulary and its softmax cross-entropy, fused in both passes."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .compute import materialize_array
from .products import matmul_float32


class _Residuals(NamedTuple):
    features: Array
    table: Array
    mean_embedding: Array | float  # 0 without label smoothing
    targets: Array
    exponentials: Array
    normalizers: Array


def select_targets(values: Array, targets: Array) -> Array:
    """Return `values[row, targets[row]]` for each row."""
    return jnp.take_along_axis(values, targets[:, None], 1)[:, 0]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def compute_fused_cross_entropy(
    smoothing: float, features: Array, table: Array, bias: Array, targets: Array
) -> Array:
    """Return the cross-entropy of the logits `features @ table.T + bias`, for each row.

    Only the exponentials are materialized at the size of the logits. Normalization, `targets` and
    label `smoothing` are applied to smaller arrays.
    """
    return _run_forward(smoothing, features, table, bias, targets)[0]


def _run_forward(
    smoothing: float, features: Array, table: Array, bias: Array, targets: Array
) -> tuple[Array, _Residuals]:
    table = materialize_array(table.astype(features.dtype))
    scores = matmul_float32(features, table, "right")
    upper_bound = materialize_array(scores.max(1) + bias.max())  # of each row's logits
    exponentials = jnp.exp(scores + bias - upper_bound[:, None]).astype(features.dtype)
    exponentials = materialize_array(exponentials)
    normalizers = exponentials.sum(1, dtype=jnp.float32)
    target_logits = select_targets(scores, targets) + bias[targets]
    mean_embedding = 0.0
    if smoothing:  # the mean logit is the logit of the mean embedding
        mean_embedding = table.mean(0, dtype=jnp.float32)
        mean_logits = (features * mean_embedding).sum(1) + bias.mean()
        target_logits += smoothing * (mean_logits - target_logits)
    losses = jnp.log(normalizers) + upper_bound - target_logits
    return losses, _Residuals(features, table, mean_embedding, targets, exponentials, normalizers)


def _run_backward(
    smoothing: float, residuals: _Residuals, output_grad: Array
) -> tuple[Array, Array, Array, None]:
    """The logits' gradient, exponentials / normalizers - smoothed target, is never materialized."""
    features, table, mean_embedding, targets, exponentials, normalizers = residuals
    softmax_weights = (output_grad / normalizers)[:, None]
    output_grad = output_grad[:, None]
    target_weights = (1 - smoothing) * output_grad
    uniform_weights = smoothing * output_grad
    features_grad = (
        softmax_weights * matmul_float32(exponentials, table)
        - target_weights * table[targets]
        - uniform_weights * mean_embedding
    )
    table_grad = matmul_float32(exponentials, softmax_weights * features, "left")
    table_grad = table_grad.at[targets].add(-target_weights * features)
    bias_grad = matmul_float32(softmax_weights.T.astype(exponentials.dtype), exponentials)[0]
    bias_grad = bias_grad.at[targets].add(-target_weights[:, 0])
    if smoothing:
        table_grad -= (uniform_weights * features).sum(0) / len(table)
        bias_grad -= uniform_weights.sum() / len(table)
    return features_grad.astype(features.dtype), table_grad, bias_grad, None


compute_fused_cross_entropy.defvjp(_run_forward, _run_backward)
