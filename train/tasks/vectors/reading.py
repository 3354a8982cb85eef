"""Readers of external vector files: word2vec text and binary, GloVe text, and fastText .bin."""

import mmap
import os
import re
import struct
from bisect import bisect_left
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow

from ...common.errors import ExemplaxError, format_count, format_names
from ...common.files import open_decompressed
from ...common.progress import log_info
from ...data.ragged import Ids
from ...data.tables.values import compute
from ...data.text.corpus import Vocabulary
from ...data.text.ngrams import Ngrams
from ...data.text_file import NotTextError, TextFile
from . import fasttext_layout as layout
from .tables import Matrix, VectorCard, VectorTables, read_saved_tables

MAX_DIM = 100_000
MAX_WORD_BYTES = 10_000


_NUMBER_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def read_vectors(path: Path) -> VectorTables:
    """Read the file at `path`, whose format is detected from its content. It may be gzipped."""
    with open_decompressed(path) as file:
        prefix = file.read(2**16)
    if prefix.startswith((b"\x80", b"PK")):
        raise ExemplaxError(
            f"{path} is a pickle or an archive. Extract an archive. Loading a pickle can run code, "
            "so convert a gensim model with model.wv.save_word2vec_format, and pass that file."
        )
    if prefix.startswith(layout.MAGIC):
        return _read_fasttext(path)
    header = re.match(rb"(\d+) (\d+) *\r?\n", prefix)
    if header and not _has_text_rows(prefix[header.end() :], int(header[2])):
        words, vectors = _read_binary(path, header.end(), int(header[1]), int(header[2]))
    else:
        try:
            words, vectors = _read_text(path)
        except NotTextError:
            raise _create_format_error(path) from None
    return _create_tables(path, words, vectors)


def _has_text_rows(rows: bytes, dim: int) -> bool:
    """Binary floats nearly always contain bytes that do not occur in text."""
    values = rows.partition(b" ")[2][: 4 * dim].partition(b"\n")[0]
    has_numbers = re.fullmatch(rb"[ \t\r!-~]*", values) and re.search(rb"\d", values)
    return bool(has_numbers) and not re.search(rb"[\x00-\x08]", rows[:4096])


def _read_text(path: Path) -> tuple[list[str], Matrix]:
    words: list[str] = []
    vector_blocks = []
    line_number = 1
    declared_count = None
    # word2vec can truncate a long word in the middle of a UTF-8 sequence.
    with closing(TextFile(path, errors="replace").iter_blocks()) as blocks:
        first_block = next(blocks, "")
        if header := re.match(r"\s*(\d+)[ \t]+(\d+)[ \t]*\n", first_block):
            declared_count, dim = map(int, header.groups())
            first_block = first_block[header.end() :]
            line_number += header[0].count("\n")
        else:
            fields = first_block.lstrip("\n").partition("\n")[0].split()[1:]
            dim = sum(bool(re.fullmatch(_NUMBER_PATTERN, field)) for field in fields)
        if not 0 < dim <= MAX_DIM:
            raise _create_format_error(path)
        for block in chain([first_block], blocks):
            rows = block[:-1].replace("\t", " ").split("\n")
            block_words, block_vectors = _parse_rows(path, rows, line_number, dim)
            words += block_words
            vector_blocks.append(block_vectors)
            line_number += len(rows)
    _validate_text_rows(path, words, declared_count, dim)
    vectors = np.concatenate(vector_blocks)
    if not declared_count and dim > 2 and (vectors[0] == np.arange(dim)).all():
        return words[1:], vectors[1:]  # the first row is pandas' default header
    return words, vectors


