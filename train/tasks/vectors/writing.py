"""Writers of external vector files: word2vec text and binary, and fastText .bin."""

import re
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import pyarrow

from ...common.errors import ExemplaxError, format_count, format_names
from ...common.progress import log_info
from ...common.threads import CPU_COUNT, map_ordered
from ...data.tables.values import compute
from ...data.text.ngrams import Ngrams
from . import fasttext_layout as layout
from .tables import Matrix, VectorTables

BUCKETS_PER_BLOCK = 50_000
VALUES_PER_TEXT_BLOCK = 2**19


def _write_word2vec_text(tables: VectorTables, file: BinaryIO) -> None:
    words = _replace_spaces(tables.vocabulary.words)
    vectors = tables.vectors
    row_count = max(1, VALUES_PER_TEXT_BLOCK // vectors.shape[1])

    def format_block(start: int) -> bytes:
        block = slice(start, start + row_count)
        rows = zip(words[block], _format_vectors(vectors[block]), strict=True)
        return "".join([f"{word} {numbers}\n" for word, numbers in rows]).encode()

    file.write(b"%d %d\n" % vectors.shape)
    file.writelines(
        map_ordered(format_block, range(0, len(words), row_count), buffer_size=CPU_COUNT)
    )


def _format_vectors(vectors: Matrix) -> list[str]:
    """Return each row as the shortest decimals that parse to the same values, joined by spaces."""
    values = vectors.ravel()
    texts = pyarrow.array(values).cast(pyarrow.string())
    # Arrow writes 1.0 as "1". Keep the decimal point, so that every column parses as floats.
    is_integer = (values == np.trunc(values)) & (np.abs(values) < 1e13)
    if is_integer.any():
        integers = [np.format_float_positional(value, trim="0") for value in values[is_integer]]
        texts = compute.replace_with_mask(texts, is_integer, pyarrow.array(integers))
    offsets = np.arange(0, values.size + 1, vectors.shape[1], dtype=np.int32)
    return compute.binary_join(pyarrow.ListArray.from_arrays(offsets, texts), " ").to_pylist()


def _write_word2vec_binary(tables: VectorTables, file: BinaryIO) -> None:
    words = _replace_spaces(tables.vocabulary.words)
    vectors = tables.vectors.astype("<f4", copy=False)
    file.write(b"%d %d\n" % vectors.shape)
    rows = zip(words, vectors, strict=True)
    file.writelines(b"%b %b\n" % (word.encode(), vector.tobytes()) for word, vector in rows)


def _write_fasttext(tables: VectorTables, file: BinaryIO) -> None:
    words = tables.vocabulary.words
    invalid_words = [repr(word) for word in words if "\0" in word]
    if invalid_words:
        raise ExemplaxError(
            f"fastText cannot store words that contain NUL: {format_names(invalid_words)}."
        )
    settings = tables.card.settings
    ngrams = tables.card.ngrams or Ngrams(0, 0, 0)
    dim = tables.inputs.shape[1]
    counts = np.maximum(tables.vocabulary.counts, 1)
    header = layout.Header(
        magic=layout.MAGIC,
        version=12,
        dim=dim,
        window=settings.get("window", 5),
        epochs=settings.get("epochs", 5),
        min_count=int(counts.min()),
        negatives=settings.get("negatives") or 5,
        word_ngrams=1,
        loss=2,  # negative sampling, since gensim rejects the softmax
        model=1 if settings.get("model") == "cbow" else 2,
        bucket_count=ngrams.buckets,
        min_ngram=ngrams.shortest,
        max_ngram=ngrams.longest,
        learning_rate_interval=100,
        sample=settings.get("sample", 1e-3),
        entry_count=len(words),
        word_count=len(words),
        label_count=0,
        token_count=int(counts.sum()),
        pruned_count=-1,
    )
    file.write(layout.HEADER.pack(*header))
    entries = zip(words, counts.tolist(), strict=True)
    file.writelines(word.encode() + layout.ENTRY_SUFFIX.pack(count) for word, count in entries)

    file.write(layout.MATRIX_HEADER.pack(False, len(words) + ngrams.buckets, dim))
    file.write(tables.inputs[: len(words)].astype("<f4").data)
    for start in range(0, ngrams.buckets, BUCKETS_PER_BLOCK):
        rows = np.zeros((min(BUCKETS_PER_BLOCK, ngrams.buckets - start), dim), "<f4")
        stored = slice(*np.searchsorted(tables.buckets, [start, start + BUCKETS_PER_BLOCK]))
        rows[tables.buckets[stored] - start] = tables.inputs[len(words) :][stored]
        file.write(rows.data)

    outputs = tables.weights.get("outputs")
    if outputs is None or outputs.shape[1] != dim:
        outputs = np.zeros((len(words), dim))
    file.write(layout.MATRIX_HEADER.pack(False, *outputs.shape))
    file.write(outputs.astype("<f4").data)


def _replace_spaces(words: list[str]) -> list[str]:
    """A space ends a word in word2vec's formats, so its tools join phrases with underscores."""
    whitespace = re.compile(r"[ \t\r\n]")
    phrases = list(filter(whitespace.search, words))
    if not phrases:
        return words
    names = format_names(map(repr, phrases))
    replaced = [whitespace.sub("_", word) for word in words]
    if len(set(replaced)) < len(words):
        raise ExemplaxError(
            f"This format cannot store spaces ({names}), and replacing them with underscores "
            "would create duplicate words. Use --format fasttext."
        )
    log_info(f"Spaces are written as _ in {format_count(len(phrases), 'word')}: {names}")
    return replaced


WRITERS: dict[str, Callable[[VectorTables, BinaryIO], None]] = {
    "word2vec-text": _write_word2vec_text,
    "word2vec-binary": _write_word2vec_binary,
    "fasttext": _write_fasttext,
}
