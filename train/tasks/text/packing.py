"""Sequence packing: windows of text, placed end to end in rows of one length."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from operator import sub
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Int

from ....models.layers.packing import Packed
from ...data.ragged import Ids, RaggedArray, concatenate_ranges
from ...data.text.examples import Text
from ...data.text.lexicon import InputMapper
from ...data.text.windows import Windows, create_pair_windows, create_windows, truncate_to_window
from .network import TextNetwork

MIN_TOKENS_PER_SLOT = 4  # a training row has at most one window for each this many tokens
MIN_TRAINING_ROW_LENGTH = 64
SHORT_INFERENCE_ROW_LENGTH = 128
ROWS_PER_CHUNK = 256  # built at once during iteration


class WindowedTexts(NamedTuple):
    """Tokenized texts in windows, ready to be packed.

    Attributes:
        windows: The windows.
        reading: The map from their token IDs to model inputs.
        words: For texts encoded by word, each word's index in `windows.tokens.items`.
        truncated_count: The number of examples that were truncated.
    """

    windows: Windows
    input_mapper: InputMapper
    word_indices: Ids
    truncated_count: int = 0


class PackedRows(NamedTuple):
    """Model inputs, and the origin of each slot and token. Padding has the index -1."""

    packed: Packed
    window_indices: Int[np.ndarray, "rows slots"]
    token_indices: Int[np.ndarray, "rows length"]  # into `windows.tokens.items`


def create_text_windows(
    model: TextNetwork, texts: Sequence[Text], *, by_word: bool = False, truncate: bool = False
) -> WindowedTexts:
    """Tokenize `texts`, and divide them into windows that `model` can read.

    Args:
        model: The model, for its vocabulary and its window length.
        texts: Single texts, or pairs.
        by_word: Encode each text's `words`, in overlapping windows, and locate each word.
        truncate: Keep only one window of each example.
    """
    lexicon, length = model.lexicon, model.card.window
    if by_word:
        encoded = lexicon.encode([text.words for text in texts])
    else:
        encoded = lexicon.encode([part for text in texts for part in text.texts])
    is_pair = len(texts[0].texts) == 2
    tokens = encoded.tokens
    if truncate:
        tokens = truncate_to_window(tokens, lexicon, length, pairs=is_pair)
    is_truncated = (tokens.sizes < encoded.tokens.sizes).reshape(len(texts), -1).any(1)
    if is_pair:
        windows = create_pair_windows(tokens, lexicon, length)
    else:
        windows = create_windows(tokens, lexicon, length, overlap=by_word)
    word_indices = windows.token_positions
    if encoded.word_starts is not None:
        word_indices = word_indices[encoded.word_starts]
    input_mapper = model.create_input_mapper(encoded.unseen)
    return WindowedTexts(windows, input_mapper, word_indices, int(is_truncated.sum()))


def pack_best_fit(
    order: Ids, sizes: Int[np.ndarray, "texts sides"], capacities: tuple[int, ...], slot_count: int
) -> RaggedArray:
    """Return the texts of each row, by best-fit bin packing.

    Args:
        order: The indices of the texts. Each in turn goes to the fullest row that can hold it.
        sizes: The tokens of each text, on its one side or on each of two.
        capacities: The tokens that a row holds on each side.
        slot_count: The most texts in a row.
    """
    row_indices: list[int] = []
    text_counts: list[int] = []  # of each row
    open_rows: list[tuple[int, ...]] = []  # sorted (free tokens on each side..., row index)
    for size in sizes[order].tolist():
        index = bisect_left(open_rows, tuple(size))
        while index < len(open_rows) and open_rows[index][-2] < size[-1]:  # second side too full
            index = bisect_left(open_rows, (open_rows[index][0], size[-1]), index)
        if index < len(open_rows):
            *free_tokens, row = open_rows.pop(index)
        else:
            free_tokens, row = capacities, len(text_counts)
            text_counts.append(0)
        text_counts[row] += 1
        row_indices.append(row)
        remaining = tuple(map(sub, free_tokens, size, strict=True))
        if text_counts[row] < slot_count and min(remaining) > 2:  # more than the special tokens
            insort(open_rows, (*remaining, row))
    return RaggedArray.from_row_ids(order, np.array(row_indices), len(text_counts))


class RowPacking:
    """An assignment of windows to rows, from which the rows are built on demand.

    Attributes:
        texts: The windows.
        row_windows: The indices of the windows in each row.
        row_length: The tokens in a row, padding included.
        slot_count: The most windows in a row.
    """

    def __init__(
        self, texts: WindowedTexts, row_windows: RaggedArray, row_length: int, slot_count: int
    ) -> None:
        self.texts = texts
        self.row_windows = row_windows
        self.row_length = row_length
        self.slot_count = slot_count
        self._window_sizes = texts.windows.tokens.sizes

    @classmethod
    def from_order(cls, texts: WindowedTexts, order: Ids, row_length: int, slot_count: int) -> Self:
        """Pack the windows of `texts` that `order` lists, in that order, by best fit."""
        sizes = texts.windows.tokens.sizes[:, None]
        return cls(
            texts, pack_best_fit(order, sizes, (row_length,), slot_count), row_length, slot_count
        )

    @classmethod
    def for_training(cls, texts: WindowedTexts, seed: int, row_length: int | None = None) -> Self:
        """Pack the windows of `texts` in an order drawn from `seed`.

        By default `row_length` is as short as the longest window allows, since the cost of
        attention is quadratic in it.
        """
        sizes = texts.windows.tokens.sizes
        row_length = row_length or max(MIN_TRAINING_ROW_LENGTH, -(-int(sizes.max()) // 16) * 16)
        order = np.random.default_rng(seed).permutation(len(sizes))
        max_slots = min(row_length // MIN_TOKENS_PER_SLOT, 2 + int(2 * row_length / sizes.mean()))
        packing = cls.from_order(texts, order, row_length, max_slots)
        packing.slot_count = int(packing.row_windows.sizes.max())
        return packing

    def __len__(self) -> int:
        return len(self.row_windows.starts) - 1

    def __iter__(self) -> Iterator[PackedRows]:
        for start in range(0, len(self), ROWS_PER_CHUNK):
            yield from self.list_rows(np.arange(start, min(start + ROWS_PER_CHUNK, len(self))))

    def list_rows(self, row_indices: Ids) -> list[PackedRows]:
        """Return the rows at `row_indices` separately, each without the leading axis."""
        leaves, structure = jax.tree.flatten(self.take(row_indices))
        return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]

    def take(self, row_indices: Ids) -> PackedRows:
        """Return the rows at `row_indices` as one batch."""
        windows, mapper = self.texts.windows, self.texts.input_mapper
        row_windows = self.row_windows.take(row_indices)

        # For each window in the batch: its row, its slot, and its offset in the row.
        window_indices = row_windows.items
        rows = row_windows.row_ids
        slots = concatenate_ranges(np.zeros_like(row_indices), row_windows.sizes)
        sizes = self._window_sizes[window_indices]
        batch_offsets = sizes.cumsum() - sizes
        offsets = batch_offsets - batch_offsets[row_windows.starts[rows]]

        # For each token in the batch: its index in the flattened output, and its origin.
        flat_indices = concatenate_ranges(rows * self.row_length + offsets, sizes)
        positions = concatenate_ranges(np.zeros_like(sizes), sizes)
        token_indices = concatenate_ranges(windows.tokens.starts[window_indices], sizes)
        is_second_text = positions >= windows.first_segment_lengths[window_indices].repeat(sizes)

        def scatter_tokens(values: Ids, padding: int = 0) -> np.ndarray:
            array = np.full((len(row_indices), self.row_length), padding, values.dtype)
            array.ravel()[flat_indices] = values
            return array

        def scatter_slots(values: Ids, padding: int = 0) -> np.ndarray:
            array = np.full((len(row_indices), self.slot_count), padding, np.int32)
            array[rows, slots] = values
            return array

        ids = scatter_tokens(windows.tokens.items[token_indices])
        packed = Packed(
            mapper.map_targets(ids),
            scatter_tokens(slots.repeat(sizes).astype(np.int32), -1),
            scatter_tokens(positions.astype(np.int32)),
            scatter_tokens(is_second_text.astype(np.int32)),
            scatter_slots(offsets),
            mapper.get_spellings(ids),
        )
        return PackedRows(
            packed, scatter_slots(window_indices, -1), scatter_tokens(token_indices, -1)
        )


def iter_inference_packings(texts: WindowedTexts, max_length: int) -> Iterator[RowPacking]:
    """Yield a packing of the short windows of `texts`, and then one of the long windows.

    Row lengths are powers of 2 or `max_length`, so that few shapes are compiled.
    """
    sizes = texts.windows.tokens.sizes
    order = np.argsort(-sizes, kind="stable")
    long_length = max(SHORT_INFERENCE_ROW_LENGTH, 1 << int(sizes.max() - 1).bit_length())
    row_lengths = {min(SHORT_INFERENCE_ROW_LENGTH, max_length), min(long_length, max_length)}
    previous_length = 0
    for row_length in sorted(row_lengths):
        selected = order[(sizes[order] > previous_length) & (sizes[order] <= row_length)]
        if selected.size:
            slot_count = max(1, row_length // max(8, previous_length))
            yield RowPacking.from_order(texts, selected, row_length, slot_count)
        previous_length = row_length
