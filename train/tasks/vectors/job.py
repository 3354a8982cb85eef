"""The training job for word and document vectors."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from ....models.text.word2vec import WordPredictor
from ...common.errors import ExemplaxError
from ...config.settings import Settings, get_total_steps
from ...data.text.corpus import Corpus, Vocabulary
from ...data.text.ngrams import Ngrams
from ...engine.devices import Runtime
from ...engine.loop import train_sparse
from ...engine.plan import Plan, measure_steps
from ...engine.sparse import SparseStep
from ...report.texts import create_neighbor_sections
from ...storage.run_directory import RunDirectory
from ..base import Evaluation, TrainResult
from . import defaults
from .batches import WordBatches
from .evaluation_sets import EvaluationSet
from .objective import WordPrediction, build_module
from .predictor import WordVectors
from .scores import Metrics, compute_metrics
from .tables import VectorCard, VectorTables

MAX_SOFTMAX_VOCABULARY_SIZE = 30_000


class VectorJob:
    """Learns vectors from `corpus`, continuing from `source` if there is one."""

    def __init__(
        self,
        corpus: Corpus,
        source: VectorTables | None,
        evaluation_sets: dict[str, dict[str, EvaluationSet]],
        settings: Settings,
        runtime: Runtime,
    ) -> None:
        settings = defaults.apply_corpus_defaults(settings, corpus, runtime.is_cpu)
        assert settings.min_count and settings.learning_rate
        vocabulary = corpus.build_vocabulary(settings.min_count, source and source.vocabulary)
        tables = _create_empty_tables(settings, corpus, vocabulary, source)
        module = build_module(
            tables.card.settings,
            len(vocabulary.words),
            documents=corpus.line_count,
            buckets=len(tables.buckets),
        )
        if source:
            _copy_source_weights(source, tables, module)
        subword_rows = tables.lookup_rows(vocabulary.words)[0] if tables.card.ngrams else None
        batches = WordBatches(corpus, vocabulary, settings, subword_rows)

        self.settings = settings
        self._evaluation_sets = evaluation_sets
        self._token_count = corpus.token_count
        self._tables = tables
        self._batches = batches
        self._objective = WordPrediction(batches, tables)
        self._step_count = get_total_steps(settings, batches.steps_per_epoch)
        self._step = SparseStep(
            module, batches.segments_per_update, settings.learning_rate, self._step_count, runtime
        )

    def estimate_cost(self) -> Plan:
        words_per_step = self._token_count / self._batches.steps_per_epoch
        plan = measure_steps(self._step, self._objective, self._step_count, words_per_step, "words")
        batch_size = self._batches.segments_per_update * self._batches.segment_length
        return replace(plan, batch_size=batch_size)

    def train_model(self, directory: RunDirectory) -> TrainResult[WordVectors]:
        weights, loss = train_sparse(self._step, self._objective, self.settings, directory)
        vectors = WordVectors(replace(self._tables, weights=weights), self.settings.device)
        train_metrics = {"loss": loss, "examples": self._token_count}

        def validate_vectors() -> Evaluation:
            metrics = self._score_split(vectors, "valid")
            return Evaluation(metrics, partial(create_neighbor_sections, vectors))

        return TrainResult(
            vectors, Evaluation(), train_metrics=train_metrics, validate_later=validate_vectors
        )

    def evaluate_test_split(self, predictor: WordVectors) -> Metrics:
        return self._score_split(predictor, "test")

    def _score_split(self, vectors: WordVectors, split: str) -> Metrics:
        if split not in self._evaluation_sets:
            return {}
        return compute_metrics(vectors.tables, vectors.embed, self._evaluation_sets[split])


def _create_empty_tables(
    settings: Settings, corpus: Corpus, vocabulary: Vocabulary, source: VectorTables | None
) -> VectorTables:
    """Return the card, the vocabulary and the n-gram buckets of the model, with no weights."""
    if settings.negatives == 0 and len(vocabulary.words) > MAX_SOFTMAX_VOCABULARY_SIZE:
        raise ExemplaxError(
            f"negatives=0 (the full softmax) supports up to {MAX_SOFTMAX_VOCABULARY_SIZE:,} words; "
            f"got {len(vocabulary.words):,}. Raise --min-count, or use --negatives 5."
        )
    counts = vocabulary.counts.copy()
    if source:
        counts[: len(source.vocabulary.counts)] += source.vocabulary.counts
    card = VectorCard(defaults.get_saved_settings(settings), corpus.tokenizer)
    tables = VectorTables(card, Vocabulary(vocabulary.words, counts), {})
    if not (settings.min_ngram and settings.max_ngram and settings.buckets):
        return tables
    ngrams = Ngrams(settings.min_ngram, settings.max_ngram, settings.buckets)
    is_used = np.zeros(ngrams.buckets, bool)
    is_used[ngrams(vocabulary.words).items] = True
    if source:
        is_used[source.buckets] = True
    buckets = np.flatnonzero(is_used).astype(np.int32)
    return replace(tables, card=replace(card, ngrams=ngrams), buckets=buckets)


def _copy_source_weights(source: VectorTables, tables: VectorTables, module: WordPredictor) -> None:
    """Copy the word and bucket rows of `source` into `module`. Document vectors are not copied."""
    word_count = len(tables.vocabulary.words)
    word_rows = np.arange(len(source.vocabulary.words))
    bucket_rows = word_count + np.searchsorted(tables.buckets, source.buckets)
    target_rows = {"inputs": np.append(word_rows, bucket_rows), "outputs": word_rows}
    for name, rows in target_rows.items():
        if name not in source.weights:
            continue
        parameter = getattr(module, name)
        if source.weights[name].shape[1] != parameter.shape[1]:
            continue
        table = np.array(parameter[...])
        table[word_count:] = 0  # a bucket that had no row in `source` counted as zero there
        table[rows] = source.weights[name]
        parameter.set_value(jax.device_put(table))
