"""Character n-grams, hashed into buckets exactly as fastText does it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ragged import RaggedArray

FNV_OFFSET = np.uint32(2166136261)
FNV_PRIME = np.uint32(16777619)
SENTENCE_END = "</s>"  # fastText gives this word no n-grams


@dataclass(frozen=True)
class Ngrams:
    """Hashes the n-grams of `shortest` to `longest` characters into `buckets` buckets."""

    shortest: int
    longest: int
    buckets: int

    def __call__(self, words: Sequence[str]) -> RaggedArray:
        """Return, for each of `words`, the bucket of each n-gram of `<word>`.

        The hash is 32-bit FNV-1a over sign-extended UTF-8 bytes.
        """
        encoded = [
            b"" if word == SENTENCE_END else f"<{word}>".encode(errors="replace") for word in words
        ]
        text = np.frombuffer(b"".join(encoded), np.int8)
        # These three arrays have an entry for each character. 0b10 starts a continuation byte.
        offsets = np.flatnonzero(text.view(np.uint8) >> 6 != 0b10)
        byte_counts = np.diff(offsets, append=len(text))
        word_indices = np.searchsorted(np.cumsum([len(word) for word in encoded]), offsets, "right")
        padded_indices = np.concatenate([[-1], word_indices, [-1]])

        # An n-gram starts at every character, and each iteration extends all of them by one.
        last = np.arange(len(offsets))  # the index of each n-gram's last character
        hashes = np.full(len(offsets), FNV_OFFSET)
        bucket_parts = [hashes[:0]]
        word_index_parts = [word_indices[:0]]
        for length in range(1, self.longest + 1):
            for byte_index in range(byte_counts.max(initial=0)):
                has_byte = byte_counts[last] > byte_index
                sign_extended = text[offsets[last[has_byte]] + byte_index].astype(np.uint32)
                hashes[has_byte] = (hashes[has_byte] ^ sign_extended) * FNV_PRIME
            has_next = padded_indices[last + 2] == word_indices[last]
            if length >= self.shortest:
                has_previous = padded_indices[last] == word_indices[last]
                is_kept = (length > 1) | (has_previous & has_next)  # `<` or `>` alone is no n-gram
                bucket_parts.append(hashes[is_kept] % self.buckets)
                word_index_parts.append(word_indices[last[is_kept]])
            last = last[has_next] + 1
            hashes = hashes[has_next]
        buckets = np.concatenate(bucket_parts).astype(np.int32)
        return RaggedArray.from_row_ids(buckets, np.concatenate(word_index_parts), len(words))
