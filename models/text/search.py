"""Beam search. Greedy decoding and sampling are its cases with one beam.

Each sentence has its own position, so the row of a finished sentence can be reused immediately.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from ..kernels.arrays import HostOrDeviceArray
from ..kernels.compute import materialize_array
from ..layers.packing import Packed, gather_per_row
from .sampling import Sampling
from .translator import DecoderState, Translator

TOP_K_BLOCK_SIZE = 64


class Hypotheses(NamedTuple):
    """The beam of each sentence."""

    tokens: Int[Array, "sentences beams cache_length"]
    log_probabilities: Float[Array, "sentences beams"]  # -inf where there is no hypothesis


class SearchState(NamedTuple):
    """The state of a search over a batch of sentences."""

    live: Hypotheses
    finished: Hypotheses  # sorted by score, best first; each includes its end token
    scores: Float[Array, "sentences beams"]  # of `finished`: log p divided by the length penalty
    positions: Int[Array, "sentences"]  # the number of tokens generated so far
    max_lengths: Int[Array, "sentences"]  # the end token counts, and is forced at this length
    seeds: UInt32[Array, "sentences"]
    is_done: Bool[Array, "sentences"]  # whether no live hypothesis can improve the result
    decoder_state: DecoderState

    @property
    def is_active(self) -> Bool[HostOrDeviceArray, "*sentences"]:
        """Whether each sentence is unfinished, and has not filled its cache."""
        return ~self.is_done & (self.positions < self.live.tokens.shape[-1])


@dataclass(frozen=True)
class Search:
    """Maximizes log p(y | x) / ((5 + |y|) / 6) ^ length_penalty (Wu et al., 2016).

    The fields are the IDs of the start and end tokens, the beam size, the number of best hypotheses
    that must be final before a sentence is done, the exponent above, and the sampling options.
    With `sampling`, each token is sampled instead, and the beam size must be 1.
    """

    start_token: int
    end_token: int
    beam_count: int = 1
    n_best: int = 1
    length_penalty: float = 1.0
    sampling: Sampling | None = None

    def create_initial_state(
        self, model: Translator, source: Packed, cache_length: int, max_lengths: Array, seeds: Array
    ) -> SearchState:
        """Encode `source` with `model`, and return the state before the first token.

        Args:
            model: The encoder-decoder.
            source: One sentence per row.
            cache_length: The number of steps that the state has memory for.
            max_lengths: The maximum output length of each sentence, or 0 for an unused row.
            seeds: The sampling seed of each sentence.
        """
        shape = (len(max_lengths), self.beam_count)
        empty = Hypotheses(
            jnp.full((*shape, cache_length), self.start_token),
            jnp.full(shape, -jnp.inf, jnp.float32),
        )
        return SearchState(
            Hypotheses(empty.tokens, empty.log_probabilities.at[:, 0].set(0)),
            empty,
            empty.log_probabilities,
            jnp.zeros_like(max_lengths),
            max_lengths,
            seeds,
            max_lengths == 0,
            model.start_decoding(source, self.beam_count, cache_length),
        )

    def advance(self, model: Translator, state: SearchState) -> SearchState:
        """Extend the hypotheses of each active sentence of `state` by one token from `model`."""
        cache_length = state.live.tokens.shape[2]
        positions = state.positions.clip(max=cache_length - 1)
        is_active = state.is_active
        is_current = jnp.arange(cache_length) == positions[:, None, None]
        last_tokens = (state.live.tokens * jnp.roll(is_current, -1, 2)).sum(2)
        last_tokens = jnp.where(positions[:, None] == 0, self.start_token, last_tokens)
        features, decoder_state = model.decode_step(last_tokens, positions, state.decoder_state)

        # Select the most probable extensions of each sentence's live hypotheses.
        candidates, step_log_probabilities = self._propose_tokens(model.softmax(features), state)
        sentence_count, _, candidates_per_beam = candidates.shape
        log_probabilities = state.live.log_probabilities[..., None] + step_log_probabilities
        log_probabilities, selected = jax.lax.top_k(
            log_probabilities.reshape(sentence_count, -1), self.beam_count
        )
        # Each finished hypothesis reduces the beam size by one (Bahdanau et al., 2015).
        open_beam_counts = jnp.isneginf(state.scores).sum(1, keepdims=True)
        is_open = jnp.arange(self.beam_count) < open_beam_counts
        log_probabilities = jnp.where(is_open, log_probabilities, -jnp.inf)
        parents = selected // candidates_per_beam
        next_tokens = gather_per_row(candidates.reshape(sentence_count, -1), selected)
        tokens = jnp.where(
            is_current, next_tokens[..., None], gather_per_row(state.live.tokens, parents)
        )
        per_beam = jax.tree.map(
            lambda array: gather_per_row(array, parents), decoder_state.per_beam
        )

        # Merge those that end here into the finished hypotheses.
        has_ended = next_tokens == self.end_token
        scores = log_probabilities / self._compute_penalty(positions[:, None] + 1)
        scores = jnp.where(has_ended & is_active[:, None], scores, -jnp.inf)
        scores, ranking = jax.lax.top_k(jnp.concatenate([state.scores, scores], 1), self.beam_count)
        finished = jax.tree.map(
            lambda old, new: gather_per_row(jnp.concatenate([old, new], 1), ranking),
            state.finished,
            Hypotheses(tokens, log_probabilities),
        )
        live = Hypotheses(tokens, jnp.where(has_ended, -jnp.inf, log_probabilities))
        # log p never increases, so a score is bounded by the current log p at the maximum length.
        score_bounds = live.log_probabilities.max(1) / self._compute_penalty(state.max_lengths)
        return SearchState(
            live,
            finished,
            scores,
            state.positions + is_active,
            state.max_lengths,
            state.seeds,
            state.is_done | (is_active & (score_bounds <= scores[:, self.n_best - 1])),
            DecoderState(per_beam, decoder_state.shared),
        )

    def _compute_penalty(self, lengths: Array) -> Array:
        return ((5 + lengths) / 6) ** self.length_penalty

    def _propose_tokens(self, logits: Array, state: SearchState) -> tuple[Array, Array]:
        """Return each beam's candidate next tokens, and their log probabilities."""
        if self.sampling is None:
            top_logits, tokens = _find_top_k(logits, self.beam_count)
        else:
            keys = jax.vmap(jax.random.key)(state.seeds)
            keys = jax.vmap(jax.random.fold_in)(keys, state.positions)
            tokens = jax.vmap(self.sampling.sample_token)(keys, logits[:, 0])[:, None, None]
            top_logits = logits.max(2, keepdims=True)
        max_logits = top_logits[..., :1]
        log_normalizers = max_logits + jnp.log(jnp.exp(logits - max_logits).sum(2, keepdims=True))
        # At the maximum length, the end token is the only candidate.
        must_end = (state.positions + 1 >= state.max_lengths)[:, None, None]
        tokens = jnp.where(must_end, self.end_token, tokens)
        log_probabilities = jnp.take_along_axis(logits, tokens, 2) - log_normalizers
        is_duplicate = must_end & (jnp.arange(tokens.shape[2]) > 0)
        return tokens, jnp.where(is_duplicate, -jnp.inf, log_probabilities)


