"""Attention in one kernel that never materializes its scores (Dao et al., 2022)."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .compute import Compute

Queries = Float[Array, "batch heads queries size"]
KeysOrValues = Float[Array, "batch heads keys size"]
Causal = Literal["causal"]  # each query attends to the keys up to its own position

MAX_HEAD_SIZE = 128  # cuDNN's limit before Hopper
MIN_QUERY_COUNT = 32  # a decoding step has fewer, and its scores are small


def can_fuse(query: Queries, keys: KeysOrValues, mask: Array | Causal | None) -> bool:
    """Return whether cuDNN supports `query`, `keys` and `mask`. Dropout must also be inactive."""
    *_, query_count, head_size = query.shape
    if query.dtype != jnp.bfloat16 or head_size % 8 or head_size > MAX_HEAD_SIZE:
        return False
    if query_count < MIN_QUERY_COUNT:
        return False
    if mask is None or isinstance(mask, str):
        return True
    # A float mask is a learned bias, which the kernel would round to 16 bits.
    return mask.dtype == bool and query_count % 2 == 0 and keys.shape[2] % 2 == 0


def attend_fused(
    query: Queries,
    keys: KeysOrValues,
    values: KeysOrValues,
    mask: Bool[Array, "#batch #queries keys"] | Causal | None,
    scale: float,
    compute: Compute,
) -> Float[Array, "batch queries heads size"]:
    """Return softmax(`scale` * Q K') V over the keys that `mask` allows, by `compute.attention`."""
    allowed = None
    if isinstance(mask, Array):
        # A padding query may have no key. Its output is unused, but its gradient must be finite.
        allowed = (mask | ~mask.any(-1, keepdims=True))[:, None]
        # cuDNN's batching rule needs a mask for each head.
        head_count = query.shape[1] if compute.vectorized else 1
        shape = (len(query), head_count, query.shape[2], keys.shape[2])
        allowed = jnp.broadcast_to(allowed, shape)
    return jax.nn.dot_product_attention(
        query.swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        mask=allowed,
        scale=scale,
        is_causal=isinstance(mask, str),
        implementation=compute.attention,
    )
