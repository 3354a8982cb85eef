"""Sequence packing for pairs: a source and its target take the same slot of the same row."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ....models.layers.packing import Packed, shift_tokens
from ....models.text.translator import Translator
from ...data.ragged import Ids, RaggedArray
from ...data.text.lexicon import InputMapper, Lexicon
from ...data.text.windows import Windows
from ..text.packing import MIN_TOKENS_PER_SLOT, RowPacking, WindowedTexts, pack_best_fit
from .encoding import TokenPairs

MIN_ROW_LENGTH = 64
MAX_PACKED_LENGTH = 1024  # only a single longer text makes a longer row


class PackedPairs(NamedTuple):
    source: Packed
    target: Packed


class PairRows:
    """An assignment of the pairs in `tokens` to rows, whose two sides have these `row_lengths`.

    Attributes:
        members: The indices of the pairs in each row.
        sources: The packing of their sources.
        targets: The packing of their targets.
    """

    def __init__(self, tokens: TokenPairs, lexicon: Lexicon, row_lengths: tuple[int, int]) -> None:
        sizes = tokens.sizes
        order = np.argsort(-sizes.sum(1), kind="stable")  # short pairs then fill the gaps
        slot_count = min(row_lengths) // MIN_TOKENS_PER_SLOT
        self.row_pairs = pack_best_fit(order, sizes, row_lengths, slot_count)

        def pack_side(side: RaggedArray, row_length: int) -> RowPacking:
            indices = np.arange(len(sizes))
            windows = Windows(side, indices, side.sizes, indices)  # one for each text
            texts = WindowedTexts(windows, InputMapper(lexicon, (), False), indices)
            return RowPacking(texts, self.row_pairs, row_length, slot_count)

        self.sources = pack_side(tokens.sources, row_lengths[0])
        self.targets = pack_side(tokens.targets, row_lengths[1])

    @classmethod
    def for_training(cls, tokens: TokenPairs, lexicon: Lexicon) -> Self:
        """Pack `tokens` in the shortest rows whose sides are in the ratio of their token counts."""
        sizes = tokens.sizes
        max_sizes = sizes.max(0)
        ratios = sizes.sum(0) / sizes[:, 1].sum()  # to the target side
        target_length = max(MIN_ROW_LENGTH, *(max_sizes / ratios))
        # Summaries are far shorter than their sources, and attention is quadratic in the row.
        lengths = np.minimum(target_length * ratios, MAX_PACKED_LENGTH)
        lengths = 8 * np.maximum(np.round(lengths / 8), -(-max_sizes // 8))
        return cls(tokens, lexicon, (int(lengths[0]), int(lengths[1])))

    @classmethod
    def for_scoring(cls, tokens: TokenPairs, lexicon: Lexicon) -> Self:
        """Pack `tokens` in rows whose length is a power of 2, so that few shapes are compiled."""
        length = max(MIN_ROW_LENGTH, 1 << int(tokens.sizes.max() - 1).bit_length())
        return cls(tokens, lexicon, (length, length))

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[PackedPairs]:
        for source, target in zip(self.sources, self.targets, strict=True):
            yield PackedPairs(source.packed, target.packed)

    def take(self, row_indices: Ids) -> PackedPairs:
        """Return the rows at `row_indices` as one batch."""
        return PackedPairs(
            self.sources.take(row_indices).packed, self.targets.take(row_indices).packed
        )

    def unpack_slots(self, values: Float[np.ndarray, "rows slots"]) -> Float[np.ndarray, "pairs"]:
        """Return the `values` of the occupied slots, in the order of the pairs."""
        is_occupied = np.arange(values.shape[1]) < self.row_pairs.sizes[:, None]
        return values[is_occupied][np.argsort(self.row_pairs.items)]


def get_next_tokens(target: Packed, end_id: int) -> Int[Array, "rows length"]:
    """Return the token after each in `target`: `end_id` after a text's last, and -1 at padding."""
    next_tokens = jnp.where(target.has_neighbor(1), shift_tokens(target.tokens, 1), end_id)
    return jnp.where(target.segment_ids < 0, -1, next_tokens)


def compute_pair_losses(
    module: Translator, batch: PackedPairs, end_id: int
) -> Float[Array, "rows slots"]:
    """Return -log p(target | source) under `module`, for each slot of `batch`, with `end_id`."""
    features = module.features(batch.source, batch.target)
    token_losses = module.softmax.compute_losses(features, get_next_tokens(batch.target, end_id))
    sum_by_slot = jax.vmap(jax.ops.segment_sum, (0, 0, None))
    return sum_by_slot(token_losses, batch.target.segment_ids, batch.target.first_indices.shape[1])
