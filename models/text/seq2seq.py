"""Recurrent encoder-decoders, with and without attention."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from ..kernels.arrays import HostOrDeviceArray
from ..kernels.recurrent_scan import CellState
from ..layers.attention import EncoderMemory, RecurrentAttention, ScoreFunction
from ..layers.dense import Dense
from ..layers.dropout import Dropout
from ..layers.initializers import LECUN_NORMAL
from ..layers.packing import Packed, gather_per_row
from ..layers.recurrent import CELLS, CellKind, Recurrent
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

KeysAndValues = tuple[Array, Array] | None  # None without attention


class Seq2Seq(Translator):
    """A recurrent decoder that starts from a recurrent encoder's output (Sutskever et al., 2014).

    The encoder reads the source in reverse, and a decoder state s gives h = tanh(W s). With
    `attention` the encoder is bidirectional (Bahdanau et al., 2015), and h = tanh(W [s; c]), where
    c is a weighted sum of the encoder's states (Luong et al., 2015).

    Args:
        vocabulary: The size of the vocabulary, which the source and the target share.
        cell: The recurrent cell.
        attention: The attention score function, or None for no attention.
        dim: The size of a token's embedding, and of h.
        hidden: The number of units of each layer. A bidirectional layer has half in each direction.
        layers: The number of layers of the encoder, and of the decoder.
        tie_weights: Whether the softmax uses the input embeddings.
        dropout: The dropout rate of the embeddings, of each layer's output and of h.
    """

    def __init__(
        self,
        vocabulary: int,
        *,
        cell: CellKind = "lstm",
        attention: ScoreFunction | None = None,
        dim: int = 256,
        hidden: int = 512,
        layers: int = 1,
        tie_weights: bool = True,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        if attention and hidden % 2:
            raise ValueError(f"hidden must be even for a bidirectional encoder; got {hidden}")

        def create_layers(unit_count: int) -> Sequence[Recurrent]:
            in_widths = [dim] + [hidden] * (layers - 1)
            return nnx.List(Recurrent(cell, width, unit_count, rngs=rngs) for width in in_widths)

        self.embed = Embed(vocabulary, dim, dim**-0.5, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)
        encoder_units = hidden // 2 if attention else hidden
        self.backwards = create_layers(encoder_units)
        self.forwards = create_layers(encoder_units) if attention else None
        state_size = layers * CELLS[cell].state_count * hidden
        self.bridge = Dense(encoder_units, state_size, kernel_init=LECUN_NORMAL, rngs=rngs)
        self.decoder = create_layers(hidden)
        self.attention = RecurrentAttention(attention, hidden, rngs=rngs) if attention else None
        combined_size = 2 * hidden if attention else hidden
        self.combine = Dense(combined_size, dim, kernel_init=LECUN_NORMAL, rngs=rngs)
        table = self.embed if tie_weights else Embed(vocabulary, dim, dim**-0.5, rngs=rngs)
        self.softmax = Softmax(table)

    def features(
        self, source: Packed, target: Packed, recorded_weights: list[Array] | None = None
    ) -> Features:
        keys_and_values, initial_states = self._encode_source(source)
        x = self._embed_tokens(target.tokens)
        carry_mask = target.has_neighbor(-1)
        token_states = jax.tree.map(
            lambda array: gather_per_row(array, target.segment_ids), initial_states
        )
        for layer, start_states in zip(self.decoder, token_states, strict=True):
            x, _ = layer(x, carry_mask=carry_mask, start_states=start_states)
            x = self.dropout(x)
        mask = create_cross_mask(target, source)
        return self._project_output(x, keys_and_values, mask, recorded_weights)

    def start_decoding(self, source: Packed, beam_count: int, cache_length: int) -> DecoderState:
        keys_and_values, initial_states = self._encode_source(source)
        per_beam = jax.tree.map(lambda array: array.repeat(beam_count, 1), initial_states)
        return DecoderState(per_beam, (keys_and_values, create_padding_mask(source)))

    def decode_step(
        self, tokens: BeamTokens, positions: Positions, state: DecoderState
    ) -> tuple[BeamFeatures, DecoderState]:
        x = self._embed_tokens(tokens.reshape(-1, 1))
        next_states = []
        for layer, layer_state in zip(self.decoder, state.per_beam, strict=True):
            x, final_state = layer(x, tuple(array.reshape(len(x), -1) for array in layer_state))
            next_states.append(tuple(array.reshape(*tokens.shape, -1) for array in final_state))
        keys_and_values, mask = state.shared
        features = self._project_output(x.reshape(*tokens.shape, -1), keys_and_values, mask)
        return features, DecoderState(next_states, state.shared)

    def _embed_tokens(self, tokens: HostOrDeviceArray) -> Array:
        x = self.embed(tokens)
        return self.dropout(x * x.shape[-1] ** 0.5)

    def _encode_source(self, source: Packed) -> tuple[KeysAndValues, list[CellState]]:
        """Return the attention's keys and values, and each decoder layer's state for each text."""
        x = self._embed_tokens(source.tokens)
        for index, backward in enumerate(self.backwards):
            outputs = [backward(x, carry_mask=source.has_neighbor(1), reverse=True)[0]]
            if self.forwards is not None:
                outputs.append(self.forwards[index](x, carry_mask=source.has_neighbor(-1))[0])
            x = self.dropout(jnp.concatenate(outputs, 2))
        # The backward direction ends at each text's first token.
        summaries = gather_per_row(x, source.first_indices)
        summaries = summaries[..., : self.backwards[0].hidden_features]
        states = jnp.tanh(self.bridge(summaries).astype(jnp.float32))
        state_count = CELLS[self.decoder[0].kind].state_count
        initial_states = [
            tuple(jnp.split(layer_state, state_count, 2))
            for layer_state in jnp.split(states, len(self.decoder), 2)
        ]
        keys_and_values = None if self.attention is None else self.attention.project_memory(x)
        return keys_and_values, initial_states

    def _project_output(
        self,
        states: Array,
        keys_and_values: KeysAndValues,
        mask: Array,
        recorded_weights: list[Array] | None = None,
    ) -> Array:
        if self.attention is not None:
            assert keys_and_values is not None
            context = self.attention(
                states, EncoderMemory(*keys_and_values, mask, recorded_weights)
            )
            states = jnp.concatenate([states, context], 2)
        return self.dropout(jnp.tanh(self.combine(states).astype(jnp.float32)))
