"""Splitting or truncating tokenized texts into windows that fit a model's context length."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...common.errors import ExemplaxError
from ..ragged import Ids, RaggedArray, concatenate_ranges
from .lexicon import Lexicon
from .special_tokens import SpecialTokens
from .subwords import Subwords

type _Ranges = tuple[Ids, Ids]  # a start index and a length for each window


class Windows(NamedTuple):
    """Model inputs. A text that exceeds the context length has several.

    Attributes:
        tokens: Each window's token ids, including its start and end tokens.
        text_indices: The index of each window's example.
        first_parts: The number of tokens with type id 0 in each window. The rest have type id 1.
        token_positions: For each token of the texts, the index in `tokens.items` at which its
            output is read. It is empty for pairs.
    """

    tokens: RaggedArray
    text_indices: Ids
    first_segment_lengths: Ids
    token_positions: Ids

    @property
    def weights(self) -> Float[np.ndarray, "windows"]:
        """Each window's weight in its example. It is uniform, since their lengths are equal."""
        return (1 / np.bincount(self.text_indices)[self.text_indices]).astype(np.float32)


def create_windows(
    texts: RaggedArray, lexicon: Lexicon, length: int, *, overlap: bool = False
) -> Windows:
    """Split each text evenly into windows, without dropping any token.

    Args:
        texts: The token ids of each text.
        lexicon: Provides the start and end tokens.
        length: The maximum length of a window, including those two.
        overlap: Whether windows include a margin on each side, so that every token has context.
    """
    capacity = length - 2
    margin = capacity // 4 if overlap else 0
    sizes = texts.sizes
    window_counts = np.where(sizes <= capacity, 1, -(-sizes // (capacity - 2 * margin)))
    text_indices, window_indices = _enumerate_windows(window_counts)
    text_sizes = sizes[text_indices]
    chunk_starts, chunk_stops = _get_chunk_bounds(
        text_sizes, window_indices, window_counts[text_indices]
    )
    starts = (chunk_starts - margin).clip(0)
    stops = np.minimum(chunk_stops + margin, text_sizes)
    ranges = texts.starts[text_indices] + starts, stops - starts
    tokens = _add_special_tokens(texts, lexicon, [ranges])
    token_positions = concatenate_ranges(
        tokens.starts[:-1] + 1 + chunk_starts - starts, chunk_stops - chunk_starts
    )
    return Windows(tokens, text_indices, tokens.sizes, token_positions)


def create_pair_windows(texts: RaggedArray, lexicon: Lexicon, length: int) -> Windows:
    """Split pairs into windows of up to `length` tokens, with the special tokens of `lexicon`.

    Rows `2i` and `2i + 1` of `texts` are pair `i`. Each window has one chunk of both texts, and
    the text with fewer chunks cycles through them.
    """
    separator_count, has_type_ids = _get_pair_layout(lexicon)
    capacity = length - 2 - separator_count
    sizes = texts.sizes.reshape(-1, 2).T
    first_capacities = np.minimum(sizes[0], np.maximum(capacity // 2, capacity - sizes[1]))
    capacities = np.stack([first_capacities, capacity - first_capacities]).clip(1)
    chunk_counts = (-(-sizes // capacities)).clip(1)
    pair_indices, window_indices = _enumerate_windows(chunk_counts.max(0))
    ranges: list[_Ranges] = []
    for side, counts in enumerate(chunk_counts[:, pair_indices]):
        starts, stops = _get_chunk_bounds(
            sizes[side, pair_indices], window_indices % counts, counts
        )
        ranges.append((texts.starts[2 * pair_indices + side] + starts, stops - starts))
    tokens = _add_special_tokens(texts, lexicon, ranges, separator_count)
    first_lengths = ranges[0][1] + 1 + separator_count if has_type_ids else tokens.sizes
    return Windows(tokens, pair_indices, first_lengths, pair_indices[:0])


def truncate_texts(texts: RaggedArray, max_lengths: Ids | int) -> RaggedArray:
    """Return the first `max_lengths` tokens of each of `texts`."""
    sizes = np.minimum(texts.sizes, max_lengths)
    return RaggedArray.from_sizes(texts.items[concatenate_ranges(texts.starts[:-1], sizes)], sizes)


def truncate_to_window(
    texts: RaggedArray, lexicon: Lexicon, length: int, *, pairs: bool
) -> RaggedArray:
    """Return `texts` truncated so that each fits in `length` with `lexicon`'s special tokens.

    With `pairs`, each two share a window and the longer is truncated first, as in transformers.
    """
    if not pairs:
        return truncate_texts(texts, length - 2)
    capacity = length - 2 - _get_pair_layout(lexicon)[0]
    first, second = texts.sizes.reshape(-1, 2).T
    shorter = np.minimum(np.minimum(first, second), capacity // 2)
    first_lengths = np.where(first <= second, shorter, capacity - shorter)
    return truncate_texts(texts, np.stack([first_lengths, capacity - first_lengths], 1).ravel())


def _get_pair_layout(lexicon: Lexicon) -> tuple[int, bool]:
    """Return the number of end tokens between two texts, and whether the second has type 1."""
    layout = SpecialTokens(lexicon.start, lexicon.end)
    if isinstance(lexicon, Subwords):
        layout = lexicon.special_tokens
    if layout.pair_separator_count is None:
        raise ExemplaxError(
            "The tokenizer's post_processor has a pair template that is not implemented. "
            "Pass single texts."
        )
    return layout.pair_separator_count, layout.has_pair_type_ids


def _enumerate_windows(window_counts: Ids) -> tuple[Ids, Ids]:
    """Return the index of each window's example, and the window's index within that example."""
    example_indices = np.repeat(np.arange(len(window_counts)), window_counts)
    return example_indices, concatenate_ranges(np.zeros_like(window_counts), window_counts)


def _get_chunk_bounds(sizes: Ids, chunk_indices: Ids, chunk_counts: Ids) -> tuple[Ids, Ids]:
    return sizes * chunk_indices // chunk_counts, sizes * (chunk_indices + 1) // chunk_counts


def _add_special_tokens(
    texts: RaggedArray, lexicon: Lexicon, ranges: list[_Ranges], separator_count: int = 1
) -> RaggedArray:
    """Return the `ranges` of `texts.items`, enclosed in the start and end tokens of `lexicon`.

    `separator_count` end tokens separate the two ranges of a pair.
    """
    # Append both special tokens, so that one gather builds every window.
    token_ids = np.append(texts.items, np.array([lexicon.start, lexicon.end], np.int32))
    ones = np.ones_like(ranges[0][0])
    start_token = ones * (len(token_ids) - 2), ones
    end_token = ones * (len(token_ids) - 1), ones
    parts = [start_token]
    for text_range in ranges[:-1]:
        parts += [text_range] + [end_token] * separator_count
    parts += [ranges[-1], end_token]
    starts, sizes = (np.stack(column, 1) for column in zip(*parts, strict=True))
    return RaggedArray.from_sizes(
        token_ids[concatenate_ranges(starts.ravel(), sizes.ravel())], sizes.sum(1)
    )
