"""Encoder-decoder Transformers: the original of Vaswani et al. (2017), and T5."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from ..kernels.arrays import HostOrDeviceArray
from ..layers.activations import ActivationName
from ..layers.attention import EncoderMemory, HeadConfig, KeyValueCache, apply_mask
from ..layers.dropout import Dropout
from ..layers.norm import LayerNorm
from ..layers.packing import Packed
from ..layers.stack import apply_layers
from ..layers.transformer import TransformerBlock
from ..layers.vocabulary import Embed, Softmax
from .translator import (
    BeamFeatures,
    BeamTokens,
    DecoderState,
    Features,
    Positions,
    Translator,
    create_cross_mask,
    create_padding_mask,
)

Offsets = Int[HostOrDeviceArray, "rows queries keys"]  # the key's position minus the query's


class TransformerStack(nnx.Module):
    """An encoder or a decoder: y = norm(blocks(dropout(x))).

    Args:
        create_block: Creates one block.
        layer_count: The number of blocks.
        norm: The final normalization, or None for post-norm blocks, which end in their own.
        dropout: The dropout rate of the input.
    """

    distances: Embed  # T5 only: the relative position bias of each head, which all blocks share

    def __init__(
        self,
        create_block: Callable[[], TransformerBlock],
        layer_count: int,
        norm: LayerNorm | None,
        dropout: float,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.blocks = nnx.List(create_block() for _ in range(layer_count))
        self.dropout = Dropout(dropout, rngs=rngs)
        self.norm = norm

    def __call__(
        self,
        x: Array,
        mask: Array,
        memories: Sequence[EncoderMemory] | None = None,
        caches: Sequence[KeyValueCache] | None = None,
    ) -> Array:
        """A decoder takes `memories`, and `caches` if it is incremental: one of each per block."""
        x = self.dropout(x)
        if memories is None:
            x = apply_layers(self.blocks, x, mask)[-1]
        else:
            block_caches = [None] * len(self.blocks) if caches is None else caches
            for block, cache, memory in zip(self.blocks, block_caches, memories, strict=True):
                x = block(x, mask, cache=cache, memory=memory)
        return x if self.norm is None else self.norm(x)


class Transformer(Translator):
    """h = decoder(embed(y), encoder(embed(x))), from `TransformerBlock`s (Vaswani et al., 2017).

    embed(tokens) = sqrt(dim) E[tokens] + sinusoidal positions. The default sizes are those of the
    paper's base model.

    Args:
        vocabulary: The size of the vocabulary, which the source and the target share.
        dim: The size of a token's vector.
        layers: The number of blocks of the encoder, and of the decoder.
        heads: The number of attention heads.
        hidden: The hidden units of each feed-forward network, by default `4 * dim`.
        norm_first: Whether blocks are pre-norm, which trains more easily than the paper's.
        tie_weights: Whether the softmax uses the input embeddings.
        dropout: The dropout rate of the embeddings and of each sublayer's output.
    """

    def __init__(
        self,
        vocabulary: int,
        *,
        dim: int = 512,
        layers: int = 6,
        heads: int = 8,
        hidden: int | None = None,
        norm_first: bool = True,
        tie_weights: bool = True,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        def create_stack(is_decoder: bool) -> TransformerStack:
            create_block = partial(
                TransformerBlock,
                dim,
                heads,
                hidden or 4 * dim,
                use_cross_attention=is_decoder,
                activation="relu",
                norm_first=norm_first,
                dropout=dropout,
                use_attention_dropout=False,
                rngs=rngs,
            )
            norm = LayerNorm(dim) if norm_first else None
            return TransformerStack(create_block, layers, norm, dropout, rngs=rngs)

        self.embed = Embed(vocabulary, dim, dim**-0.5, rngs=rngs)
        self.encoder = create_stack(is_decoder=False)
        self.decoder = create_stack(is_decoder=True)
        table = self.embed if tie_weights else Embed(vocabulary, dim, dim**-0.5, rngs=rngs)
        self.softmax = Softmax(table)

    def features(
        self, source: Packed, target: Packed, recorded_weights: list[Array] | None = None
    ) -> Features:
        cross_mask = create_cross_mask(target, source)
        memories = [
            EncoderMemory(keys, values, cross_mask, recorded_weights)
            for keys, values in self._encode_source(source)
        ]
        offsets = _compute_offsets(target)
        causal_mask = target.create_attention_mask() & (offsets <= 0)
        mask = self._add_position_bias(causal_mask, offsets, is_decoder=True)
        x = self._embed_tokens(target.tokens, target.positions)
        return self._scale_output(self.decoder(x, mask, memories))

    def start_decoding(self, source: Packed, beam_count: int, cache_length: int) -> DecoderState:
        """A sentence's beams share one cache, and each has a mask of its ancestors' entries."""
        sentence_count = len(source.tokens)
        entry_count = cache_length * beam_count
        cached_arrays = [
            block.attention.create_cache(sentence_count, entry_count)
            for block in self.decoder.blocks
        ]
        ancestor_mask = jnp.zeros((sentence_count, beam_count, entry_count), bool)
        shared = (cached_arrays, self._encode_source(source), create_padding_mask(source))
        return DecoderState(ancestor_mask, shared)

    def decode_step(
        self, tokens: BeamTokens, positions: Positions, state: DecoderState
    ) -> tuple[BeamFeatures, DecoderState]:
        cached_arrays, encoder_arrays, source_mask = state.shared
        beam_count = tokens.shape[1]
        # Cache entry i is written at position i // beam_count, by beam i % beam_count.
        entry_positions, entry_beams = np.divmod(np.arange(state.per_beam.shape[2]), beam_count)
        offsets = entry_positions - positions[:, None, None]
        is_new_entry = (offsets == 0) & (entry_beams == np.arange(beam_count)[:, None])
        ancestor_mask = state.per_beam | is_new_entry
        caches = [
            KeyValueCache(keys, values, positions * beam_count) for keys, values in cached_arrays
        ]
        x = self.decoder(
            self._embed_tokens(tokens, positions[:, None]),
            self._add_position_bias(ancestor_mask, offsets, is_decoder=True),
            [EncoderMemory(keys, values, source_mask) for keys, values in encoder_arrays],
            caches,
        )
        shared = ([(cache.keys, cache.values) for cache in caches], encoder_arrays, source_mask)
        return self._scale_output(x), DecoderState(ancestor_mask, shared)

    def _encode_source(self, source: Packed) -> list[tuple[Array, Array]]:
        """Return the cross-attention keys and values of each decoder block."""
        offsets = _compute_offsets(source)
        mask = self._add_position_bias(source.create_attention_mask(), offsets, is_decoder=False)
        x = self.encoder(self._embed_tokens(source.tokens, source.positions), mask)
        return [block.cross.project_memory(x) for block in self.decoder.blocks]

    # T5 overrides the next three methods.

    def _embed_tokens(self, tokens: HostOrDeviceArray, positions: HostOrDeviceArray) -> Array:
        x = self.embed(tokens)
        dim = x.shape[2]
        return x * dim**0.5 + encode_positions(positions, dim)

    def _add_position_bias(self, mask: Array, offsets: Offsets, is_decoder: bool) -> Array:
        return mask

    def _scale_output(self, x: Array) -> Array:
        return x


class T5(Transformer):
    """A pre-norm `Transformer` with RMSNorm and relative positions (Raffel et al., 2020).

    A self-attention score is q . k + bias[bucket(key position - query position)], with no scaling.
    No dense layer has a bias. The default is T5-small.

    Args:
        vocabulary: The size of the vocabulary, which the source and the target share.
        dim: The size of a token's vector.
        layers: The number of encoder blocks.
        decoder_layers: The number of decoder blocks, by default `layers`.
        heads: The number of attention heads.
        head_size: The size of each head.
        hidden: The hidden units of each feed-forward network.
        activation: The activation of the feed-forward networks.
        gated: Whether the feed-forward networks are gated, as in T5 v1.1.
        buckets: The number of relative position buckets.
        farthest: The distance from which all positions share the last bucket.
        epsilon: The epsilon of each RMSNorm.
        tie_weights: Whether the softmax uses the input embeddings.
        scale_output: Whether to divide the decoder's output by sqrt(dim).
        dropout: The dropout rate of the embeddings, the attention weights and each sublayer.
    """

    def __init__(
        self,
        vocabulary: int = 32_128,
        *,
        dim: int = 512,
        layers: int = 6,
        decoder_layers: int | None = None,
        heads: int = 8,
        head_size: int = 64,
        hidden: int = 2048,
        activation: ActivationName = "relu",
        gated: bool = False,
        buckets: int = 32,
        farthest: int = 128,
        epsilon: float = 1e-6,
        tie_weights: bool = True,
        scale_output: bool = True,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        def create_stack(layer_count: int, is_decoder: bool) -> TransformerStack:
            create_block = partial(
                TransformerBlock,
                dim,
                HeadConfig(heads, head_size, is_scaled=False),
                hidden,
                use_cross_attention=is_decoder,
                activation=activation,
                gated=gated,
                use_bias=False,
                epsilon=epsilon,
                dropout=dropout,
                rngs=rngs,
            )
            norm = LayerNorm(dim, epsilon, center=False)
            return TransformerStack(create_block, layer_count, norm, dropout, rngs=rngs)

        self.bucket_count = buckets
        self.max_distance = farthest
        self.output_scale = dim**-0.5 if scale_output else 1.0
        self.embed = Embed(vocabulary, dim, 1.0, rngs=rngs)
        self.encoder = create_stack(layers, is_decoder=False)
        self.decoder = create_stack(decoder_layers or layers, is_decoder=True)
        for stack in (self.encoder, self.decoder):
            stack.distances = Embed(buckets, heads, rngs=rngs)
        table = self.embed if tie_weights else Embed(vocabulary, dim, dim**-0.5, rngs=rngs)
        self.softmax = Softmax(table, use_bias=False)

    def _embed_tokens(self, tokens: HostOrDeviceArray, positions: HostOrDeviceArray) -> Array:
        return self.embed(tokens)

    def _add_position_bias(self, mask: Array, offsets: Offsets, is_decoder: bool) -> Array:
        """The encoder has half of the buckets for each direction. The decoder has only one."""
        bucket_count = self.bucket_count if is_decoder else self.bucket_count // 2
        bucket_by_distance = jnp.array(
            [
                _compute_bucket(distance, bucket_count, self.max_distance)
                for distance in range(self.max_distance)
            ]
        )
        buckets = bucket_by_distance[abs(offsets).clip(max=self.max_distance - 1)]
        if not is_decoder:
            buckets += bucket_count * (offsets > 0)
        stack = self.decoder if is_decoder else self.encoder
        return apply_mask(stack.distances(buckets).transpose(0, 3, 1, 2), mask)

    def _scale_output(self, x: Array) -> Array:
        return x * self.output_scale


def encode_positions(
    positions: Int[HostOrDeviceArray, "*positions"], dim: int
) -> Float[Array, "*positions dim"]:
    """Return sin(`positions` / 10000^(2i / `dim`)) at feature 2i, and the cosine at 2i + 1."""
    pair_indices, is_odd = np.divmod(np.arange(dim), 2)
    frequencies = 10_000.0 ** (-2 * pair_indices / dim)
    return jnp.sin(positions[..., None] * frequencies + is_odd * (np.pi / 2))


def _compute_offsets(packed: Packed) -> Offsets:
    indices = np.arange(packed.tokens.shape[1])
    return (indices - indices[:, None])[None]


def _compute_bucket(distance: int, bucket_count: int, max_distance: int) -> int:
    """Half of the buckets hold one short distance each, and the others widen geometrically."""
    exact_count = bucket_count // 2
    if distance < exact_count:
        return distance
    return exact_count + int(
        (bucket_count - exact_count)
        * math.log2(distance / exact_count)
        / math.log2(max_distance / exact_count)
    )
