"""The predictor that `load` returns for word and document vectors."""

import difflib
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Never, Protocol, runtime_checkable

import numpy as np

from ...common.errors import ExemplaxError, create_unknown_name_error
from ...common.files import to_paths, wrap_scalar
from ...common.progress import log_info
from ...config.parsing import parse_settings
from ...config.settings import DEFAULT_ANALOGY_WORDS, Device
from ...data.ragged import RaggedArray
from ...data.text.lines import LineReader
from ...data.text.tokenization import Block, TokenizedBlock, split_lines
from ...data.text.unspaced import split_clusters
from ...metrics.prediction import Embedding
from ..predictor import TEXT_READING_KEYS, InputStream, Predictor, RawInputs
from .evaluation_sets import read_evaluation_sets
from .scores import Metrics, compute_metrics, compute_norms, normalize_rows, require_scores
from .tables import Matrix, VectorTables, sum_rows

if TYPE_CHECKING:
    from ...engine.checkpoints import CheckpointContents
    from .inference import DocumentInference

MAX_SUGGESTION_WORDS = 100_000  # the most frequent words, searched for a close spelling
PUNCTUATION = ".,;:!?\"'()[]\u2018\u2019\u201c\u201d\u00ab\u00bb\u2026"


class Neighbor(NamedTuple):
    """A result of `similar`."""

    word: str
    similarity: float  # cosine similarity


class _EmbeddedBlock(NamedTuple):
    lines: list[str]
    vectors: Matrix
    statuses: list[str]


@runtime_checkable
class HasWordVectors(Protocol):
    """A model with a word embedding table."""

    def get_word_vectors(self, extra_words: Sequence[str] = (), /) -> WordVectors:
        """Return the table, extended by `extra_words` if the model embeds words by spelling."""
        ...


