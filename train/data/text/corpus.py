"""A corpus that is tokenized once and stored on disk as word ids, and its vocabulary."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from jaxtyping import Int

from ...common.errors import ExemplaxError, format_count, format_names
from ...common.progress import Progress, log_info
from ...common.threads import CPU_COUNT, map_ordered
from ...config.settings import Settings
from ..images.spool import Spool
from ..sources.items import Data
from .lines import LineReader
from .tokenization import Block, TokenizedBlock, Tokenizer, detect_tokenizer_kind
from .unspaced import ScriptStatistics

MAX_WORD_LENGTH = 100  # characters
_TOKENIZER_DESCRIPTIONS = {
    "whitespace": "at whitespace",
    "words": "into words, without punctuation",
    "unspaced": "into words and the characters of scripts without spaces, without punctuation",
}


@dataclass(frozen=True)
class Vocabulary:
    """Words and their frequencies. A word's id is its index in `words`."""

    words: list[str]
    counts: Int[np.ndarray, "words"]

    @cached_property
    def index(self) -> dict[str, int]:
        """The id of each word."""
        return dict(zip(self.words, range(len(self.words)), strict=True))

    def get_ids(self, words: Iterable[str]) -> Int[np.ndarray, "queries"]:
        """Return the id of each of `words`, or -1 for one that is out of vocabulary."""
        return np.array([self.index.get(word, -1) for word in words], np.int32)


