"""Attention: a sum of values, weighted by the similarity of their keys to a query."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from ..kernels.arrays import HostOrDeviceArray, divide_ceil
from ..kernels.compute import TunedLayer, materialize_array
from ..kernels.fused_attention import Causal, attend_fused, can_fuse
from ..kernels.products import matmul
from .dense import Dense
from .dropout import Dropout
from .initializers import LECUN_NORMAL, SMALL_NORMAL
from .packing import gather_per_row

Tokens = Float[Array, "batch tokens features"]
PerQuery = Float[Array, "batch queries features"]
QueryIndices = Int[HostOrDeviceArray, "batch queries"]
Queries = Float[Array, "batch heads queries size"]
Keys = Float[Array, "batch heads key_size keys"]  # transposed, as the product with queries needs
Values = Float[Array, "batch heads keys size"]
AttentionWeights = Float[Array, "batch heads queries keys"]
# Which keys each query may attend to; or a bias for each score, with MASKED_SCORE where it may not.
Mask = Bool[Array, "#batch #queries keys"] | Float[Array, "#batch #heads #queries keys"] | Causal
ScoreFunction = Literal["additive", "dot"]

MASKED_SCORE = -1e30


class KeyValueCache:
    """One layer's `keys` and `values` for decoding. Each row has `length` entries in use."""

    def __init__(self, keys: Keys, values: Values, length: Int[Array, "batch"]) -> None:
        self.keys = keys
        self.values = values
        self.length = length

    def append_entries(self, keys: Array, values: Array) -> tuple[Array, Array]:
        """Write `keys` and `values` at index `length` of each row, and return the whole cache."""
        write = jax.vmap(jax.lax.dynamic_update_slice_in_dim, (0, 0, 0, None))
        keys = write(self.keys, keys.astype(self.keys.dtype), self.length, 2)
        values = write(self.values, values.astype(self.values.dtype), self.length, 1)
        # Without barriers, XLA repeats the write for each consumer, and copies the cache to do so.
        self.keys = jax.lax.optimization_barrier(keys)
        self.values = jax.lax.optimization_barrier(values)
        return self.keys, self.values


class EncoderMemory(NamedTuple):
    """The encoder outputs that one decoder layer attends to."""

    keys: Array
    values: Array
    mask: Array
    recorded_weights: list[Array] | None = None  # if given, the attention weights are appended


