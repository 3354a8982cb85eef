"""The model card of a text network."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ...models.registry import FAMILIES, ModelSpec, import_family_class
from ..common.files import FORMAT_VERSION, JsonObject
from ..config.parsing import parse_settings
from ..config.settings import BeamSize, LengthPenalty, ReadOptions, SavedColumns, TextTaskName
from ..data.partition import ExampleDigests
from ..data.text.lexicon import Lexicon
from ..data.text.tokenization import split_into_words
from ..data.text.unspaced import Segmenter
from .sentence_options import DenseWeights, SentenceEmbedding


@dataclass(frozen=True)
class TextCard:
    """The content of `model.json`: everything about a text network except weights and lexicon.

    Attributes:
        family: A class of `exemplax.models`.
        options: The keywords of its constructor.
        task: What its head was trained for.
        window: The maximum number of tokens in one input.
        labels: The name of each output of a classifier or tagger.
        temperature: The divisor of the logits, for calibration.
        label_separator: The delimiter between labels. It is empty for a single-label model.
        pairs: Whether it was trained on pairs of texts, or None if that is unknown.
        numbered: Whether a label's index is accepted as its name, as in transformers.
        unit_length: Whether text embeddings are L2-normalized.
        prefix: The task prefix that T5 prepends to each source text.
        prefixes: The task prefixes that it was pretrained with.
        beam: The default beam size.
        length_penalty: The default length penalty of beam search.
        reranking: The reranking weights of p(x | y), p(y) and the length.
        unspaced_words: A tagger's training words in scripts without spaces.
        word_separators: The punctuation at which a tagger splits the words of raw text.
        sentence_embedding: The options of a sentence-transformers checkpoint.
        columns: The table columns that were named for training.
    """

    family: str
    options: JsonObject
    task: TextTaskName | Literal["embedding"]
    window: int
    labels: tuple[str, ...] = ()
    temperature: float = 1.0
    label_separator: str = ""
    pairs: bool | None = None
    numbered: bool = False
    unit_length: bool = False
    prefix: str | None = None
    prefixes: tuple[str, ...] = ()
    beam: BeamSize = 4
    length_penalty: LengthPenalty = 1.0
    reranking: tuple[float, float, float] | None = None
    unspaced_words: tuple[str, ...] = ()
    word_separators: str = ""
    # Fine-tuning does not use it, so `compare=False` keeps it out of fingerprints.
    sentence_embedding: SentenceEmbedding | None = field(default=None, compare=False)
    columns: SavedColumns = field(default_factory=SavedColumns, compare=False)
    format_version: int = FORMAT_VERSION

    @property
    def spec(self) -> ModelSpec:
        """The registry entry of `family`."""
        return FAMILIES[self.family]

    def get_read_options(self, reading: Mapping[str, object]) -> ReadOptions:
        """Return how this model reads data, with the settings in `reading` taking precedence."""
        settings = parse_settings({"label_separator": self.label_separator or None}, reading)
        label_indices = map(str, range(len(self.labels))) if self.numbered else ()
        return replace(
            settings.read_options,
            task=self.task if self.task in ("tagging", "translation") else None,
            known_labels=(*self.labels, *label_indices),
            saved_inputs=self.columns.inputs,
            saved_label=self.columns.label,
        )

    def split_words(self, text: str) -> tuple[str, ...]:
        """Return the words of the raw sentence `text`, segmented as the training data was."""
        words = split_into_words(text)
        return words if self.format_version == 1 else self._segmenter.segment_words(words, text)

    @cached_property
    def _segmenter(self) -> Segmenter:
        return Segmenter(frozenset(self.unspaced_words))

    def build_module(self, rngs: object) -> Any:
        """Return a new module of `family`, initialized from `rngs`, an `nnx.Rngs`."""
        return import_family_class(self.family)(**self.options, rngs=rngs)


@dataclass(frozen=True)
class StoredTextModel:
    """A text model whose card and lexicon have been read, and whose weights are still on disk."""

    card: TextCard
    lexicon: Lexicon
    weights_path: Path
    example_digests: ExampleDigests = field(default_factory=ExampleDigests)
    naming_scheme: str = ""  # the library whose tensor names the weights use; empty for Exemplax
    dense_weights: DenseWeights = field(default_factory=dict)  # of `card.sentence_embedding`
