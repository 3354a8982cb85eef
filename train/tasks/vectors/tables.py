"""The embedding tables and the vocabulary of a vector model, and their saved form."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from jaxtyping import Float

from ...common.errors import report_damaged_model
from ...common.files import FORMAT_VERSION, compute_hex_digest
from ...data.ragged import Ids, RaggedArray
from ...data.text.corpus import Vocabulary
from ...data.text.ngrams import Ngrams
from ...data.text.tokenization import Tokenizer
from ...storage.checksums import read_model_record

Matrix = Float[np.ndarray, "rows dim"]
type SavedSettings = dict[str, Any]  # setting values by key, as in model.json

WORDS_PER_BATCH = 50_000


@dataclass(frozen=True)
class VectorCard:
    """The content of model.json. `settings` are the training settings, as far as known."""

    settings: SavedSettings = field(default_factory=dict)
    tokenizer: Tokenizer = field(default_factory=Tokenizer)
    ngrams: Ngrams | None = None
    task: Literal["word-vectors"] = "word-vectors"
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class VectorTables:
    """A trained vector model. `inputs` has a row for each word, then for each of `buckets`.

    An n-gram bucket that no vocabulary word uses would never be trained, so it has no row and
    counts as zero.
    """

    card: VectorCard
    vocabulary: Vocabulary
    weights: dict[str, Matrix]  # `inputs`, `outputs` and `documents`, where the model has them
    buckets: Ids = field(default_factory=lambda: np.zeros(0, np.int32))  # ascending

    @property
    def inputs(self) -> Matrix:
        """The input embeddings; or the output embeddings of DBOW, which has only those."""
        return self.weights["inputs" if "inputs" in self.weights else "outputs"]

    @property
    def is_uncased(self) -> bool:
        """Whether under 1% of the 10,000 most frequent words have an uppercase letter."""
        frequent_words = self.vocabulary.words[:10_000]
        return 100 * sum(word != word.lower() for word in frequent_words) < len(frequent_words)

    @property
    def fingerprint(self) -> str:
        """The digest that `run.json` records of a run's source."""
        return f"weights {compute_hex_digest(np.ascontiguousarray(self.inputs).data)}"

    @cached_property
    def vectors(self) -> Matrix:
        """The vector of each vocabulary word, including its n-grams."""
        if not self.card.ngrams:
            return self.inputs
        words = self.vocabulary.words
        vectors = np.empty((len(words), self.inputs.shape[1]), np.float32)
        for start in range(0, len(words), WORDS_PER_BATCH):
            batch = slice(start, start + WORDS_PER_BATCH)
            vectors[batch] = self.lookup_vectors(words[batch])
        return vectors

    def lookup_vectors(self, words: Sequence[str]) -> Matrix:
        """Return the mean of the word and n-gram rows of each of `words`, or NaN if it has none."""
        rows, row_counts = self.lookup_rows(words)
        vectors = (
            sum_rows(self.inputs, rows) / np.maximum(row_counts, 1).astype(np.float32)[:, None]
        )
        vectors[(self.vocabulary.get_ids(words) < 0) & ~vectors.any(1)] = np.nan
        return vectors

    def lookup_rows(self, words: Sequence[str]) -> tuple[RaggedArray, Ids]:
        """Return the rows in `inputs` of each of `words`, and their count with absent buckets."""
        word_ids = self.vocabulary.get_ids(words)
        is_known = word_ids >= 0
        rows = [word_ids[is_known]]
        word_indices = [np.flatnonzero(is_known)]
        row_counts = is_known.astype(int)
        if self.card.ngrams and len(self.buckets):
            buckets = self.card.ngrams(words)
            bucket_rows = self._row_of_bucket[buckets.items]
            has_row = bucket_rows > 0
            rows.append(bucket_rows[has_row])
            word_indices.append(buckets.row_ids[has_row])
            row_counts += buckets.sizes
        bags = RaggedArray.from_row_ids(
            np.concatenate(rows), np.concatenate(word_indices), len(words)
        )
        return bags, row_counts

    @cached_property
    def _row_of_bucket(self) -> Ids:
        """Each bucket's row in `inputs`, or 0 if it has none."""
        assert self.card.ngrams
        rows = np.zeros(self.card.ngrams.buckets, np.int32)
        rows[self.buckets] = len(self.vocabulary.words) + np.arange(len(self.buckets))
        return rows

    def to_files(self) -> dict[str, bytes]:
        """Return the files of a saved model by name, except its weights."""
        import pyarrow.parquet

        words = io.BytesIO()
        buckets = io.BytesIO()
        word_column = pyarrow.array(self.vocabulary.words, pyarrow.large_string())
        table = pyarrow.table({"word": word_column, "count": self.vocabulary.counts})
        pyarrow.parquet.write_table(table, words, compression="zstd", use_dictionary=False)
        np.save(buckets, self.buckets)
        card = json.dumps(msgspec.to_builtins(self.card), indent=2) + "\n"
        return {
            "model.json": card.encode(),
            "words.parquet": words.getvalue(),
            "buckets.npy": buckets.getvalue(),
        }


def sum_rows(table: Matrix, bags: RaggedArray) -> Matrix:
    """Return, for each of `bags`, the sum of the rows of `table` that it indexes."""
    from scipy.sparse import csr_array

    shape = len(bags.starts) - 1, len(table)
    return csr_array((np.ones(len(bags.items), np.float32), bags.items, bags.starts), shape) @ table


def read_saved_tables(directory: Path) -> VectorTables:
    """Read the model that was saved in `directory`."""
    import pyarrow.parquet

    from ...engine.checkpoints import read_tree

    with report_damaged_model(directory, pyarrow.ArrowException):
        card = msgspec.convert(read_model_record(directory), VectorCard)
        with (directory / "words.parquet").open("rb") as file:
            words = pyarrow.parquet.ParquetFile(file).read()
        vocabulary = Vocabulary(words["word"].to_pylist(), words["count"].to_numpy())
        buckets = np.load(directory / "buckets.npy", allow_pickle=False)
        tables = VectorTables(card, vocabulary, read_tree(directory / "weights"), buckets)
        if len(tables.inputs) != len(words) + len(buckets):
            raise ValueError("its words do not match its weights")
    return tables
