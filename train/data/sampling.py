"""The order of training examples, which is a function of the seed and the position only."""

import math
from functools import lru_cache

import numpy as np
from jaxtyping import Int


class Sampler:
    """An infinite stream of shuffled epochs, so that no batch is short and no example is dropped.

    Args:
        labels: The class index of each example.
        seed: Determines the order of every epoch.
        balance: Give each epoch equally many examples of every class. Rare classes repeat, and
            common ones are resampled for each epoch.
    """

    def __init__(self, labels: Int[np.ndarray, "examples"], seed: int, *, balance: bool) -> None:
        self.labels = labels
        self.seed = seed
        self.balance = balance
        self._get_epoch_order = lru_cache(maxsize=4)(self._shuffle_epoch)

    @classmethod
    def create_uniform(cls, example_count: int, seed: int) -> Sampler:
        """Return a sampler of `example_count` examples, without class balancing."""
        return cls(np.zeros(example_count, int), seed, balance=False)

    def take(self, positions: Int[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
        """Return the example index at each of `positions` in the stream."""
        epochs, offsets = np.divmod(positions, len(self.labels))
        distinct_epochs = set(epochs.tolist())
        if len(distinct_epochs) == 1:
            return self._get_epoch_order(distinct_epochs.pop())[offsets]
        indices = np.empty(len(positions), np.int64)
        for epoch in sorted(distinct_epochs):
            in_epoch = epochs == epoch
            indices[in_epoch] = self._get_epoch_order(epoch)[offsets[in_epoch]]
        return indices

    def _shuffle_epoch(self, epoch: int) -> Int[np.ndarray, "examples"]:
        rng = np.random.default_rng([self.seed, epoch])
        order = rng.permutation(len(self.labels))
        if not self.balance:
            return order
        classes = np.unique(self.labels)
        class_size = math.ceil(len(order) / len(classes))
        class_samples = [
            np.resize(order[self.labels[order] == label], class_size) for label in classes
        ]
        return rng.permutation(np.concatenate(class_samples))[: len(order)]