class HeadConfig(NamedTuple):
    """The number and the size of a layer's attention heads."""

    head_count: int
    head_size: int
    is_scaled: bool = True  # whether scores are multiplied by 1 / sqrt(head_size)

    @classmethod
    def from_feature_count(cls, feature_count: int, head_count: int) -> "HeadConfig":
        """Return `head_count` heads whose sizes sum to `feature_count`."""
        if feature_count % head_count:
            raise ValueError(
                f"{feature_count} features do not divide evenly among heads={head_count}"
            )
        return cls(head_count, feature_count // head_count)


class _MultiHeadAttention(TunedLayer):
    """The computation that self-attention and cross-attention share, without the projections."""

    def __init__(self, heads: HeadConfig, dropout: float, rngs: nnx.Rngs) -> None:
        self.head_count = heads.head_count
        self.head_size = heads.head_size
        self.score_scale = heads.head_size**-0.5 if heads.is_scaled else 1.0
        self.dropout = Dropout(dropout, rngs=rngs)

    def _split_heads(self, x: Array) -> tuple[Array, ...]:
        """Return each projection that is concatenated in `x`, as [batch, heads, tokens, size]."""
        if self.compute.cpu_kernels:
            x = materialize_array(x)
        projections = x.reshape(*x.shape[:2], -1, self.head_count, self.head_size)
        return tuple(projection.swapaxes(1, 2) for projection in jnp.unstack(projections, axis=2))

    def _compute_weights(
        self, query: Queries, keys: Keys, mask: Array | Causal | None
    ) -> AttentionWeights:
        scores = jnp.matmul(query, keys, preferred_element_type=jnp.float32)
        return jax.nn.softmax(apply_mask(scores * self.score_scale, mask))

    def _attend(
        self,
        query: Queries,
        keys: Keys,
        values: Values,
        mask: Array | Causal | None,
        is_cached: bool = False,
    ) -> Array:
        """Return the outputs of the heads, concatenated as [batch, queries, features]."""
        dtype = values.dtype
        output_shape = (query.shape[0], query.shape[2], -1)
        is_fusible = self.compute.attention and not (is_cached or self.dropout.is_active)
        if is_fusible and can_fuse(query, values, mask):
            y = attend_fused(query, keys.mT, values, mask, self.score_scale, self.compute)
            return y.reshape(output_shape)
        if not self.compute.cpu_kernels:
            y = self.dropout(self._compute_weights(query, keys, mask).astype(dtype)) @ values
            return y.swapaxes(1, 2).reshape(output_shape)
        query, keys, values = map(materialize_array, (query, keys, values))
        scores = apply_mask(matmul(query, keys, self.compute) * self.score_scale, mask)
        max_scores = _reduce_rows(jnp.max, jax.lax.stop_gradient(scores))
        weights = materialize_array(jnp.exp(scores - max_scores).astype(dtype))
        # Normalizing after the product divides `head_size` values per query, not one per key.
        y = matmul(self.dropout(weights), values, self.compute) / _reduce_rows(jnp.sum, weights)
        return materialize_array(y.astype(dtype).swapaxes(1, 2).reshape(output_shape))


class SelfAttention(_MultiHeadAttention):
    """softmax(Q K' / sqrt(head_size)) V per head, then a projection (Vaswani et al., 2017).

    Q, K and V are projections of one sequence.

    Args:
        feature_count: The size of the last axis of the input and the output.
        heads: The number and the size of the heads.
        dropout: The dropout rate of the attention weights.
        use_bias: Whether the projections have biases.
    """

    def __init__(
        self,
        feature_count: int,
        heads: HeadConfig,
        dropout: float = 0.0,
        use_bias: bool = True,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(heads, dropout, rngs)
        width = heads.head_count * heads.head_size
        self.qkv = _create_projection(feature_count, 3 * width, use_bias, rngs)
        self.out = _create_projection(width, feature_count, use_bias, rngs)

    def __call__(
        self,
        x: Tokens,
        mask: Mask | None = None,
        query_indices: QueryIndices | None = None,
        cache: KeyValueCache | None = None,
    ) -> PerQuery:
        """Attend over `x` under `mask`.

        With `query_indices`, compute the outputs of only those tokens. With `cache`, append the
        keys and values of `x` to it, and attend over the whole cache.
        """
        query, keys, values = self._split_heads(self.qkv(x))
        keys = keys.mT
        if cache is not None:
            keys, values = cache.append_entries(keys, values)
        if query_indices is not None:
            query = gather_per_row(query.swapaxes(1, 2), query_indices).swapaxes(1, 2)
        return self.out(self._attend(query, keys, values, mask, is_cached=cache is not None))

    def compute_weights(self, x: Tokens, mask: Mask | None = None) -> AttentionWeights:
        """Return the attention weights of each head for `x` under `mask`, without dropout."""
        query, keys, _ = self._split_heads(self.qkv(x))
        return self._compute_weights(query, keys.mT, mask)

    def create_cache(self, batch_size: int, cache_length: int) -> tuple[Keys, Values]:
        """Return zeroed keys and values for `batch_size` rows of `cache_length` tokens."""
        dtype = self.compute.dtype
        return (
            jnp.zeros((batch_size, self.head_count, self.head_size, cache_length), dtype),
            jnp.zeros((batch_size, self.head_count, cache_length, self.head_size), dtype),
        )


class CrossAttention(_MultiHeadAttention):
    """The equation and the arguments of `SelfAttention`, with K and V from an encoder's output."""

    def __init__(
        self,
        feature_count: int,
        heads: HeadConfig,
        dropout: float = 0.0,
        use_bias: bool = True,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(heads, dropout, rngs)
        width = heads.head_count * heads.head_size
        self.query = _create_projection(feature_count, width, use_bias, rngs)
        self.key_value = _create_projection(feature_count, 2 * width, use_bias, rngs)
        self.out = _create_projection(width, feature_count, use_bias, rngs)

    def project_memory(self, encoder_output: Tokens) -> tuple[Keys, Values]:
        """Return the keys and values of `encoder_output`, which every decoding step reuses."""
        keys, values = self._split_heads(self.key_value(encoder_output))
        return keys.mT, values

    def __call__(self, x: PerQuery, memory: EncoderMemory) -> PerQuery:
        (query,) = self._split_heads(self.query(x))
        if memory.recorded_weights is not None:
            memory.recorded_weights.append(self._compute_weights(query, memory.keys, memory.mask))
        return self.out(self._attend(query, memory.keys, memory.values, memory.mask))


class RecurrentAttention(TunedLayer):
    """c = sum_j softmax(e)_j h_j, over an encoder's states h, for a recurrent decoder's state s.

    Args:
        score_function: "additive" is e_j = v . tanh(W s + U h_j) (Bahdanau et al., 2015), and "dot"
            is e_j = s . h_j (Luong et al., 2015).
        feature_count: The size of s and of each h. The size of v is a quarter of it.
    """

    def __init__(
        self, score_function: ScoreFunction, feature_count: int, *, rngs: nnx.Rngs
    ) -> None:
        self.is_additive = score_function == "additive"
        if self.is_additive:
            width = divide_ceil(feature_count, 4)
            self.query = Dense(feature_count, width, kernel_init=LECUN_NORMAL, rngs=rngs)
            self.key = Dense(feature_count, width, kernel_init=LECUN_NORMAL, rngs=rngs)
            self.gain = nnx.Param(jax.random.normal(rngs.params(), (width,)) * width**-0.5)

    def project_memory(self, encoder_output: Tokens) -> tuple[Array, Array]:
        """Return the keys and values of `encoder_output`, which every decoding step reuses."""
        values = encoder_output.astype(self.compute.dtype)
        keys = self.key(values) if self.is_additive else values
        return keys, values

    def __call__(self, x: PerQuery, memory: EncoderMemory) -> PerQuery:
        compute = self.compute
        if self.is_additive:
            query, keys = compute.apply_barrier((self.query(x).astype(jnp.float32), memory.keys))
            scores = (jnp.tanh(query[:, :, None] + keys[:, None]) * self.gain[...]).sum(3)
        else:
            scores = matmul(x.astype(compute.dtype), memory.keys.mT, compute)
        weights = jax.nn.softmax(apply_mask(compute.apply_barrier(scores)[:, None], memory.mask))
        if memory.recorded_weights is not None:
            memory.recorded_weights.append(weights)
        return matmul(weights[:, 0].astype(compute.dtype), memory.values, compute)


def apply_mask(scores: Array, mask: Array | Causal | None) -> Array:
    """Return `scores` in float32, plus the bias that `mask` defines. See `Mask` for its forms."""
    scores = scores.astype(jnp.float32)
    if mask is None:
        return scores
    if isinstance(mask, str):
        mask = jnp.tri(*scores.shape[-2:], dtype=bool)[None]
    if mask.dtype == bool:
        return scores + jnp.where(mask, 0, MASKED_SCORE)[:, None]
    return scores + mask


def _create_projection(
    in_features: int, out_features: int, use_bias: bool, rngs: nnx.Rngs
) -> Dense:
    return Dense(in_features, out_features, kernel_init=SMALL_NORMAL, use_bias=use_bias, rngs=rngs)


def _reduce_rows(
    reduce: Callable[..., Array], x: Float[Array, "*rows _"]
) -> Float[Array, "*rows 1"]:
    """Reduce in float32, through a separate view, so that the cast is never materialized."""
    view = jax.lax.optimization_barrier(x.reshape(-1, x.shape[-1]))
    return materialize_array(reduce(view.astype(jnp.float32), axis=1)).reshape(*x.shape[:-1], 1)
