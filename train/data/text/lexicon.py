"""Conversion between text and token ids: the `Lexicon` interface, and a word-level one."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from jaxtyping import Int, UInt8

from ..ragged import Ids, RaggedArray
from .tokenization import LINE_END, Block, TokenizedBlock, Tokenizer
from .tokenizer_json import serialize_standalone_tokenizer
from .unspaced import Segmenter, collect_unspaced_words, remove_cluster_spaces

UNKNOWN_TOKEN = "<unk>"
BOUNDARY_TOKEN = "</s>"
SPELLING_BYTES = 16  # including the begin-of-word and end-of-word bytes
TEXTS_PER_BATCH = 8192

TokenizerInputs = Sequence[str] | Sequence[Sequence[str]]  # raw texts, or each text's words


class EncodedTexts(NamedTuple):
    """The result of `Lexicon.encode`.

    Attributes:
        tokens: The token ids of each text, without start and end tokens.
        unseen: The out-of-vocabulary words. `unseen[i]` has the id `lexicon.size + i`, so that a
            character-level model can still read its spelling.
        word_starts: The index in `tokens.items` of each word's first token, if the texts were
            lists of words and a word can have several tokens.
    """

    tokens: RaggedArray
    unseen: Sequence[str] = ()
    word_starts: Ids | None = None


class Lexicon(Protocol):
    """A tokenizer with its vocabulary.

    Attributes:
        size: The number of token ids.
        start: The id of the token that precedes a text.
        end: The id of the token that follows a text.
        unit: What messages call one token, such as "word".
    """

    size: int
    start: int
    end: int
    unit: str

    def encode(self, texts: TokenizerInputs) -> EncodedTexts:
        """Return the token ids of each of `texts`."""
        ...

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of the tokens `ids`."""
        ...

    def to_files(self) -> dict[str, bytes]:
        """Return the files that a saved model stores, by name."""
        ...

    def create_standalone_files(self) -> dict[str, bytes]:
        """Return a tokenizer.json that produces a network's input, special tokens included."""
        ...


class WordList:
    """A word-level `Lexicon`, in which one boundary token both starts and ends a text.

    A literal `<unk>` in a text is the unknown token.
    """

    FILE = "words.json"
    start = 0
    end = 0
    unknown = 1

    def __init__(
        self, tokenizer: Tokenizer, words: Sequence[str], *, segments_input: bool = False
    ) -> None:
        """Create the vocabulary `words`, for texts that `tokenizer` splits.

        With `segments_input`, `encode` splits unsegmented script into the longest `words`.
        """
        self.tokenizer = tokenizer
        self.segments_input = segments_input
        self.words = list(dict.fromkeys([BOUNDARY_TOKEN, UNKNOWN_TOKEN, *words]))
        self.index = {word: word_id for word_id, word in enumerate(self.words)}
        self.size = len(self.words)
        self.unit = "token" if tokenizer.kind == "unspaced" else "word"

    @classmethod
    def from_json(cls, content: bytes) -> WordList:
        """Parse the `content` of the file that `to_files` returns."""
        saved = json.loads(content)
        tokenizer = msgspec.convert(saved["tokenizer"], Tokenizer)
        return cls(tokenizer, saved["words"], segments_input="segments_input" in saved)

    def to_files(self) -> dict[str, bytes]:
        saved = {"tokenizer": asdict(self.tokenizer), "words": self.words}
        if self.segments_input:  # omitted otherwise, so that equal vocabularies have equal files
            saved["segments_input"] = True
        return {self.FILE: json.dumps(saved).encode()}

    def create_standalone_files(self) -> dict[str, bytes]:
        description = {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": {"type": "Lowercase"} if self.tokenizer.lowercase else None,
            "pre_tokenizer": {
                "type": "Split",
                "pattern": {"Regex": self.tokenizer.pattern},
                "behavior": "Removed",
                "invert": True,
            },
            "model": {"type": "WordLevel", "vocab": self.index, "unk_token": UNKNOWN_TOKEN},
        }
        enclosing_tokens = (BOUNDARY_TOKEN, self.start), (BOUNDARY_TOKEN, self.end)
        return serialize_standalone_tokenizer(description, enclosing_tokens)

    def encode(self, texts: TokenizerInputs) -> EncodedTexts:
        unseen_ids: dict[str, int] = {}

        def get_id(word: str) -> int:
            word_id = self.index.get(word)
            if word_id is None:
                return unseen_ids.setdefault(word, self.size + len(unseen_ids))
            return word_id

        if self.segments_input and texts and isinstance(texts[0], str):
            texts = [self._segmenter.segment_text(str(text)) for text in texts]
        batches = [RaggedArray.from_lists([])]
        for block in _tokenize_texts(texts, self.tokenizer):
            ids = np.fromiter(map(get_id, block.distinct), np.int32)[block.codes]
            lengths = np.bincount(block.lines, minlength=block.line_count)
            batches.append(RaggedArray.from_sizes(ids, lengths))
        return EncodedTexts(RaggedArray.concatenate(batches), list(unseen_ids))

    def decode(self, ids: Sequence[int]) -> str:
        text = " ".join(LINE_END if word_id == self.end else self.words[word_id] for word_id in ids)
        if self.tokenizer.kind == "unspaced":
            text = remove_cluster_spaces(text)
        return LINE_END.join(line.strip() for line in text.split(LINE_END))

    def get_separator(self, left: str, right: str) -> str:
        """Return what `decode` would put between the texts `left` and `right`."""
        boundary = f"{left[-1:]} {right[:1]}"
        if self.tokenizer.kind == "unspaced":
            boundary = remove_cluster_spaces(boundary)
        return " " if len(boundary.split()) == 2 else ""

    @cached_property
    def _segmenter(self) -> Segmenter:
        return Segmenter(frozenset(collect_unspaced_words(self.words)))

    @cached_property
    def spelling_table(self) -> UInt8[np.ndarray, "words bytes"]:
        """The input of a character-level model for each of `words`."""
        return encode_spellings(self.words)