def _validate_text_rows(path: Path, words: list[str], declared_count: int | None, dim: int) -> None:
    if declared_count is not None and declared_count != len(words):
        raise _create_count_error(path, declared_count, len(words))
    ends_in_number = [bool(re.search(r"(^| )-?\d+\.\d{3}\S*$", word)) for word in words[:100]]
    if 2 * sum(ends_in_number) > len(ends_in_number):
        raise ExemplaxError(
            f"{path} has no word at the start of its rows, or more than the {dim} numbers that "
            "its header declares."
        )
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"  # gzip detects truncation itself
        file.seek(-1, os.SEEK_END)
        if not is_gzipped and file.read().isdigit():
            log_info(
                f"{path} has no newline after its last number. Check that it is not truncated."
            )


def _parse_rows(path: Path, rows: list[str], first_line: int, dim: int) -> tuple[list[str], Matrix]:
    """Return the words and vectors of `rows`. Raise an error that names the first invalid line."""
    try:
        return _split_rows(rows, dim)
    except ValueError:
        index = bisect_left(
            range(len(rows)), True, key=lambda i: _has_invalid_row(rows[: i + 1], dim)
        )
        raise ExemplaxError(
            f"{path}, line {first_line + index}: expected a word and {dim} numbers. "
            "If the file is truncated, copy it again."
        ) from None


def _has_invalid_row(rows: list[str], dim: int) -> bool:
    try:
        _split_rows(rows, dim)
    except ValueError:
        return True
    return False


def _split_rows(rows: list[str], dim: int) -> tuple[list[str], Matrix]:
    """A row ends in `dim` numbers. What precedes them is its word, which may contain spaces."""
    nonempty_rows = pyarrow.array(filter(None, (row.rstrip(" ") for row in rows)), pyarrow.string())
    fields = compute.split_pattern(nonempty_rows, " ", max_splits=dim, reverse=True).flatten()
    if len(fields) != len(nonempty_rows) * (dim + 1):
        raise ValueError(f"a row has fewer than {dim + 1} fields")
    is_word = np.tile(np.arange(dim + 1) == 0, len(nonempty_rows))
    vectors = fields.filter(~is_word).cast(pyarrow.float32()).to_numpy().reshape(-1, dim)
    return compute.ascii_trim(fields.filter(is_word), " ").to_pylist(), vectors


def _read_binary(path: Path, start: int, declared_count: int, dim: int) -> tuple[list[str], Matrix]:
    if not 0 < dim <= MAX_DIM:
        raise _create_format_error(path)
    content = _map_content(path)
    words, ends = _parse_entries(content, start, len(content), b" ", 4 * dim)
    if len(words) != declared_count or content[ends[-1] if declared_count else start :].strip():
        raise _create_count_error(path, declared_count, len(words))
    windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(content, np.uint8), 4 * dim)
    return [word.removeprefix("\n") for word in words], windows[ends - 4 * dim].view("<f4")


def _read_fasttext(path: Path) -> VectorTables:
    content = _map_content(path)
    suffix_size = layout.ENTRY_SUFFIX.size - 1  # after the NUL that terminates a word
    try:
        header = layout.Header(*layout.HEADER.unpack_from(content))
        if header.label_count or header.pruned_count >= 0 or header.version not in (11, 12):
            raise ExemplaxError(
                f"{path} is a fastText classifier, is quantized, or is from before 2017. "
                "Pass a .bin file of word vectors, or the .vec file."
            )
        row_counts = {
            "inputs": header.word_count + header.bucket_count,
            "outputs": header.word_count,
        }
        matrix_bytes = 2 * layout.MATRIX_HEADER.size + 4 * header.dim * sum(row_counts.values())
        offset = len(content) - matrix_bytes
        words, ends = _parse_entries(content, layout.HEADER.size, offset, b"\0", suffix_size)
        if len(words) != header.word_count or ends[-1] != offset:
            raise ValueError("the vocabulary does not match the header")
        weights = {}
        for name, row_count in row_counts.items():
            if layout.MATRIX_HEADER.unpack_from(content, offset) != (False, row_count, header.dim):
                raise ValueError("a matrix does not match the header")
            offset += layout.MATRIX_HEADER.size
            weights[name] = np.ndarray((row_count, header.dim), "<f4", content, offset).copy()
            offset += weights[name].nbytes
    except ValueError, IndexError, struct.error:
        raise ExemplaxError(f"{path} is truncated or damaged. Copy it again.") from None
    int64_at_offset = np.ndarray((len(content) - 7,), "<i8", content, strides=(1,))
    vocabulary = Vocabulary(words, int64_at_offset[ends - suffix_size])
    card = VectorCard({"window": header.window})
    if header.bucket_count <= 0 or header.max_ngram <= 0:
        weights["inputs"] = weights["inputs"][: header.word_count]
        return VectorTables(card, vocabulary, weights)
    ngrams = Ngrams(max(1, header.min_ngram), header.max_ngram, header.bucket_count)
    buckets = np.arange(header.bucket_count, dtype=np.int32)
    return VectorTables(replace(card, ngrams=ngrams), vocabulary, weights, buckets)


