"""Analogy accuracy, and correlation with similarity ratings. Words match case-insensitively."""

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from statistics import mean

import numpy as np
from jaxtyping import Float, Int

from ...common.errors import ExemplaxError
from ...config.settings import DEFAULT_ANALOGY_WORDS
from ...data.ragged import Ids
from .evaluation_sets import Analogies, DocumentPairs, EvaluationSet, WordPairs
from .tables import Matrix, VectorTables

type Metrics = dict[str, float]
type EmbedFunction = Callable[[list[str]], Matrix]

MAX_SCORES_PER_BATCH = 2**24


def compute_norms(vectors: Float[np.ndarray, "*rows dim"]) -> Float[np.ndarray, "*rows"]:
    """Return the L2 norms of `vectors`, clipped to be positive so that they are safe divisors."""
    return np.maximum(np.sqrt(np.einsum("...d,...d->...", vectors, vectors)), np.float32(1e-30))


def normalize_rows(vectors: Float[np.ndarray, "*rows dim"]) -> Float[np.ndarray, "*rows dim"]:
    """Return `vectors` scaled to unit length. A zero vector stays zero."""
    return vectors / compute_norms(vectors)[..., None]


def compute_metrics(
    tables: VectorTables,
    embed: EmbedFunction,
    evaluation_sets: Mapping[str, EvaluationSet],
    analogy_words: int = DEFAULT_ANALOGY_WORDS,
) -> Metrics:
    """Score a model. With several sets, `KEY/NAME` is one set's metric and `KEY` their mean.

    Args:
        tables: The model's word vectors.
        embed: Returns the model's vector for each of a list of documents.
        evaluation_sets: The sets by name. Their `examples` are summed.
        analogy_words: How many of the most frequent words the analogies are restricted to.
    """
    set_metrics: dict[str, Metrics] = {}
    for name, evaluation_set in evaluation_sets.items():
        if isinstance(evaluation_set, Analogies):
            set_metrics[name] = _score_analogies(tables, evaluation_set, analogy_words)
        elif isinstance(evaluation_set, WordPairs):
            set_metrics[name] = _score_word_pairs(tables, evaluation_set)
        else:
            set_metrics[name] = _score_document_pairs(embed, evaluation_set)
    if len(set_metrics) == 1:
        return next(iter(set_metrics.values()))
    keys = [key for metrics in set_metrics.values() for key in metrics if "/" not in key]
    combined = {}
    for key in dict.fromkeys(keys):
        values = {
            f"{key}/{name}": metrics[key] for name, metrics in set_metrics.items() if key in metrics
        }
        combined[key] = sum(values.values()) if key == "examples" else mean(values.values())
        combined |= values
    return combined


def require_scores(metrics: Metrics) -> None:
    """Raise `ExemplaxError` if `metrics` has no score, because too few examples were covered."""
    if not metrics.keys() & {"analogy_accuracy", "spearman"}:
        raise ExemplaxError(
            f"The model's vocabulary covers {metrics['examples']:,} of the evaluation examples, "
            "too few for a score. Check that they are in the language of its corpus."
        )


def _fold_case(word: str) -> str:
    return unicodedata.normalize("NFC", word).casefold()


def _match_words(
    vocabulary: Sequence[str], rows: list[list[str]], width: int
) -> tuple[Int[np.ndarray, "rows width"], Ids]:
    """Return the canonical id of each word in `rows`, or -1, and of each word in `vocabulary`.

    The canonical id is that of the word's first, and so most frequent, case variant.
    """
    index: dict[str, int] = {}
    canonical_ids = [
        index.setdefault(_fold_case(word), word_id) for word_id, word in enumerate(vocabulary)
    ]
    row_ids = [[index.get(_fold_case(word), -1) for word in row] for row in rows]
    return np.array(row_ids, int).reshape(-1, width), np.array(canonical_ids)


def _score_analogies(tables: VectorTables, analogies: Analogies, word_count: int) -> Metrics:
    """3CosAdd: the nearest word to b - a + c, other than those three, must be d."""
    words = tables.vocabulary.words[:word_count]
    ids, canonical_ids = _match_words(words, analogies.words, 4)
    is_covered = (ids >= 0).all(1)
    covered_count = int(is_covered.sum())
    metrics: Metrics = {"examples": covered_count, "coverage": covered_count / max(1, len(ids))}
    if not covered_count:
        return metrics
    vectors = normalize_rows(tables.lookup_vectors(words))
    variant_ids = np.flatnonzero(canonical_ids != np.arange(len(canonical_ids)))
    batch_count = math.ceil(covered_count * len(vectors) / MAX_SCORES_PER_BATCH)
    results = []
    for batch in np.array_split(ids[is_covered], batch_count):
        a, b, c, d = batch.T
        scores = (vectors[b] - vectors[a] + vectors[c]) @ vectors.T
        np.put_along_axis(scores, batch[:, :3], -np.inf, 1)
        is_query_variant = (canonical_ids[variant_ids] == batch[:, :3, None]).any(1)
        scores[:, variant_ids] = np.where(is_query_variant, -np.inf, scores[:, variant_ids])
        results.append(canonical_ids[scores.argmax(1)] == d)
    is_correct = np.concatenate(results)
    sections = np.array(analogies.sections)[is_covered]
    metrics["analogy_accuracy"] = float(is_correct.mean())
    for section in filter(None, dict.fromkeys(sections.tolist())):
        metrics[f"analogy_accuracy/{section}"] = float(is_correct[sections == section].mean())
    return metrics


def _score_word_pairs(tables: VectorTables, pairs: WordPairs) -> Metrics:
    words = tables.vocabulary.words
    ids, _ = _match_words(words, pairs.words, 2)
    first, second = (
        normalize_rows(tables.lookup_vectors([words[word_id] for word_id in column]))
        for column in ids.T
    )
    similarities = np.where((ids >= 0).all(1), (first * second).sum(1), np.nan)
    return _compute_correlations(similarities, pairs.ratings)


def _score_document_pairs(embed: EmbedFunction, pairs: DocumentPairs) -> Metrics:
    vectors = normalize_rows(embed(pairs.documents))
    upper = np.triu_indices(len(pairs.ratings), 1)
    ratings = pairs.ratings if pairs.ratings[upper].any() else pairs.ratings.T
    return _compute_correlations((vectors @ vectors.T)[upper], ratings[upper])


def _compute_correlations(
    similarities: Float[np.ndarray, "pairs"], ratings: Float[np.ndarray, "pairs"]
) -> Metrics:
    """Pairs whose similarity is NaN are not covered. Constant values have no correlation."""
    is_covered = ~np.isnan(similarities)
    metrics = {"examples": int(is_covered.sum()), "coverage": float(is_covered.mean())}
    samples = np.stack([similarities[is_covered], ratings[is_covered]])
    if is_covered.any() and np.ptp(samples, axis=1).all():
        metrics["spearman"] = float(np.corrcoef(list(map(_compute_ranks, samples)))[0, 1])
        metrics["pearson"] = float(np.corrcoef(samples)[0, 1])
    return metrics


def _compute_ranks(values: Float[np.ndarray, "pairs"]) -> Float[np.ndarray, "pairs"]:
    """Ties get their mean rank. `scipy.stats` has this too, but is slow to import."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[inverse]