class Corpus:
    """A tokenized corpus, stored in a temporary file as (word id, line index) pairs.

    Attributes:
        found: Every distinct word, in order of first occurrence. The stored ids index it.
        tokenizer: The tokenizer that `settings` request, or else the one that was detected.
        has_multi_word_line: Whether any word has a context to be predicted from.
        fingerprint: The token count and a digest of the content, as `run.json` records them.
    """

    def __init__(self, data: Data, settings: Settings) -> None:
        """Read `data` once, as `LineReader` does, with the tokenizer options in `settings`."""
        reader = LineReader(data, settings.read_options, boundaries=" \t\n")
        blocks = iter(reader)
        first_block = next(blocks, "")
        kind = settings.tokenizer or detect_tokenizer_kind(first_block)
        self.origins = reader.origins
        self.tokenizer = Tokenizer(kind, bool(settings.lowercase))
        self.token_count = 0
        self.line_count = 0
        self.has_multi_word_line = False
        self._spool = Spool()

        tasks = self._assign_tokenizers(
            chain([first_block], blocks), can_change=not settings.tokenizer
        )
        self.full_vocabulary, digest = self._store_tokens(
            map_ordered(_tokenize_block, tasks, buffer_size=CPU_COUNT)
        )
        word_count = format_count(self.token_count, "word")
        self.fingerprint = f"{word_count}, {digest}"

        source = format_names(self.origins) or "the data"
        if not self.token_count:
            raise ExemplaxError(
                "\n".join([f"There are no words in {source}.", *reader.format_omissions()])
            )
        log_info(
            f"Word vectors: {word_count} on {format_count(self.line_count, 'line')}, "
            f"from {source}, split {_TOKENIZER_DESCRIPTIONS[self.tokenizer.kind]}."
        )
        for omission in reader.format_omissions():
            log_info(omission)

    def _assign_tokenizers(
        self, blocks: Iterable[Block], *, can_change: bool
    ) -> Iterator[tuple[Tokenizer, Block]]:
        """Switch to `unspaced` once the text so far needs it. A corpus is read only once."""
        statistics = ScriptStatistics()
        for block in blocks:
            if can_change and isinstance(block, str) and self.tokenizer.kind != "unspaced":
                statistics.add_lines(block.splitlines())
                if statistics.is_unsegmented:
                    self.tokenizer = replace(self.tokenizer, kind="unspaced")
            yield self.tokenizer, block

    def _store_tokens(self, blocks: Iterable[TokenizedBlock]) -> tuple[Vocabulary, str]:
        """Write `blocks` to the spool. Return their distinct words, and the content's digest."""
        word_ids: dict[str, int] = {}
        counts = np.zeros(0, np.int64)
        digest = hashlib.sha256()
        progress = Progress("Reading", None, "words")
        for block in blocks:
            ids = np.array(
                [word_ids.setdefault(word, len(word_ids)) for word in block.distinct], np.int32
            )
            if len(word_ids) > len(counts):
                counts = np.pad(counts, (0, len(word_ids)))
            counts[ids] += np.bincount(block.codes, minlength=len(ids))
            line_indices = (block.lines.astype(np.int64) + self.line_count) % 2**31
            tokens = np.stack([ids[block.codes], line_indices], 1, dtype=np.int32, casting="unsafe")
            if len(tokens):
                self._spool.append(tokens)
                digest.update(tokens.data)
            self.token_count += len(tokens)
            self.line_count += block.line_count
            self.has_multi_word_line |= bool((line_indices[1:] == line_indices[:-1]).any())
            progress.advance(len(tokens))
        digest.update("\n".join(word_ids).encode())
        return Vocabulary(list(word_ids), counts[: len(word_ids)]), digest.hexdigest()[:16]

    def read_tokens(self, start: int, length: int) -> Int[np.ndarray, "tokens 2"]:
        """Return the word id and the line index of up to `length` tokens from index `start`."""
        tokens = np.empty((min(length, self.token_count - start), 2), np.int32)
        return self._spool.read_into(tokens, start * tokens.strides[0])

    def build_vocabulary(self, min_count: int, base: Vocabulary | None = None) -> Vocabulary:
        """Return the words that occur at least `min_count` times, the most frequent first.

        The words of `base` precede them and keep their ids. All counts are from this corpus.
        """
        words, counts = self.full_vocabulary.words, self.full_vocabulary.counts
        base_words = base.words if base else []
        base_ids = base.get_ids(words) if base else np.full(len(words), -1)
        is_new = base_ids < 0
        base_counts = np.zeros(len(base_words), np.int64)
        base_counts[base_ids[~is_new]] = counts[~is_new]

        frequent_ids = np.flatnonzero((counts >= min_count) & is_new)
        frequent_ids = frequent_ids[np.argsort(-counts[frequent_ids], kind="stable")]
        new_ids = [i for i in frequent_ids.tolist() if len(words[i]) <= MAX_WORD_LENGTH]
        if len(new_ids) < len(frequent_ids):
            long_words = format_count(len(frequent_ids) - len(new_ids), "word")
            log_info(f"Skipped {long_words} (longer than {MAX_WORD_LENGTH} characters).")

        kept_counts = np.concatenate([base_counts, counts[new_ids]])
        if np.count_nonzero(kept_counts) < 2:
            raise self._create_small_vocabulary_error(min_count)
        is_rare = (counts < min_count) & is_new
        size = format_count(len(kept_counts), "word")
        if base:
            size += f", {len(new_ids):,} of them new"
        log_info(
            f"Vocabulary: {size}. Skipped {is_rare.sum():,} (below min_count={min_count}), "
            f"which are {counts[is_rare].sum() / self.token_count:.1%} of the tokens."
        )
        return Vocabulary([*base_words, *(words[i] for i in new_ids)], kept_counts)

    def _create_small_vocabulary_error(self, min_count: int) -> ExemplaxError:
        words, counts = self.full_vocabulary.words, self.full_vocabulary.counts
        if min_count > 1:
            remedy = "Lower --min-count, or pass more text."
        else:
            remedy = "Pass more text, with spaces between its words."
        return ExemplaxError(
            f"Fewer than two words reach min_count={min_count}. The most frequent, "
            f"{words[counts.argmax()][:MAX_WORD_LENGTH]!r}, occurs "
            f"{format_count(counts.max(), 'time')}. {remedy}"
        )


def _tokenize_block(task: tuple[Tokenizer, Block]) -> TokenizedBlock:
    tokenizer, block = task
    return tokenizer(block)
