"""word2vec (Mikolov et al., 2013) and fastText (Bojanowski et al., 2017).

Each model maps a position in the text to a query vector q, which should score the target word w
highly. With k negatives u_i from the noise distribution, the loss of a prediction is

    -log sigmoid(q . w) - sum_i log sigmoid(-q . u_i)

and with no negatives it is -log softmax(q . w) over the whole vocabulary.

A batch consists of short segments of words, which are scored by small matrix products. Negatives
are shared by one position across all segments, so adjacent words, whose queries are similar, get
different ones. Each score is weighted by its expected count under sampled window sizes and
independent negatives.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.lax import optimization_barrier
from jaxtyping import Array, Float, Int

from ..kernels.arrays import HostOrDeviceArray
from ..layers.neighbors import ContextWindows, create_context_matrix
from ..layers.tables import ABSENT_ROW, Lookup, Rows, Scalar, TableModel

# The position axis is first, because negatives are shared across segments.
Queries = Float[Array, "length segments width"]
PerPosition = Float[Array, "length segments"]
Scores = Float[Array, "..."]


class WordSegments(NamedTuple):
    """A batch of segments of consecutive words. Leading axes, if any, index updates."""

    words: Int[HostOrDeviceArray, "*updates segments length"]
    line_ids: Int[HostOrDeviceArray, "*updates segments length"]  # line or document; -1 for padding
    noise: Int[HostOrDeviceArray, "*updates length negatives"]  # the negatives of each position
    weights: Float[HostOrDeviceArray, "*updates segments"]  # of the loss
    # fastText only. The subword rows of each distinct word, in chunks padded with ABSENT_ROW:
    subword_chunks: Int[HostOrDeviceArray, "*updates chunks chunk_size"] | None = None
    # The index of the distinct word that each chunk belongs to:
    chunk_word_indices: Int[HostOrDeviceArray, "*updates chunks"] | None = None
    # The index of the distinct word at each position:
    distinct_word_indices: Int[HostOrDeviceArray, "*updates segments length"] | None = None


def create_random_table(row_count: int, width: int, rngs: nnx.Rngs) -> nnx.Param:
    """Return a `row_count` x `width` table that is uniform between -1 / width and 1 / width.

    NumPy fills it in less time than JAX takes to compile a generator, so this cannot be traced.
    """
    rng = np.random.default_rng(np.asarray(jax.random.key_data(rngs.params())))
    values = rng.random((row_count, width), np.float32)
    values -= 0.5
    values *= 2 / width
    return nnx.Param(jax.device_put(values))


@jax.custom_jvp
def _apply_softplus(x: Array) -> Array:
    """Compute softplus, with a derivative that needs no logarithm."""
    return jax.nn.softplus(x)


_apply_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


class WordPredictor(TableModel):
    """The `outputs` table and the loss that word vector models share. A subclass defines q.

    Args:
        vocabulary_size: The number of rows of `outputs`.
        width: The size of a query.
        window: The maximum distance between a word and a context word.
        negatives: The number of negatives per prediction, or 0 for the full softmax.
    """

    def __init__(self, vocabulary_size: int, width: int, window: int, negatives: int) -> None:
        self.vocabulary_size = vocabulary_size
        self.window = window
        self.negatives = negatives
        self.outputs = nnx.Param(jax.device_put(np.zeros((vocabulary_size, width), np.float32)))

    def get_input_lookups(self, batch: WordSegments) -> dict[str, Lookup]:
        """Return the lookups that the queries of `batch` are computed from, by name."""
        raise NotImplementedError

    def compute_queries(self, rows: Rows, batch: WordSegments) -> Queries:
        """Return the query at each position of `batch`, from the gathered `rows`."""
        raise NotImplementedError

    def count_predictions(self, batch: WordSegments) -> PerPosition:
        """Return the expected number of predictions that each query of `batch` makes."""
        return jnp.asarray(batch.line_ids.T >= 0, jnp.float32)

    def get_target_lookup(self, batch: WordSegments) -> Lookup:
        """Return the lookup of the output vectors of the words in `batch`."""
        return Lookup("outputs", jnp.asarray(batch.words).T)

    def score_targets(
        self, queries: Queries, rows: Rows, batch: WordSegments
    ) -> tuple[Scores, Scores]:
        """Return the scores that `queries` give their target `rows`, and the weight of each score.

        By default, a query's target is the word at its own position in `batch`.
        """
        scores = optimization_barrier((queries * rows["targets"]).sum(2))
        return scores, self.count_predictions(batch) * batch.weights

    def create_windows(self, batch: WordSegments) -> ContextWindows:
        """Return the context window of each position of `batch`."""
        return ContextWindows(jnp.asarray(batch.line_ids), self.window)

    def get_lookups(self, batch: WordSegments) -> dict[str, Lookup]:
        negative_ids = batch.noise if self.negatives else np.arange(self.vocabulary_size)[None]
        return self.get_input_lookups(batch) | {
            "targets": self.get_target_lookup(batch),
            "negatives": Lookup("outputs", jnp.asarray(negative_ids), is_replicated=True),
        }

    def compute_loss(self, rows: Rows, batch: WordSegments) -> tuple[Scalar, Scalar]:
        queries = self.compute_queries(rows, batch)
        counts = self.count_predictions(batch) * batch.weights
        target_scores, target_weights = self.score_targets(queries, rows, batch)
        if self.negatives:
            noise_losses = _apply_softplus(jnp.einsum("qrd,qnd->qrn", queries, rows["negatives"]))
            loss_sum = (target_weights * _apply_softplus(-target_scores)).sum()
            loss_sum += self.negatives * (counts * noise_losses.mean(2)).sum()
        else:
            log_normalizers = jax.nn.logsumexp(queries @ rows["negatives"][0].T, 2)
            loss_sum = (counts * log_normalizers).sum() - (target_weights * target_scores).sum()
        return loss_sum, counts.sum()


class Word2Vec(WordPredictor):
    """A `WordPredictor` whose queries come from the table `inputs`, which has one row per word.

    Args:
        words: The vocabulary size.
        dim: The size of a word vector.
        window: The maximum distance between a word and a context word.
        negatives: The number of negatives per prediction, or 0 for the full softmax.
    """

    def __init__(
        self, words: int, *, dim: int = 100, window: int = 5, negatives: int = 5, rngs: nnx.Rngs
    ) -> None:
        super().__init__(words, dim, window, negatives)
        self.inputs = create_random_table(words, dim, rngs)


class SkipGram(Word2Vec):
    """q = inputs[word], which predicts each context word (Mikolov et al., 2013).

    The arguments are those of `Word2Vec`.
    """

    def get_input_lookups(self, batch: WordSegments) -> dict[str, Lookup]:
        return {"words": Lookup("inputs", jnp.asarray(batch.words))}

    def compute_queries(self, rows: Rows, batch: WordSegments) -> Queries:
        return rows["words"].swapaxes(0, 1)

    def count_predictions(self, batch: WordSegments) -> PerPosition:
        return create_context_matrix(jnp.asarray(batch.line_ids), self.window).sum(2).T

    def get_target_lookup(self, batch: WordSegments) -> Lookup:
        return Lookup("outputs", jnp.asarray(batch.words))

    def score_targets(
        self, queries: Queries, rows: Rows, batch: WordSegments
    ) -> tuple[Scores, Scores]:
        scores = jnp.einsum("rqd,rwd->rqw", queries.swapaxes(0, 1), rows["targets"])
        context_weights = create_context_matrix(jnp.asarray(batch.line_ids), self.window)
        return scores, context_weights * batch.weights[:, None, None]


class CBOW(Word2Vec):
    """q = mean of inputs[context words], which predicts the center word (Mikolov et al., 2013).

    The arguments are those of `Word2Vec`.
    """

    def get_input_lookups(self, batch: WordSegments) -> dict[str, Lookup]:
        # As in the original code, the gradient of a context word is not divided by the mean's size.
        rate_scales = self.create_windows(batch).weight_sums
        return {"words": Lookup("inputs", jnp.asarray(batch.words).T, rate_scales)}

    def compute_queries(self, rows: Rows, batch: WordSegments) -> Queries:
        windows = self.create_windows(batch)
        sums = windows.sum_neighbors(rows["words"])
        return optimization_barrier(sums * (1 / windows.weight_sums.clip(1e-6))[..., None])

    def count_predictions(self, batch: WordSegments) -> PerPosition:
        return jnp.asarray(self.create_windows(batch).weight_sums > 0, jnp.float32)


class FastText(SkipGram):
    """Skip-gram with q = mean of inputs[word and its character n-grams] (Bojanowski et al., 2017).

    Args:
        words: The vocabulary size.
        buckets: The number of rows of `inputs`, after those of the words, that n-grams hash to.
        dim: The size of a word vector.
        window: The maximum distance between a word and a context word.
        negatives: The number of negatives per prediction, or 0 for the full softmax.
    """

    def __init__(
        self,
        words: int,
        *,
        buckets: int = 2_000_000,
        dim: int = 100,
        window: int = 5,
        negatives: int = 5,
        rngs: nnx.Rngs,
    ) -> None:
        WordPredictor.__init__(self, words, dim, window, negatives)
        self.inputs = create_random_table(words + buckets, dim, rngs)

    def get_input_lookups(self, batch: WordSegments) -> dict[str, Lookup]:
        # As in the original code, the gradient of a subword is not divided by the mean's size.
        rate_scales = _count_subwords(batch)[batch.chunk_word_indices]
        return {
            f"subwords{column}": Lookup(
                "inputs", ids, rate_scales, is_replicated=True, has_padding=True
            )
            for column, ids in enumerate(jnp.asarray(batch.subword_chunks).T)
        }

    def compute_queries(self, rows: Rows, batch: WordSegments) -> Queries:
        chunk_sums = jnp.asarray(sum(rows[name] for name in self.get_input_lookups(batch)))
        word_sums = jax.ops.segment_sum(
            chunk_sums, jnp.asarray(batch.chunk_word_indices), len(chunk_sums)
        )
        inverse_counts = (1 / _count_subwords(batch).clip(1))[batch.distinct_word_indices]
        return (word_sums[batch.distinct_word_indices] * inverse_counts[..., None]).swapaxes(0, 1)


def _count_subwords(batch: WordSegments) -> Float[Array, "chunks"]:
    """Return the number of rows of each distinct word, padded to the number of chunks."""
    chunk_sizes = (jnp.asarray(batch.subword_chunks) != ABSENT_ROW).sum(1, jnp.float32)
    return jax.ops.segment_sum(chunk_sizes, jnp.asarray(batch.chunk_word_indices), len(chunk_sizes))
