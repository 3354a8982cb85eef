"""Beam search against a reference search on Markov chains, and against exhaustive search."""

from collections import Counter
from functools import cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from exemplax.models import T5, Seq2Seq, Transformer
from exemplax.models.text.sampling import Sampling
from exemplax.models.text.search import Search, _find_top_k
from exemplax.models.text.translator import DecoderState, Translator

from ..utilities import (
    compile_call,
    create_random_module,
    jit_unoptimized,
    pack_texts,
    sample_normal,
)

START = 0
END = 1
CHAIN_VOCABULARY_SIZE = 5
CACHE_LENGTH = 6
SOURCES = [[2, 3, 1], [3, 3, 2, 1]]
MODEL_OPTIONS = {
    Seq2Seq: {"attention": "dot", "tie_weights": False},
    Transformer: {"heads": 2},
    T5: {"heads": 3, "head_size": 4, "gated": True, "buckets": 8, "farthest": 6},
}


def trace_search(search, model, source, max_lengths):
    seeds = jnp.arange(len(max_lengths), dtype=jnp.uint32)
    state = search.create_initial_state(model, source, CACHE_LENGTH, max_lengths, seeds)
    state = jax.lax.while_loop(lambda s: s.is_active.any(), partial(search.advance, model), state)
    return state.finished.tokens, state.scores, state.positions


def trim_hypothesis(tokens):
    tokens = tokens.tolist()
    return tuple(tokens[: tokens.index(END) + 1])


class MarkovChain(Translator):
    def __init__(self, logits):
        self.logits = logits  # indexed by sentence, position, last token and next token

    def start_decoding(self, source, beam_count, cache_length):
        return DecoderState((), ())

    def decode_step(self, tokens, positions, state):
        return self.logits[jnp.arange(len(tokens))[:, None], positions[:, None], tokens], state

    def softmax(self, features):
        return features


@partial(jit_unoptimized, static_argnums=0)
def search_chain(search, logits, max_lengths):
    source = pack_texts([[]] * len(max_lengths), 1)
    return trace_search(search, MarkovChain(logits), source, max_lengths)


def run_reference_search(log_probabilities, beam_count, max_length, length_penalty):
    """Return the best score and its tokens, from a beam search that never stops early."""
    live = [(0.0, (START,))]
    finished = []
    for position in range(max_length):
        candidates = range(CHAIN_VOCABULARY_SIZE) if position < max_length - 1 else [END]
        extensions = [
            (log_p + log_probabilities[position, tokens[-1], token], (*tokens, token))
            for log_p, tokens in live
            for token in candidates
        ]
        beam = sorted(extensions, reverse=True)[: beam_count - len(finished)]
        live = [(log_p, tokens) for log_p, tokens in beam if tokens[-1] != END]
        penalty = ((6 + position) / 6) ** length_penalty
        finished += [(log_p / penalty, tokens[1:]) for log_p, tokens in beam if tokens[-1] == END]
    return max(finished)


@given(
    st.integers(0, 10**6),
    st.sampled_from([(1, 1.0), (2, 0.0), (3, 3.0), (7, 1.0)]),
    st.lists(st.integers(1, CACHE_LENGTH), min_size=3, max_size=3),
)
def test_best_hypothesis_matches_reference_search(seed, options, max_lengths):
    beam_count, length_penalty = options
    shape = (3, CACHE_LENGTH, CHAIN_VOCABULARY_SIZE, CHAIN_VOCABULARY_SIZE)
    logits = 2 * sample_normal(*shape, seed=seed)
    search = Search(START, END, beam_count, 1, length_penalty)
    tokens, scores, _ = jax.device_get(search_chain(search, logits, np.int32(max_lengths)))
    for row, max_length in enumerate(max_lengths):
        expected_score, expected_tokens = run_reference_search(
            log_softmax(logits[row], -1), beam_count, max_length, length_penalty
        )
        assert trim_hypothesis(tokens[row, 0]) == expected_tokens
        np.testing.assert_allclose(scores[row, 0], expected_score, atol=1e-4)


@cache
def create_model(family):
    return create_random_module(family, 4, dim=8, hidden=12, layers=1, **MODEL_OPTIONS[family])[0]


