"""The n-gram language model, which is estimated from counts in NumPy."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float, Int

TokenStream = Int[np.ndarray, "tokens"]

DEFAULT_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)  # for counts of 0, 1, 2, and 3 or more


class KneserNey:
    """Interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1999).

        p(w | h) = (c(h w) - D(c(h w))) / c(h .) + gamma(h) * p(w | h without its first token)

    Below the highest order, c is the continuation count: the number of distinct tokens that precede
    an n-gram. An n-gram's key is history_index * vocabulary + token, where history_index is the
    index of its history among the keys of the next lower order.

    Args:
        vocabulary: The vocabulary size.
        tables: Three arrays for each order n, as `from_tokens` creates them. `keys{n}` has the
            sorted keys, `shares{n}` has the first term above for each key, and `spare{n}` has the
            backoff weight gamma of each history.
    """

    def __init__(self, vocabulary: int, tables: dict[str, np.ndarray]) -> None:
        self.vocabulary_size = vocabulary
        self.tables = tables
        self.order = len(tables) // 3

    @classmethod
    def from_tokens(cls, stream: TokenStream, vocabulary: int, order: int = 5) -> "KneserNey":
        """Estimate a model of this `order` from `stream`, whose tokens are below `vocabulary`.

        The first token is not counted. The others are treated as circular, so that every token has
        a full history.
        """
        tokens = stream[1:].astype(np.int64)
        # By order: the sorted keys, and the index among them of the n-gram that ends at each token.
        keys = {}
        ngram_indices = {0: np.zeros(len(tokens), np.int64)}
        for n in range(1, order + 1):
            token_keys = np.roll(ngram_indices[n - 1], 1) * vocabulary + tokens
            keys[n], ngram_indices[n] = np.unique(token_keys, return_inverse=True)
        tables = {}
        for n in range(1, order + 1):
            occurrences = ngram_indices[n]
            if n < order:  # count one occurrence for each distinct (n + 1)-gram that ends in it
                occurrences = np.empty(len(keys[n + 1]), np.int64)
                occurrences[ngram_indices[n + 1]] = ngram_indices[n]
            counts = np.bincount(occurrences)
            histories = keys[n] // vocabulary
            discounts = _estimate_discounts(counts)[counts.clip(max=3)]
            history_counts = np.bincount(histories, counts)
            probabilities = (counts - discounts) / history_counts[histories]
            backoff_weights = np.bincount(histories, discounts) / history_counts
            tables[f"keys{n}"] = keys[n]
            tables[f"shares{n}"] = probabilities.astype(np.float32)
            tables[f"spare{n}"] = backoff_weights.astype(np.float32)
        return cls(vocabulary, tables)

    def compute_losses(self, stream: TokenStream) -> Float[np.ndarray, "tokens-1"]:
        """Return -log p of each token of `stream` after the first."""
        return -np.log(self._compute_probabilities(stream, self._iter_histories(stream)))[1:]

    def compute_logits(self, stream: TokenStream) -> Float[np.ndarray, "vocabulary"]:
        """Return log p of each token as the continuation of `stream`."""
        extended = np.append(stream[-self.order :], 0)  # with a placeholder for the next token
        histories = (indices[-1:] for indices in self._iter_histories(extended))
        return np.log(self._compute_probabilities(np.arange(self.vocabulary_size), histories))

    def _iter_histories(self, stream: TokenStream) -> Iterator[np.ndarray]:
        """For each order, yield the index of each token's history, or -1 if it is unseen."""
        histories = np.zeros(len(stream), np.int64)
        for n in range(1, self.order + 1):
            yield histories
            histories = np.append(-1, self._find_ngrams(n, histories, stream)[:-1])

    def _compute_probabilities(
        self, tokens: np.ndarray, histories_by_order: Iterable[np.ndarray]
    ) -> np.ndarray:
        probabilities = np.full(len(tokens), 1 / self.vocabulary_size)
        for n, histories in enumerate(histories_by_order, 1):
            indices = self._find_ngrams(n, histories, tokens)
            probabilities *= np.where(histories >= 0, self.tables[f"spare{n}"][histories], 1)
            probabilities += np.where(indices >= 0, self.tables[f"shares{n}"][indices], 0)
        return probabilities

    def _find_ngrams(self, n: int, histories: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Return the index of each (history, token) among the keys of order `n`, or -1."""
        keys = self.tables[f"keys{n}"]
        query_keys = histories * self.vocabulary_size + tokens
        indices = keys.searchsorted(query_keys).clip(max=len(keys) - 1)
        return np.where(keys[indices] == query_keys, indices, -1)


def _estimate_discounts(counts: Int[np.ndarray, "ngrams"]) -> Float[np.ndarray, "4"]:
    """Return D(0) to D(3), from the number n_k of n-grams that have count k.

    D(k) = k - (k + 1) * Y * n_k+1 / n_k, where Y = n_1 / (n_1 + 2 n_2).
    """
    n = np.bincount(counts.clip(max=5), minlength=5)[1:5]
    if n.all():
        k = np.arange(1, 4)
        estimates = k - (k + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:-1]
        if (estimates > 0).all():
            return np.append(0, estimates)
    return np.array(DEFAULT_DISCOUNTS)  # the text is too short to estimate them