def _find_top_k(logits: Array, k: int) -> tuple[Array, Array]:
    """Compute `lax.top_k` on only the `k` blocks with the largest maxima, which hold the result.

    On a CPU, `lax.top_k` is not vectorized, and the maximum of a block is.
    """
    *batch_shape, size = logits.shape
    if size <= k * TOP_K_BLOCK_SIZE:
        values, indices = jax.lax.top_k(logits, min(k, size))
        return values, indices
    pad_widths = [(0, 0)] * len(batch_shape) + [(0, -size % TOP_K_BLOCK_SIZE)]
    padded = jnp.pad(logits, pad_widths, constant_values=-jnp.inf)
    blocks = padded.reshape(*batch_shape, -1, TOP_K_BLOCK_SIZE)
    _, top_blocks = jax.lax.top_k(materialize_array(blocks.max(-1)), k)
    candidates = jnp.take_along_axis(blocks, top_blocks[..., None], -2).reshape(*batch_shape, -1)
    values, indices = jax.lax.top_k(materialize_array(candidates), k)
    block_indices = jnp.take_along_axis(top_blocks, indices // TOP_K_BLOCK_SIZE, -1)
    return values, block_indices * TOP_K_BLOCK_SIZE + indices % TOP_K_BLOCK_SIZE