def run_search(family, search, max_lengths, sources=SOURCES):
    source = pack_texts([[text] for text in sources], 4, slot_count=1)
    return compile_call(create_model(family), partial(trace_search, search))(
        source, np.int32(max_lengths)
    )


@cache
def score_all_prefixes(family):
    """For each source, map each prefix of up to 5 tokens to its next token's log probabilities."""
    prefixes = list(product((0, 2, 3), repeat=CACHE_LENGTH - 1))
    source = pack_texts([[text] for text in SOURCES for _ in prefixes], 4)
    target = pack_texts([[(START, *prefix)] for _ in SOURCES for prefix in prefixes], CACHE_LENGTH)
    logits = compile_call(create_model(family))(source, target)
    return [
        {
            prefix[:length]: row[length]
            for prefix, row in zip(prefixes, rows, strict=True)
            for length in range(CACHE_LENGTH)
        }
        for rows in np.split(log_softmax(logits, -1), len(SOURCES))
    ]


def score_all_translations(family, source_index, max_length):
    """Return log p of each translation of at most `max_length` tokens, by teacher forcing."""
    by_prefix = score_all_prefixes(family)[source_index]
    translations = [(*prefix, END) for prefix in by_prefix if len(prefix) < max_length]
    return {
        tokens: sum(by_prefix[tokens[:index]][token] for index, token in enumerate(tokens))
        for tokens in translations
    }


@pytest.mark.parametrize(
    ("family", "length_penalty"), [(Seq2Seq, 0.0), (Seq2Seq, 3.0), (Transformer, 1.0), (T5, 6.0)]
)
def test_unbounded_beam_matches_exhaustive_search(family, length_penalty):
    max_lengths = (5, 4)
    beam_count = 121  # the number of translations of at most 5 tokens
    tokens, scores, step_counts = run_search(
        family, Search(START, END, beam_count, 10, length_penalty), max_lengths
    )
    one_best_tokens, _, one_best_step_counts = run_search(
        family, Search(START, END, beam_count, 1, length_penalty), max_lengths
    )
    for row, max_length in enumerate(max_lengths):
        expected_scores = {
            translation: log_p / ((5 + len(translation)) / 6) ** length_penalty
            for translation, log_p in score_all_translations(family, row, max_length).items()
        }
        expected = sorted(expected_scores, key=expected_scores.get, reverse=True)[:10]
        assert list(map(trim_hypothesis, tokens[row, :10])) == expected
        np.testing.assert_allclose(
            scores[row, :10], [expected_scores[translation] for translation in expected], atol=1e-4
        )
        assert trim_hypothesis(one_best_tokens[row, 0]) == expected[0]
    assert (one_best_step_counts <= step_counts).all()
    if length_penalty == 0:
        assert (one_best_step_counts < max_lengths).all()


def test_one_beam_is_greedy_decoding():
    tokens, _, _ = run_search(Transformer, Search(START, END), [CACHE_LENGTH] * len(SOURCES))
    for row, by_prefix in enumerate(score_all_prefixes(Transformer)):
        prefix = ()
        while len(prefix) < CACHE_LENGTH - 1 and by_prefix[prefix].argmax() != END:
            prefix += (by_prefix[prefix].argmax(),)
        assert trim_hypothesis(tokens[row, 0]) == (*prefix, END)


def test_sample_frequencies_match_model_probabilities():
    sample_count = 4000
    search = Search(START, END, sampling=Sampling())
    tokens, _, _ = run_search(Seq2Seq, search, [4] * sample_count, SOURCES[:1] * sample_count)
    counts = Counter(map(trim_hypothesis, tokens[:, 0]))
    for translation, log_p in score_all_translations(Seq2Seq, 0, 3).items():
        assert counts[translation] / sample_count == pytest.approx(np.exp(log_p), abs=0.025)


def test_blockwise_top_k_matches_sort():
    logits = sample_normal(3, 2, 1000)
    logits[0, 0, 996:] += 10  # all in the last block, which is partial
    values, indices = jit_unoptimized(partial(_find_top_k, k=5))(logits)
    np.testing.assert_array_equal(indices, np.argsort(-logits)[..., :5])
    np.testing.assert_array_equal(values, -np.sort(-logits)[..., :5])
