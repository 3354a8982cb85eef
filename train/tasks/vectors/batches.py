"""Training batches for word vectors, each a function of the seed and the step.

A step reads `SPANS_PER_STEP` spans from across the corpus, subsamples their words, splits them
into short segments, and shuffles those into many small SGD updates.
"""

import math
from functools import lru_cache

import jax
import numpy as np
from jaxtyping import Int

from ....models.layers.tables import ABSENT_ROW
from ....models.text.word2vec import WordSegments
from ...config.settings import Settings
from ...data.ragged import Ids, RaggedArray, concatenate_ranges
from ...data.text.corpus import Corpus, Vocabulary
from ...engine.sparse import Updates
from .sampling import WordSampler

SPAN_LENGTH = 8192  # consecutive tokens in one read
SPANS_PER_STEP = 16
ROWS_PER_PIECE = 4  # a word of n characters has 4n - 5 rows by default, so padding is small
SHARED_FIELDS = (
    "noise",
    "subword_chunks",
    "chunk_word_indices",
)  # the fields of `WordSegments` with no segment axis


def get_segment_length(window: int) -> int:
    """Return the number of tokens in a segment, for the context radius `window`."""
    return 32 * math.ceil(window / 8)


class WordBatches:
    """The batches of a corpus.

    Attributes:
        segment_length: The number of tokens in a segment.
        segments_per_update: The number of segments in one SGD update.
        steps_per_epoch: The number of steps in which every span is read once.
    """

    def __init__(
        self,
        corpus: Corpus,
        vocabulary: Vocabulary,
        settings: Settings,
        subword_rows: RaggedArray | None,
    ) -> None:
        """Prepare the sampling tables and the array shapes.

        Args:
            corpus: The training text.
            vocabulary: The words to train. Other words are dropped.
            settings: The run's settings, with their defaults.
            subword_rows: For fastText, each word's rows in the input table.
        """
        assert settings.batch_size and settings.negatives is not None
        self.segment_length = get_segment_length(settings.window or 1)
        self.segments_per_update = math.ceil(settings.batch_size / self.segment_length)
        self._span_count = math.ceil(corpus.token_count / SPAN_LENGTH)
        self.steps_per_epoch = math.ceil(self._span_count / SPANS_PER_STEP)
        self._corpus = corpus
        self._seed = settings.seed
        self._vocabulary_ids = vocabulary.get_ids(corpus.full_vocabulary.words)
        self._sampler = WordSampler(vocabulary.counts, settings.sample or 0, settings.negatives)
        self._get_span_order = lru_cache(2)(self._shuffle_spans)

        # Wide vectors need more negatives, unless shared n-grams constrain them.
        width_factor = 1 if subword_rows else math.ceil((settings.dim or 1) / 200)
        self._negative_count = (
            self._sampler.shared_negative_count
            * math.ceil(self.segments_per_update / 32)
            * width_factor
        )

        # Every step is padded to the same number of updates, to avoid recompilation.
        max_token_count = min(corpus.token_count, SPAN_LENGTH * SPANS_PER_STEP)
        max_segment_count = max_token_count // self.segment_length + 2 * SPANS_PER_STEP
        self._max_update_count = math.ceil(max_segment_count / self.segments_per_update)

        self._subword_pieces = _SubwordPieces(subword_rows) if subword_rows else None
        self._min_piece_count = 0
        if subword_rows:
            first_pieces = self._create_segments(0)[0].subword_chunks
            assert first_pieces is not None
            self._min_piece_count = int(1.05 * first_pieces.shape[1])

    def __call__(self, step: int, rows: np.ndarray) -> Updates:
        """Return the updates of `step`, with the segments of each that `rows` index.

        An index of `segments_per_update` or more selects a segment of padding.
        """
        segments, update_count = self._create_segments(step)
        selected = {
            name: array.take(rows, 1, mode="clip")  # the last segment is padding
            for name, array in segments._asdict().items()
            if name not in SHARED_FIELDS and array is not None
        }
        padded = jax.tree.map(self._pad_updates, segments._replace(**selected))
        return Updates(padded, SHARED_FIELDS, update_count)

    def _create_segments(self, step: int) -> tuple[WordSegments, int]:
        """Return all segments of `step`, grouped into updates, and the number of updates."""
        rng = np.random.default_rng([self._seed, step])
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        spans = self._get_span_order(epoch)[step_in_epoch :: self.steps_per_epoch].tolist()
        tokens = np.concatenate([self._read_span(span, rng) for span in spans])
        tokens = tokens[(tokens[:, :, 1] >= 0).any(1)]  # drops segments that are all padding

        update_count = math.ceil(len(tokens) / self.segments_per_update)
        updates = _create_padding(
            max(update_count, 1), self.segments_per_update + 1, self.segment_length
        )
        updates[np.divmod(rng.permutation(len(tokens)), self.segments_per_update)] = tokens
        negatives = self._sampler.draw_negatives(
            (len(updates), self.segment_length, self._negative_count), rng
        )
        weights = np.ones(updates.shape[:2], np.float32)
        segments = WordSegments(updates[..., 0], updates[..., 1], negatives, weights)
        if self._subword_pieces:
            segments = self._subword_pieces.add_pieces(segments, self._min_piece_count)
        return segments, update_count

    def _shuffle_spans(self, epoch: int) -> Ids:
        return np.random.default_rng([self._seed, epoch, 1]).permutation(self._span_count)

    def _read_span(
        self, span_index: int, rng: np.random.Generator
    ) -> Int[np.ndarray, "segments length 2"]:
        """Return one span's subsampled (word id, line index) pairs, as segments."""
        tokens = self._corpus.read_tokens(span_index * SPAN_LENGTH, SPAN_LENGTH)
        word_ids = self._vocabulary_ids[tokens[:, 0]]
        tokens[:, 0] = word_ids
        tokens = tokens.compress(self._sampler.draw_keep_mask(word_ids, rng), 0)
        # A random offset moves the segment boundaries in each epoch.
        offset = int(rng.integers(self.segment_length))
        segment_count = (offset + len(tokens)) // self.segment_length + 1
        segments = _create_padding(segment_count, self.segment_length)
        segments.reshape(-1, 2)[offset : offset + len(tokens)] = tokens
        return segments

    def _pad_updates(self, array: np.ndarray) -> np.ndarray:
        padded = np.zeros((self._max_update_count, *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        return padded


def _create_padding(*shape: int) -> Int[np.ndarray, "*shape 2"]:
    """Return padding tokens, which have the word id 0 and the line index -1."""
    tokens = np.zeros((*shape, 2), np.int32)
    tokens[..., 1] = -1
    return tokens


class _SubwordPieces:
    """Each word's rows in fastText's input table, in fixed-size pieces of `ROWS_PER_PIECE`."""

    def __init__(self, subword_rows: RaggedArray) -> None:
        self._piece_counts = -(-subword_rows.sizes // ROWS_PER_PIECE)
        self._piece_starts = self._piece_counts.cumsum() - self._piece_counts
        shape = self._piece_counts.sum() + 1, ROWS_PER_PIECE  # the last piece is padding
        self._pieces = np.full(shape, ABSENT_ROW, np.int32)
        indices = concatenate_ranges(ROWS_PER_PIECE * self._piece_starts, subword_rows.sizes)
        self._pieces.ravel()[indices] = subword_rows.items

    def add_pieces(self, segments: WordSegments, min_piece_count: int) -> WordSegments:
        """Return `segments` with the pieces of each update's distinct words.

        The piece axis is padded to `min_piece_count`, plus a multiple of a quarter of that if
        necessary, because each new length causes a compilation.
        """
        words = np.asarray(segments.words).reshape(len(segments.words), -1)
        order = words.argsort(1)
        sorted_words = np.take_along_axis(words, order, 1)
        is_first = np.diff(sorted_words, axis=1, prepend=-1) > 0
        ranks = is_first.cumsum(1, np.int32) - 1  # among the update's distinct words
        distinct_indices = np.empty(words.shape, np.int32)
        np.put_along_axis(distinct_indices, order, ranks, 1)

        piece_counts = self._piece_counts[sorted_words] * is_first
        update_piece_counts = piece_counts.sum(1)
        increment = max(1, min_piece_count // 4)
        excess = max(0, update_piece_counts.max() - min_piece_count)
        padded_count = min_piece_count + increment * math.ceil(excess / increment)
        is_used = np.arange(padded_count) < update_piece_counts[:, None]
        piece_counts = piece_counts[is_first]

        piece_indices = np.full(is_used.shape, -1)
        piece_starts = self._piece_starts[sorted_words[is_first]]
        piece_indices[is_used] = concatenate_ranges(piece_starts, piece_counts)
        piece_word_indices = np.zeros(is_used.shape, np.int32)
        piece_word_indices[is_used] = ranks[is_first].repeat(piece_counts)
        return segments._replace(
            subword_chunks=self._pieces.take(piece_indices, 0),
            chunk_word_indices=piece_word_indices,
            distinct_word_indices=distinct_indices.reshape(segments.words.shape),
        )