def _map_content(path: Path) -> bytes | mmap.mmap:
    """Memory-map the file or, if it is gzipped, decompress it into memory."""
    with open_decompressed(path) as file, path.open("rb") as raw:
        if raw.read(2) != file.peek(2)[:2]:
            return file.read()
        return mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)


def _parse_entries(
    content: bytes | mmap.mmap, start: int, stop: int, terminator: bytes, payload_size: int
) -> tuple[list[str], Ids]:
    """Parse entries of a word, `terminator` and `payload_size` bytes.

    Returns the words, and the offset in `content` at which each entry ends.
    """
    pattern = b"([^%b]{0,%d}%b).{%d}|.+" % (terminator, MAX_WORD_BYTES, terminator, payload_size)
    matches = re.compile(pattern, re.DOTALL).findall(content, start, stop)
    if matches and not matches[-1]:  # the alternative `.+` consumed an incomplete entry
        matches.pop()
    ends = start + np.cumsum(np.fromiter(map(len, matches), np.int64) + payload_size)
    # The C tools can truncate a long word in the middle of a UTF-8 sequence.
    text = b"".join(matches).decode(errors="backslashreplace")
    return text.split(terminator.decode())[:-1], ends


def _create_tables(path: Path, words: list[str], vectors: Matrix) -> VectorTables:
    """Validate `vectors`, and keep the first row of each duplicate word."""
    if not words:
        raise _create_format_error(path)
    is_finite = np.isfinite(vectors.sum(1))
    if not is_finite.all():
        invalid_words = format_names(words[row] for row in np.flatnonzero(~is_finite))
        raise ExemplaxError(f"{path} has NaN or infinite values for: {invalid_words}.")
    if len(set(words)) < len(words):
        first_rows = {word: row for row, word in reversed(list(enumerate(words)))}
        is_first = np.zeros(len(words), bool)
        is_first[list(first_rows.values())] = True
        duplicates = [words[row] for row in np.flatnonzero(~is_first)]
        log_info(
            f"{path} has {format_count(len(duplicates), 'duplicate word')}, and the first vector "
            f"of each is kept: {format_names(duplicates)}"
        )
        words = [words[row] for row in np.flatnonzero(is_first)]
        vectors = vectors[is_first]
    vocabulary = Vocabulary(words, np.zeros(len(words), int))
    return VectorTables(VectorCard(), vocabulary, {"inputs": vectors})


def _create_count_error(path: Path, declared_count: int, actual_count: int) -> ExemplaxError:
    return ExemplaxError(
        f"{path} is truncated or damaged: its header declares "
        f"{format_count(declared_count, 'vector')}, but it has {actual_count:,}. Copy it again."
    )


def _create_format_error(path: Path) -> ExemplaxError:
    return ExemplaxError(
        f"{path} is a file, but not one of word vectors (word2vec, GloVe or fastText). "
        "For another kind of model, pass its directory."
    )


def read_vector_tables(path: Path) -> VectorTables:
    """Read the saved model in the directory `path`, or the file of vectors at `path`."""
    return read_saved_tables(path) if path.is_dir() else read_vectors(path)
