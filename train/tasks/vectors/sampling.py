"""Subsampling of frequent words, and negative sampling (Mikolov et al., 2013)."""

import math

import numpy as np
from jaxtyping import Bool, Int

# Negatives are drawn per position, and shared between segments. This many serve up to 32
# segments and `negatives` up to 5.
BASE_SHARED_NEGATIVE_COUNT = 16


class WordSampler:
    """Draws word2vec's two kinds of random sample from the word frequencies.

    Attributes:
        shared_negative_count: The negatives to draw per position, for up to 32 segments.
    """

    def __init__(self, counts: Int[np.ndarray, "words"], sample: float, negatives: int) -> None:
        """Build the sampling tables.

        Args:
            counts: The frequency of each word.
            sample: The subsampling threshold t, or 0 to keep every word. A word of relative
                frequency f is kept with probability sqrt(t / f) + t / f.
            negatives: The number of negatives per prediction. They follow `counts ** 0.75`.
        """
        ratios = sample * counts.sum() / np.maximum(counts, 1)
        keep_probabilities = np.sqrt(ratios) + ratios if sample else np.ones(len(counts))
        # The extra entry is for the id -1, which is out of vocabulary.
        self._keep_probabilities = np.append(keep_probabilities, 0).astype(np.float32)
        self.shared_negative_count = BASE_SHARED_NEGATIVE_COUNT * math.ceil(negatives / 5)

        cumulative = np.cumsum(counts**0.75)
        cumulative *= (2**20 + 16 * len(counts)) / cumulative[-1]
        slot_counts = np.diff(cumulative.round().astype(int), prepend=0)
        self._unigram_table = np.repeat(np.arange(len(counts), dtype=np.int32), slot_counts)

    def draw_keep_mask(
        self, word_ids: Int[np.ndarray, "*shape"], rng: np.random.Generator
    ) -> Bool[np.ndarray, "*shape"]:
        """Return which of `word_ids` subsampling keeps, drawing from `rng`."""
        return rng.random(word_ids.shape, np.float32) < self._keep_probabilities[word_ids]

    def draw_negatives(
        self, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Int[np.ndarray, "*shape"]:
        """Return word ids of `shape` from the noise distribution, drawing from `rng`.

        The sample is systematic and then shuffled, so each word has nearly its expected count.
        """
        count = math.prod(shape)
        stride = (len(self._unigram_table) - 1) / max(1, count)
        slots = (np.arange(count) + rng.random()) * stride
        return rng.permutation(self._unigram_table[slots.astype(int)]).reshape(shape)
