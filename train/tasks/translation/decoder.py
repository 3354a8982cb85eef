"""Continuous batching for beam search: a finished sentence frees its row for the next one."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from ....models.layers.packing import Packed
from ....models.text.search import Search, SearchState
from ...data.ragged import Ids, RaggedArray
from ...engine import signals
from ...engine.devices import Runtime, to_host
from ...engine.inference import PreparedModule, create_non_finite_error
from ...engine.weights import Weights

MIN_CACHE_LENGTH = 32  # tokens
CACHE_LENGTH_RATIO = 1.25  # a sentence's first `cache_length` is at least this times its length
# A bucket whose sentences times `cache_length` are fewer than this joins the next, if that exists.
MIN_BUCKET_TOKENS = 2**14
# Below this count, overflowed sentences are retried at the maximum `cache_length`, to limit
# recompilation.
MIN_OVERFLOWS_TO_DOUBLE = 48
ADMISSION_DIVISOR = 8  # new sentences are admitted in groups of `row_count` divided by this

type DecoderCache = dict[DecoderKey, BatchDecoder]


class Hypothesis(NamedTuple):
    tokens: Ids  # without the end token
    log_probability: float  # with the end token
    score: float  # `log_probability` divided by the length penalty


class PendingBatch(NamedTuple):
    """The sentences that one call admits. Unused entries have the limit 0 and no valid row."""

    tokens: Int[np.ndarray, "*sentences length"]  # -1 for padding
    length_limits: Int[np.ndarray, "*sentences"]
    seeds: UInt32[np.ndarray, "*sentences"]
    row_indices: Int[np.ndarray, "*sentences"]


class DecoderKey(NamedTuple):
    """What a `BatchDecoder` is compiled for."""

    search: Search
    cache_length: int
    row_count: int  # on each device


def get_max_target_length[Length: (int, np.ndarray)](source_length: Length) -> Length:
    """Return the most tokens that are decoded for a source of `source_length` tokens."""
    return 3 * source_length + 10


def iter_hypotheses(
    model: PreparedModule,
    runtime: Runtime,
    decoders: DecoderCache,
    search: Search,
    sources: RaggedArray,
    seeds: Sequence[int],
) -> Iterator[tuple[int, list[Hypothesis]]]:
    """Yield the index and the best hypotheses of each of `sources`, in the order that they finish.

    Sentences are bucketed by `cache_length`, a power of 2, so that few shapes are compiled. One
    that overflows its cache restarts in a longer one. The length affects only rounding.

    Args:
        model: The translator.
        runtime: This host's devices.
        decoders: The compiled decoders of `model`, to which new ones are added.
        search: The search parameters.
        sources: The token IDs of each source.
        seeds: The seed of each source, for sampling.
    """
    sizes = sources.sizes
    buckets: dict[int, list[int]] = defaultdict(list)  # source indices by `cache_length`
    for index, cache_length in enumerate(_round_cache_length(CACHE_LENGTH_RATIO * sizes).tolist()):
        buckets[cache_length].append(index)
    while buckets:
        cache_length = min(buckets)
        indices = sorted(buckets.pop(cache_length), key=lambda index: -sizes[index])
        has_next_bucket = 2 * cache_length in buckets
        if has_next_bucket and len(indices) * cache_length < MIN_BUCKET_TOKENS:
            buckets[2 * cache_length] += indices
            continue
        row_count = _select_row_count(runtime, len(indices), search.beam_count, cache_length)
        key = DecoderKey(search, cache_length, row_count)
        if key not in decoders:
            decoders[key] = BatchDecoder(model, runtime, key)
        overflowed = []
        for index, hypotheses in decoders[key].decode(model.weights, sources, seeds, indices):
            if hypotheses:
                yield index, hypotheses
            else:
                overflowed.append(index)
        if not overflowed:
            continue
        if has_next_bucket or len(overflowed) >= MIN_OVERFLOWS_TO_DOUBLE:
            buckets[2 * cache_length] += overflowed
        else:
            max_length = get_max_target_length(sizes[overflowed]).max()
            buckets[int(_round_cache_length(max_length))] += overflowed


class BatchDecoder:
    """One compiled program, which admits a group of sentences and searches until rows are free."""

    def __init__(self, model: PreparedModule, runtime: Runtime, key: DecoderKey) -> None:
        self.graph = model.graph
        self.runtime = runtime
        self.search, self.cache_length, self.row_count = key
        self.device_count = len(runtime.devices)
        self.group_size = max(1, self.row_count // ADMISSION_DIVISOR)
        # With `jit`, `eval_shape` and `_admit_and_search` share one trace.
        self._start_search = jax.jit(self._create_search_state, inline=True)
        device_batch = jax.tree.map(lambda array: array[0], self._create_empty_batch())
        self._state_shapes = jax.eval_shape(
            runtime.with_matmul_precision(self._start_search), model.weights, device_batch
        )
        self._run_search = runtime.pmap(
            self._admit_and_search, in_axes=(None, 0, 0, None), donate_argnums=1
        )

    def decode(
        self, weights: Weights, sources: RaggedArray, seeds: Sequence[int], indices: Sequence[int]
    ) -> Iterator[tuple[int, list[Hypothesis]]]:
        """Yield each of `indices` into `sources` and `seeds`, with its hypotheses under `weights`.

        A sentence that overflows the cache has no hypotheses.
        """
        state = self._create_idle_state()
        row_sources = np.full((self.device_count, self.row_count), -1)  # -1 for a free row
        queue = deque(indices)
        while queue:
            signals.raise_if_signaled()
            batch = self._create_empty_batch()
            for entry, device in np.ndindex(self.group_size, self.device_count):
                if not queue:
                    break
                index = queue.popleft()
                row = row_sources[device].argmin()
                row_sources[device, row] = index
                tokens = sources.items[sources.starts[index] : sources.starts[index + 1]]
                batch.tokens[device, entry, : len(tokens)] = tokens
                batch.length_limits[device, entry] = get_max_target_length(len(tokens))
                batch.seeds[device, entry] = seeds[index]
                batch.row_indices[device, entry] = row
            min_free_rows = np.int32(self.group_size if queue else self.row_count)
            state = self._run_search(weights, state, batch, min_free_rows)
            host_state = to_host(state._replace(decoder_state=None))
            for device, row in np.argwhere((row_sources >= 0) & ~host_state.is_active).tolist():
                is_done = host_state.is_done[device, row]
                hypotheses = self._read_hypotheses(host_state, device, row) if is_done else []
                yield int(row_sources[device, row]), hypotheses
                row_sources[device, row] = -1

    def _read_hypotheses(self, state: SearchState, device: int, row: int) -> list[Hypothesis]:
        scores = np.asarray(state.scores[device, row, : self.search.n_best])
        if not np.isfinite(scores[0]):
            raise create_non_finite_error(self.runtime)
        tokens, log_probabilities = (np.asarray(array[device, row]) for array in state.finished)
        lengths = (tokens == self.search.end_token).argmax(1)
        return [
            Hypothesis(
                tokens[beam, : lengths[beam]], float(log_probabilities[beam]), float(scores[beam])
            )
            for beam in np.flatnonzero(np.isfinite(scores))
        ]

    def _create_idle_state(self) -> SearchState:
        def create_zeros(struct: jax.ShapeDtypeStruct) -> np.ndarray:
            return np.zeros((self.device_count, self.row_count, *struct.shape[1:]), struct.dtype)

        state = jax.tree.map(create_zeros, self._state_shapes)
        return state._replace(is_done=~state.is_done)

    def _create_empty_batch(self) -> PendingBatch:
        shape = (self.device_count, self.group_size)
        max_source_length = int(self.cache_length / CACHE_LENGTH_RATIO)
        return PendingBatch(
            tokens=np.full((*shape, max_source_length), -1, np.int32),
            length_limits=np.zeros(shape, np.int32),
            seeds=np.zeros(shape, np.uint32),
            row_indices=np.full(shape, self.row_count, np.int32),
        )

    def _create_search_state(self, weights: Weights, batch: PendingBatch) -> SearchState:
        source = Packed.padded(batch.tokens.clip(0), batch.tokens >= 0)
        length_limits, seeds = jnp.asarray(batch.length_limits), jnp.asarray(batch.seeds)
        module = self.graph.bind(weights)
        return self.search.create_initial_state(
            module, source, self.cache_length, length_limits, seeds
        )

    def _admit_and_search(
        self,
        weights: Weights,
        state: SearchState,
        batch: PendingBatch,
        min_free_rows: Int[Array, ""],
    ) -> SearchState:
        state = jax.tree.map(
            lambda rows, new_rows: rows.at[batch.row_indices].set(new_rows, mode="drop"),
            state,
            self._start_search(weights, batch),
        )
        return jax.lax.while_loop(
            lambda state: jnp.sum(~state.is_active) < min_free_rows,
            lambda state: self.search.advance(self.graph.bind(weights), state),
            state,
        )


def _round_cache_length(lengths: np.ndarray) -> np.ndarray:
    return 2 ** np.ceil(np.log2(np.maximum(lengths, MIN_CACHE_LENGTH))).astype(int)


def _select_row_count(
    runtime: Runtime, sentence_count: int, beam_width: int, cache_length: int
) -> int:
    """Return the rows on each device. More amortize reading the weights, but idle at the end."""
    sentences_per_device = -(-sentence_count // len(runtime.devices))
    # Both count hypotheses: a step's fixed cost, and the most at `MIN_CACHE_LENGTH`.
    fixed_cost, max_hypotheses = (40, 512) if runtime.is_cpu else (2048, 4096)
    fastest_count = 2 ** round(np.log2(2 * fixed_cost * sentences_per_device / beam_width) / 2)
    sufficient_count = 4 ** int(np.ceil(np.log2(sentences_per_device) / 2))
    max_count = max_hypotheses * MIN_CACHE_LENGTH // cache_length // beam_width
    return max(1, min(fastest_count, sufficient_count, max_count))