class WordVectors(Predictor[Block, Never]):
    """A vector for each word. fastText also embeds unseen words, and doc2vec also texts."""

    description = "a set of word vectors"
    reading_keys = TEXT_READING_KEYS
    evaluation_keys = ("analogy_words",)

    def __init__(self, tables: VectorTables, device: Device = "auto") -> None:
        self.tables = tables
        self._device: Device = device
        self.dim: int = tables.inputs.shape[1]

    @property
    def words(self) -> list[str]:
        """The vocabulary."""
        return self.tables.vocabulary.words

    @property
    def vectors(self) -> Matrix:
        """A row for each of `words`."""
        return self.tables.vectors

    @property
    def documents(self) -> Matrix | None:
        """doc2vec's row for each line that it was trained on."""
        return self.tables.weights.get("documents")

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: str) -> bool:
        return self._find_spelling(word) in self.tables.vocabulary.index

    def __getitem__(self, word: str) -> np.ndarray:
        """Return the vector of `word`. Raises `ExemplaxError` if the model has none."""
        if not isinstance(word, str):
            raise ExemplaxError(f"word must be a string; got {word!r:.40}. For several, use embed.")
        vector = self.tables.lookup_vectors(self._split_query(word)).mean(0)
        if np.isnan(vector).any():
            candidates = self.words[:MAX_SUGGESTION_WORDS]
            suggestions = difflib.get_close_matches(word.lower(), candidates, n=3, cutoff=0.75)
            hint = f" Did you mean {' or '.join(map(repr, suggestions))}?" if suggestions else ""
            raise ExemplaxError(f"The model does not know the word {word!r}.{hint}")
        return vector

    def similar(
        self, words: str | Sequence[str], *, minus: str | Sequence[str] = (), top: int = 10
    ) -> list[Neighbor]:
        """Return the nearest neighbors of a query by cosine similarity, without its own words.

        Args:
            words: One word, or several whose unit vectors are added, such as king and woman.
            minus: Words whose unit vectors are subtracted, such as man.
            top: The number of neighbors.
        """
        positive = list(wrap_scalar(words))
        negative = list(wrap_scalar(minus))
        if not positive:
            raise ExemplaxError("words must have at least one word.")
        if top < 1:
            raise ExemplaxError(f"top must be at least 1; got {top}.")
        query_words = positive + negative
        signs = np.repeat(np.array([1, -1], np.float32), [len(positive), len(negative)])
        unit_vectors = normalize_rows(np.stack([self[word] for word in query_words]))
        similarities = self.vectors @ normalize_rows(signs @ unit_vectors) / self._norms
        query_ids = self.tables.vocabulary.get_ids(
            token for word in query_words for token in self._split_query(word)
        )
        similarities[query_ids[query_ids >= 0]] = -np.inf
        top_ids = np.argpartition(-similarities, min(top, len(similarities)) - 1)[:top]
        top_ids = top_ids[np.isfinite(similarities[top_ids])].tolist()
        top_ids.sort(key=lambda word_id: (-similarities[word_id], word_id))
        return [Neighbor(self.words[word_id], float(similarities[word_id])) for word_id in top_ids]

    def embed(self, inputs: RawInputs, *, layer: str | None = None, **reading: Any) -> Matrix:
        """Return a vector for each line, or NaN for one with no known word.

        Args:
            inputs: Strings, lists of words, or the `Path` of a file of lines.
            layer: "words" for the mean of the word vectors, or "documents" for an inferred
                doc2vec vector. The default is "documents" if the model has them.
            **reading: Settings in `reading_keys`, such as `encoding`.
        """
        blocks = self._embed_blocks(self.read_inputs(inputs, **reading), layer)
        empty = np.zeros((0, self.dim), np.float32)
        return np.concatenate([empty, *(block.vectors for block in blocks)])

    def evaluate(
        self,
        files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        analogy_words: int = DEFAULT_ANALOGY_WORDS,
    ) -> Metrics:
        """Return the metrics on evaluation sets.

        Args:
            files: Files of analogies, of rated word pairs, or of documents and their ratings.
            analogy_words: How many of the most frequent words the analogies are restricted to.
        """
        if analogy_words < 4:
            raise ExemplaxError(f"--analogy-words must be at least 4; got {analogy_words}.")
        evaluation_sets = read_evaluation_sets(to_paths(files))
        metrics = compute_metrics(self.tables, self.embed, evaluation_sets, analogy_words)
        require_scores(metrics)
        return metrics

    def get_word_vectors(self, extra_words: Sequence[str] = (), /) -> WordVectors:
        """Return these vectors. fastText embeds `extra_words` without being extended."""
        return self

    def get_contents(self) -> CheckpointContents:
        return {**self.tables.to_files(), "weights": self.tables.weights}

    def read_inputs(self, inputs: RawInputs, **reading: Any) -> InputStream[Block]:
        reader = LineReader(inputs, parse_settings(reading).read_options)

        def iter_blocks() -> Iterator[Block]:
            yield from reader
            for omission in reader.format_omissions():
                log_info(omission)

        return InputStream(iter_blocks())

    def iter_embeddings(self, inputs: Iterable[Block], layer: str | None) -> Iterator[Embedding]:
        for block in self._embed_blocks(inputs, layer):
            yield from map(Embedding, *block, strict=True)

    def get_embedding_width(self, layer: str | None, *, per_word: bool = False) -> int:
        return self.dim

    def _embed_blocks(self, blocks: Iterable[Block], layer: str | None) -> Iterator[_EmbeddedBlock]:
        layers = ["words"] if self.documents is None else ["words", "documents"]
        layer = layer or layers[-1]
        if layer not in layers:
            raise create_unknown_name_error("layer", layer, layers)
        for block in blocks:
            lines = split_lines(block)
            tokens = self.tables.card.tokenizer(block)
            tokens = tokens._replace(
                distinct=[self._find_spelling(word, in_text=True) for word in tokens.distinct]
            )
            if layer == "words":
                vectors = self._average_word_vectors(tokens, lines)
            else:
                vectors = self._inference.infer_vectors(tokens)
            is_blank = np.bincount(tokens.lines, minlength=len(lines)) == 0
            failure_statuses = np.where(is_blank, "no words", "no known words")
            statuses = np.where(np.isnan(vectors[:, 0]), failure_statuses, "ok")
            yield _EmbeddedBlock(lines, vectors, statuses.tolist())

    def _average_word_vectors(self, tokens: TokenizedBlock, lines: list[str]) -> Matrix:
        vectors = self.tables.lookup_vectors(tokens.distinct)
        is_known = ~np.isnan(vectors[:, 0])[tokens.codes]
        bags = RaggedArray.from_row_ids(tokens.codes[is_known], tokens.lines[is_known], len(lines))
        sizes = np.where(bags.sizes, bags.sizes, np.nan).astype(np.float32)
        means = sum_rows(vectors, bags) / sizes[:, None]
        # A line that is itself in the vocabulary, such as `new york` or `U.S.`, is not split.
        # Nor is a single word, if the model has n-grams.
        vocabulary_index = self.tables.vocabulary.index
        has_ngrams = self.tables.card.ngrams is not None
        spellings = (self._find_spelling(line.strip(" \t")) for line in lines)
        unsplit_lines = {
            line_index: word
            for line_index, word in enumerate(spellings)
            if word in vocabulary_index
            or (has_ngrams and self._split_query(word) == word.split() == [word])
        }
        means[list(unsplit_lines)] = self.tables.lookup_vectors(list(unsplit_lines.values()))
        return means

    def _split_query(self, word: str) -> list[str]:
        """Return the tokens of `word`: several if it is in a script that was split in training."""
        is_split = self.tables.card.tokenizer.kind == "unspaced"
        return list(map(self._find_spelling, split_clusters(word) if is_split else [word]))

    def _find_spelling(self, word: str, *, in_text: bool = False) -> str:
        """Return the vocabulary's spelling of `word`, if necessary unpunctuated or lowercased.

        fastText embeds any spelling, so it uses those two fallbacks only for a word `in_text`.
        """
        card = self.tables.card
        vocabulary_index = self.tables.vocabulary.index
        if word in vocabulary_index:
            return word
        normalized = card.tokenizer.normalize(word)
        spellings = [normalized, unicodedata.normalize("NFD", normalized)]
        if in_text or not card.ngrams:
            stripped = normalized.strip(PUNCTUATION)
            spellings += [stripped, normalized.lower(), stripped.lower()]
        return next(filter(vocabulary_index.__contains__, spellings), normalized)

    @cached_property
    def _norms(self) -> np.ndarray:
        return compute_norms(self.vectors)

    @cached_property
    def _inference(self) -> DocumentInference:
        from .inference import DocumentInference

        return DocumentInference(self.tables, self._device)
