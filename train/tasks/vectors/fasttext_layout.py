"""fastText's .bin format: a header, an entry for each word, then the input and output matrices."""

import struct
from typing import NamedTuple

MAGIC = struct.pack("<i", 793712314)
HEADER = struct.Struct("<4s13id3i2q")
ENTRY_SUFFIX = struct.Struct("<xqx")  # after a word's bytes: NUL, its count, and type 0 (a word)
MATRIX_HEADER = struct.Struct("<?2q")  # whether it is quantized, and its shape


class Header(NamedTuple):
    """The fields of `HEADER`, in order."""

    magic: bytes
    version: int
    dim: int
    window: int
    epochs: int
    min_count: int
    negatives: int
    word_ngrams: int
    loss: int  # 2 is negative sampling, and 3 is softmax
    model: int  # 1 is CBOW, and 2 is skip-gram
    bucket_count: int
    min_ngram: int
    max_ngram: int
    learning_rate_interval: int
    sample: float
    entry_count: int
    word_count: int
    label_count: int
    token_count: int
    pruned_count: int  # -1 unless it is quantized
