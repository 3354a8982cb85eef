"""Loaded language models: perplexity, sentence probabilities and sampling."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Never

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ....models.text.language import LanguageModel as LanguageModule
from ....models.text.ngram import KneserNey
from ...common.errors import ExemplaxError
from ...common.progress import track_progress
from ...data.leakage import count_trained_lines
from ...data.partition import ExampleDigests
from ...data.ragged import Ids
from ...data.sources.items import Data
from ...data.text.examples import Text
from ...data.text.lexicon import Lexicon, WordList
from ...data.text.subwords import Subwords
from ...data.text.tokenization import LINE_END
from ...data.text.unlabeled import TokenStream, encode_stream, read_evaluation_lines
from ...engine.checkpoints import CheckpointContents
from ...engine.weights import Weights, wrap_key_data
from ...metrics import Metrics
from ...storage.card import serialize_card
from ...storage.text_card import TextCard
from ..predictor import TEXT_READING_KEYS, Predictor
from .network import ACCELERATOR_TOKENS_PER_BATCH, CPU_TOKENS_PER_BATCH, TextNetwork
from .sampling_options import SamplingOptions
from .scoring import compute_perplexity_metrics

WARMUP_TOKENS = 128  # that a recurrent model reads before the scored tokens of each window
PREFILL_TOKENS = 32  # of a prompt, in each call
MIN_LINE_ROW_LENGTH = 16

# From the token IDs so far to the logits of the next. Each call's IDs extend those of the last.
type NextTokenFunction = Callable[[Ids], Float[np.ndarray, "vocabulary"]]


class TokenBatch(NamedTuple):
    """Model inputs, and the token that follows each."""

    inputs: Int[np.ndarray, "*rows length"]  # with an axis of letters for a character CNN
    targets: Int[np.ndarray, "*rows length"]  # -1 where there is no loss


class LanguageModel(Predictor[Text, Never]):
    """A model of the next token, whether from counts or from a network."""

    description = "a language model"
    reading_keys = evaluation_keys = TEXT_READING_KEYS

    card: TextCard
    lexicon: Lexicon
    example_digests: ExampleDigests

    @abstractmethod
    def compute_losses(self, stream: TokenStream) -> Float[np.ndarray, "tokens"]:
        """Return -log p of each token of `stream` after the first."""

    @abstractmethod
    def create_next_token_function(self, unseen: Sequence[str]) -> NextTokenFunction:
        """Return a function for generating one text. IDs past the vocabulary index `unseen`."""

    def evaluate(self, data: Data, **reading: object) -> Metrics:
        """Return the perplexity per token, line ends included.

        Args:
            data: Text files, or a list of lines.
            **reading: Settings in `reading_keys`, such as `encoding`.
        """
        lines = read_evaluation_lines(data, self.card.get_read_options(reading))
        return self.compute_metrics(lines)

    def compute_metrics(self, lines: Sequence[str]) -> Metrics:
        """Return the perplexity on `lines`, which are read as one stream."""
        stream = encode_stream(lines, self.lexicon)
        return compute_perplexity_metrics(
            float(self.compute_losses(stream).sum(dtype=np.float64)),
            len(stream.ids) - 1,
            f"{self.lexicon.unit} or line end",
            unknown_words=int((stream.ids >= self.lexicon.size).sum()),
            **count_trained_lines(lines, self.example_digests.trained),
        )

    def log_probabilities(self, lines: Sequence[str]) -> Float[np.ndarray, "lines"]:
        """Return log p of each of `lines` and its end, with no other line as context."""
        streams = (encode_stream([line], self.lexicon) for line in lines)
        return -np.array([self.compute_losses(stream).sum() for stream in streams])

    def generate(self, prompt: str = "", *, tokens: int = 50, **sampling: object) -> str:
        """Return `prompt` and a sampled continuation.

        Args:
            prompt: The text to continue.
            tokens: The most tokens to add.
            **sampling: `temperature`, `top_k`, `top_p` and `seed`.
        """
        options = SamplingOptions.parse(sampling)
        if not isinstance(prompt, str):
            raise ExemplaxError(f"prompt must be one string; got {type(prompt).__name__}.")
        if tokens < 1:
            raise ExemplaxError(f"tokens must be at least 1; got {tokens}.")
        lexicon = self.lexicon
        stream = encode_stream(prompt.split(LINE_END), lexicon)
        ids = stream.ids[:-1].tolist()
        if not isinstance(lexicon, WordList) and len(ids) > 1:
            del ids[0]  # GPT-2 seldom saw its start token, and continues a prompt better without it
        prompt_length = len(ids)
        compute_next_logits = self.create_next_token_function(stream.unseen)
        for _ in range(tokens):
            key = wrap_key_data(np.array([options.seed, len(ids)]))
            logits = compute_next_logits(np.array(ids))[: lexicon.size]
            ids.append(int(options.sampling.sample_token(key, logits)))
            if isinstance(lexicon, Subwords) and ids[-1] == lexicon.special_tokens.eos:
                break
        continuation = lexicon.decode(ids[prompt_length:])
        if isinstance(lexicon, WordList):
            return prompt + lexicon.get_separator(prompt, continuation) + continuation
        return prompt + continuation


@dataclass(eq=False, repr=False)
class NgramLanguageModel(LanguageModel):
    """A language model of smoothed n-gram `counts`."""

    card: TextCard
    lexicon: Lexicon
    counts: KneserNey
    example_digests: ExampleDigests

    def compute_losses(self, stream: TokenStream) -> Float[np.ndarray, "tokens"]:
        return self.counts.compute_losses(replace_unseen_ids(stream.ids, self.lexicon))

    def create_next_token_function(self, unseen: Sequence[str]) -> NextTokenFunction:
        return lambda ids: self.counts.compute_logits(replace_unseen_ids(ids, self.lexicon))

    def get_contents(self) -> CheckpointContents:
        files = serialize_card(self.card, self.example_digests) | self.lexicon.to_files()
        return {**files, "weights": self.counts.tables}


class NeuralLanguageModel(TextNetwork[Never, LanguageModule], LanguageModel):
    """A feed-forward, recurrent or Transformer language model."""

    def compute_losses(self, stream: TokenStream) -> Float[np.ndarray, "tokens"]:
        """Score `stream` in overlapping windows, so that all but its first tokens have context."""
        mapper = self.create_input_mapper(stream.unseen)
        token_count = len(stream.ids) - 1
        window = self.card.window
        overlap = window // 2 if self.module.context else WARMUP_TOKENS
        starts = range(0, max(1, token_count - overlap), window - overlap)

        def iter_windows() -> Iterator[TokenBatch]:
            for start in track_progress(starts, "Evaluating", len(starts), "windows"):
                ids = stream.ids.take(range(start, start + window + 1), mode="clip")
                yield TokenBatch(mapper.map_inputs(ids[:-1]), mapper.map_targets(ids[1:]))

        if self.module.context:
            batch_size = self.get_rows_per_batch(window)
        else:  # a recurrent model needs many rows to be efficient, on a CPU too
            batch_size = max(1, ACCELERATOR_TOKENS_PER_BATCH // window)
        batches = self.run_batched("losses", _compute_batch_losses, iter_windows(), batch_size)
        losses = np.concatenate(list(batches))
        return np.append(losses[0, :overlap], losses[:, overlap:])[:token_count]

    def log_probabilities(self, lines: Sequence[str]) -> Float[np.ndarray, "lines"]:
        """Return log p of each of `lines` and its end, with no other line as context.

        Each line takes one row, and lines are batched by their length rounded up to a power of 2.
        """
        lexicon = self.lexicon
        tokens, unseen, _ = lexicon.encode(lines)
        mapper = self.create_input_mapper(unseen)
        min_lengths = (tokens.sizes + 1).clip(MIN_LINE_ROW_LENGTH)
        row_lengths = 2 ** np.ceil(np.log2(min_lengths)).astype(int)

        def create_row(line_index: int, row_length: int) -> TokenBatch:
            ids = np.r_[lexicon.start, tokens.take(np.array([line_index])).items, lexicon.end]
            padded = np.resize(ids, row_length + 1)
            is_scored = np.arange(1, row_length + 1) < len(ids)
            targets = np.where(is_scored, mapper.map_targets(padded[1:]), -1)
            return TokenBatch(mapper.map_inputs(padded[:-1]), targets)

        result = np.zeros(len(lines))
        for row_length in np.unique(row_lengths).tolist():
            indices = np.flatnonzero(row_lengths == row_length).tolist()
            if row_length > self.card.window:
                result[indices] = super().log_probabilities([lines[index] for index in indices])
                continue
            rows = (create_row(index, row_length) for index in indices)
            key, batch_size = ("lines", row_length), max(1, CPU_TOKENS_PER_BATCH // row_length)
            batches = self.run_batched(key, _compute_batch_losses, rows, batch_size)
            result[indices] = -np.concatenate(list(batches)).sum(1)
        return result

    def create_next_token_function(self, unseen: Sequence[str]) -> NextTokenFunction:
        graph, weights = self.prepared
        module = graph.bind(weights)
        mapper = self.create_input_mapper(unseen)
        context = self.module.context

        def create_state() -> PyTree:  # with the sharding that each step returns
            return self.runtime.replicate(module.create_initial_state(1))

        state = create_state()
        cache_start = cache_stop = 0  # `state` has read ids[cache_start:cache_stop]

        def compute_next_logits(ids: Ids) -> np.ndarray:
            nonlocal state, cache_start, cache_stop
            if context and len(ids) - cache_start > context:
                # The cache is full. Read the last `context` tokens of a prompt, and later only
                # half as many, so that it is rebuilt once for each `context // 2` tokens.
                cache_start = cache_stop = len(ids) - (context // 2 if cache_stop else context)
                state = create_state()
            logits = None
            while cache_stop < len(ids):
                chunk_size = PREFILL_TOKENS if len(ids) - cache_stop >= PREFILL_TOKENS else 1
                inputs = mapper.map_inputs(ids[None, cache_stop : cache_stop + chunk_size])
                logits, state = self._decode_step(weights, state, inputs)
                cache_stop += chunk_size
            return np.asarray(logits)

        return compute_next_logits

    @cached_property
    def _decode_step(self) -> Callable[[Weights, PyTree, np.ndarray], tuple[Array, PyTree]]:
        def decode_step(weights: Weights, state: PyTree, inputs: Array) -> tuple[Array, PyTree]:
            module = self.prepared.graph.bind(weights)
            features, state = module.features(inputs, state)
            return module.softmax(features[0, -1]), state

        function = self.runtime.with_matmul_precision(decode_step)
        if not self.module.context:
            return jax.jit(function)
        # It takes both donation and these options for the key-value cache not to be copied.
        return jax.jit(function, donate_argnums=1, compiler_options=self.runtime.compiler_options)


def replace_unseen_ids(ids: Ids, lexicon: Lexicon) -> Ids:
    """Return `ids` with those past the vocabulary of `lexicon` replaced by the unknown word's."""
    return np.where(ids < lexicon.size, ids, WordList.unknown)


def _compute_batch_losses(module: LanguageModule, batch: TokenBatch) -> Float[Array, "rows length"]:
    features, _ = module.features(batch.inputs)
    return module.softmax.compute_losses(features, batch.targets)
