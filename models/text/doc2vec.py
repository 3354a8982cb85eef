"""Paragraph vectors (Le and Mikolov, 2014): word2vec with a learned vector for each document."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.lax import optimization_barrier
from jaxtyping import Array

from ..layers.tables import Lookup, Rows
from .word2vec import Queries, WordPredictor, WordSegments, create_random_table


class DBOW(WordPredictor):
    """q = documents[d], which predicts each word of document d (Le and Mikolov, 2014).

    Args:
        words: The vocabulary size.
        documents: The number of documents.
        dim: The size of a document vector.
        negatives: The number of negatives per prediction, or 0 for the full softmax.
    """

    def __init__(
        self, words: int, *, documents: int, dim: int = 100, negatives: int = 5, rngs: nnx.Rngs
    ) -> None:
        super().__init__(words, dim, window=1, negatives=negatives)
        self.documents = create_random_table(documents, dim, rngs)

    def get_input_lookups(self, batch: WordSegments) -> dict[str, Lookup]:
        return {"documents": Lookup("documents", _get_document_ids(batch))}

    def compute_queries(self, rows: Rows, batch: WordSegments) -> Queries:
        return rows["documents"]


class DM(WordPredictor):
    """q = mean of documents[d] and inputs[context words] (Le and Mikolov, 2014).

    The query predicts the center word.

    Args:
        words: The vocabulary size.
        documents: The number of documents.
        dim: The size of a document vector and of a word vector.
        window: The maximum distance between a word and a context word.
        negatives: The number of negatives per prediction, or 0 for the full softmax.
        concatenate: Whether q instead concatenates the document and the `window` preceding words.
    """

    def __init__(
        self,
        words: int,
        *,
        documents: int,
        dim: int = 100,
        window: int = 5,
        negatives: int = 5,
        concatenate: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        query_width = (1 + window) * dim if concatenate else dim
        super().__init__(words, query_width, window, negatives)
        self.concatenate = concatenate
        self.inputs = create_random_table(words, dim, rngs)
        self.documents = create_random_table(documents, dim, rngs)

    def get_input_lookups(self, batch: WordSegments) -> dict[str, Lookup]:
        word_ids = jnp.asarray(batch.words).T
        # As in CBOW, the gradient of each term of a mean is not divided by the mean's size.
        rate_scales = 1.0 if self.concatenate else 1 + self.create_windows(batch).weight_sums
        return {
            "documents": Lookup("documents", _get_document_ids(batch), rate_scales),
            "words": Lookup("inputs", word_ids, rate_scales),
        }

    def compute_queries(self, rows: Rows, batch: WordSegments) -> Queries:
        if not self.concatenate:
            windows = self.create_windows(batch)
            sums = rows["documents"] + windows.sum_neighbors(rows["words"])
            return optimization_barrier(sums * (1 / (1 + windows.weight_sums))[..., None])
        positions = np.arange(batch.line_ids.shape[1])[:, None]
        preceding_words = []
        for distance in range(self.window, 0, -1):
            is_same_line = jnp.roll(batch.line_ids.T, distance, 0) == batch.line_ids.T
            is_context = is_same_line & (positions >= distance)
            preceding_words.append(jnp.roll(rows["words"], distance, 0) * is_context[..., None])
        return jnp.concatenate([rows["documents"], *preceding_words], 2)


def _get_document_ids(batch: WordSegments) -> Array:
    """Padding reads document 0, with loss weight 0."""
    return jnp.maximum(batch.line_ids.T, 0)
