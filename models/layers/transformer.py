"""The Transformer block and its position-wise feed-forward network."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from .activations import Activation, ActivationName
from .attention import (
    CrossAttention,
    EncoderMemory,
    HeadConfig,
    KeyValueCache,
    Mask,
    PerQuery,
    QueryIndices,
    SelfAttention,
    Tokens,
)
from .dense import Dense
from .dropout import Dropout
from .initializers import SMALL_NORMAL
from .norm import LayerNorm
from .packing import gather_per_row
from .residual import Residual
from .stack import ScannableBlock


class FeedForward(nnx.Module):
    """y = down(activation(up(x))), where each is a dense layer (Vaswani et al., 2017).

    Args:
        feature_count: The size of the last axis of the input and the output.
        hidden_features: The number of hidden units.
        activation: The activation of the hidden units.
        gated: Whether y = down(activation(up(x)) * gate(x)) instead (Shazeer, 2020).
        use_bias: Whether the dense layers have biases.
    """

    def __init__(
        self,
        feature_count: int,
        hidden_features: int,
        activation: ActivationName,
        *,
        gated: bool = False,
        use_bias: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        def create_dense(in_features: int, out_features: int) -> Dense:
            return Dense(
                in_features, out_features, kernel_init=SMALL_NORMAL, use_bias=use_bias, rngs=rngs
            )

        self.up = create_dense(feature_count, hidden_features)
        self.gate = create_dense(feature_count, hidden_features) if gated else None
        self.act = Activation(activation, hidden_features)
        self.down = create_dense(hidden_features, feature_count)

    def __call__(self, x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        hidden = self.act(self.up(x))
        if self.gate is not None:
            hidden = hidden * self.gate(x)
        return self.down(hidden)


class TransformerBlock(ScannableBlock):
    """Self-attention, optional cross-attention, and a feed-forward network (Vaswani et al., 2017).

    Each sublayer f computes x + f(norm(x)) with `norm_first`, as in GPT-2 and ViT, and otherwise
    norm(x + f(x)), as in BERT.

    Args:
        feature_count: The size of the last axis of the input and the output.
        heads: A number of heads that divides `feature_count`, or their full configuration.
        hidden_features: The number of hidden units of the feed-forward network.
        use_cross_attention: Whether this is a decoder block, which attends to an encoder.
        activation: The activation of the feed-forward network.
        gated: Whether the feed-forward network is gated.
        use_bias: Whether dense layers have biases. Without them, as in T5, each norm is RMSNorm.
        epsilon: The constant that each norm adds to the variance.
        norm_first: Whether to normalize a sublayer's input instead of the residual sum.
        layer_scale: The initial LayerScale gain of self-attention and the feed-forward network.
        drop_rate: The stochastic depth rate of those two sublayers.
        dropout: The dropout rate of each sublayer's output.
        use_attention_dropout: Whether `dropout` also applies to the attention weights.
    """

    def __init__(
        self,
        feature_count: int,
        heads: int | HeadConfig,
        hidden_features: int,
        *,
        use_cross_attention: bool = False,
        activation: ActivationName = "gelu",
        gated: bool = False,
        use_bias: bool = True,
        epsilon: float = 1e-6,
        norm_first: bool = True,
        layer_scale: float | None = None,
        drop_rate: float = 0.0,
        dropout: float = 0.0,
        use_attention_dropout: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        if isinstance(heads, int):
            heads = HeadConfig.from_feature_count(feature_count, heads)
        attention_dropout = dropout if use_attention_dropout else 0.0
        self.norm_first = norm_first
        self.norm1 = LayerNorm(feature_count, epsilon, center=use_bias)
        self.norm2 = LayerNorm(feature_count, epsilon, center=use_bias)
        self.attention = SelfAttention(feature_count, heads, attention_dropout, use_bias, rngs=rngs)
        self.mlp = FeedForward(
            feature_count, hidden_features, activation, gated=gated, use_bias=use_bias, rngs=rngs
        )
        self.add1 = Residual(feature_count, drop_rate, layer_scale, rngs=rngs)
        self.add2 = Residual(feature_count, drop_rate, layer_scale, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)
        if use_cross_attention:
            self.cross_norm = LayerNorm(feature_count, epsilon, center=use_bias)
            self.cross = CrossAttention(
                feature_count, heads, attention_dropout, use_bias, rngs=rngs
            )

    def __call__(
        self,
        x: Tokens,
        mask: Mask | None = None,
        query_indices: QueryIndices | None = None,
        cache: KeyValueCache | None = None,
        memory: EncoderMemory | None = None,
    ) -> PerQuery:
        """`mask`, `query_indices` and `cache` go to self-attention; `memory` to cross-attention."""

        def attend(tokens: Array) -> Array:
            return self.attention(tokens, mask, query_indices, cache)

        shortcut = x if query_indices is None else gather_per_row(x, query_indices)
        x = self._apply_sublayer(attend, self.norm1, self.add1, x, shortcut)
        if memory is not None:
            x = self._apply_sublayer(
                lambda tokens: self.cross(tokens, memory), self.cross_norm, jnp.add, x, x
            )
        return self._apply_sublayer(self.mlp, self.norm2, self.add2, x, x)

    def _apply_sublayer(
        self,
        sublayer: Callable[[Array], Array],
        norm: Callable[[Array], Array],
        add: Callable[[Array, Array], Array],
        x: Array,
        shortcut: Array,
    ) -> Array:
        if self.norm_first:
            return add(shortcut, self.dropout(sublayer(norm(x))))
        return norm(add(shortcut, self.dropout(sublayer(x))))