def _tokenize_texts(texts: TokenizerInputs, tokenizer: Tokenizer) -> Iterator[TokenizedBlock]:
    for start in range(0, len(texts), TEXTS_PER_BATCH):
        batch = texts[start : start + TEXTS_PER_BATCH]
        if isinstance(batch[0], str):
            block: Block = "".join(str(text).replace(LINE_END, " ") + LINE_END for text in batch)
        else:  # a word that normalizes to nothing still needs a token, to align with its tag
            block = [
                [word if tokenizer.normalize(word) else UNKNOWN_TOKEN for word in words]
                for words in batch
            ]
        yield tokenizer(block)


def count_words(texts: TokenizerInputs, tokenizer: Tokenizer) -> Counter[str]:
    """Return the frequency of each word in `texts`, as `tokenizer` splits them."""
    counts: Counter[str] = Counter()
    for block in _tokenize_texts(texts, tokenizer):
        counts.update(dict(zip(block.distinct, np.bincount(block.codes).tolist(), strict=True)))
    return counts


def encode_spellings(words: Sequence[str]) -> UInt8[np.ndarray, "words bytes"]:
    """Return each of `words` in UTF-8, between the bytes 0xFE and 0xFF, which UTF-8 never uses.

    Rows are zero-padded to `SPELLING_BYTES`. A longer word keeps its first and last bytes.
    """
    half = SPELLING_BYTES // 2
    delimited = (b"\xfe" + word.encode(errors="replace") + b"\xff" for word in words)
    rows = (
        row.ljust(SPELLING_BYTES, b"\0") if len(row) <= SPELLING_BYTES else row[:half] + row[-half:]
        for row in delimited
    )
    return np.frombuffer(b"".join(rows), np.uint8).reshape(-1, SPELLING_BYTES)


class InputMapper:
    """Maps the ids from `Lexicon.encode` to a model's inputs and targets."""

    def __init__(self, lexicon: Lexicon, unseen: Sequence[str], with_spellings: bool) -> None:
        """`unseen` is from `lexicon.encode`. `with_spellings` is for character-level models."""
        self.unseen = unseen
        self._vocabulary_size = lexicon.size
        self._spellings = None
        if with_spellings:
            assert isinstance(lexicon, WordList)
            self._spellings = np.concatenate([lexicon.spelling_table, encode_spellings(unseen)])

    def map_targets(self, ids: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """Return `ids` with each out-of-vocabulary word replaced by the unknown token."""
        return np.where(ids < self._vocabulary_size, ids, WordList.unknown).astype(np.int32)

    def get_spellings(
        self, ids: Int[np.ndarray, "*shape"]
    ) -> UInt8[np.ndarray, "*shape bytes"] | None:
        """Return the spelling of each of `ids`, or None without `with_spellings`."""
        return None if self._spellings is None else self._spellings[ids]

    def map_inputs(self, ids: Int[np.ndarray, "*shape"]) -> np.ndarray:
        """Return a language model's input for `ids`: their spellings, or else their targets."""
        return self.map_targets(ids) if self._spellings is None else self._spellings[ids]
