"""The interface of encoder-decoders, for teacher forcing and for incremental decoding."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..layers.packing import Packed
from ..layers.vocabulary import Softmax

Features = Float[Array, "rows length features"]
BeamFeatures = Float[Array, "sentences beams features"]
BeamTokens = Int[Array, "sentences beams"]
Positions = Int[Array, "sentences"]


class DecoderState(NamedTuple):
    """The state of incremental decoding. The first axis of every array indexes sentences."""

    per_beam: PyTree  # the second axis indexes beams, and a hypothesis inherits its parent's entry
    shared: PyTree  # common to the hypotheses of a sentence, and never reordered


class Translator(nnx.Module):
    """p(y | x) = product over t of softmax(E h_t + b)[y_t], where h_t depends on x and y_<t.

    A target begins with the start token. It translates the source that has the same row and slot.
    """

    softmax: Softmax
    reads_characters = False

    def features(
        self, source: Packed, target: Packed, recorded_weights: list[Array] | None = None
    ) -> Features:
        """Return h at each position of `target`, given `source`, by teacher forcing.

        If `recorded_weights` is a list, each layer's weights over the source are appended to it.
        """
        raise NotImplementedError

    def start_decoding(self, source: Packed, beam_count: int, cache_length: int) -> DecoderState:
        """Encode `source`, which has one text per row, for `beam_count` hypotheses per sentence.

        `cache_length` is the maximum number of decoding steps.
        """
        raise NotImplementedError

    def decode_step(
        self, tokens: BeamTokens, positions: Positions, state: DecoderState
    ) -> tuple[BeamFeatures, DecoderState]:
        """Return h for the newest `tokens`, at these `positions`, and the next `state`."""
        raise NotImplementedError

    def __call__(self, source: Packed, target: Packed) -> Float[Array, "rows length vocabulary"]:
        """Return the logits of the next token at each position of `target`, given `source`."""
        return self.softmax(self.features(source, target))


def create_cross_mask(target: Packed, source: Packed) -> Bool[Array, "rows targets sources"]:
    """Return whether each token of `target` has the same slot as each token of `source`."""
    return jnp.asarray(target.segment_ids)[..., None] == source.segment_ids[:, None]


def create_padding_mask(source: Packed) -> Bool[Array, "rows 1 sources"]:
    """Return an attention mask that is false at the padding of `source`."""
    return jnp.asarray(source.segment_ids)[:, None] >= 0
