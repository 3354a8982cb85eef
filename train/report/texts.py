"""The report sections of text models: sample translations, and the nearest neighbors of words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Float

from ..metrics import Metrics
from .page import HeatMap, Section, Table

SAMPLE_TRANSLATION_COUNT = 8
SAMPLE_WORD_COUNT = 16
NEIGHBOR_COUNT = 8
MAX_ALIGNED_BYTES = 200  # of a source and its output together, so that the heat map is legible


class TokenAlignment(Protocol):
    """The attention between two token sequences, each of which ends in the end token."""

    @property
    def source(self) -> Sequence[str]: ...

    @property
    def target(self) -> Sequence[str]: ...

    @property
    def mean_weights(self) -> Float[np.ndarray, "target source"]: ...


class Aligner(Protocol):
    """What the report needs of a translation model."""

    @property
    def has_attention(self) -> bool: ...

    def fits_context(self, lines: Sequence[str], /) -> Sequence[bool]: ...

    def alignment(self, source: str, target: str, /) -> TokenAlignment: ...


class NeighborIndex(Protocol):
    """What the report needs of word vectors. `words` are in descending order of frequency."""

    @property
    def words(self) -> Sequence[str]: ...

    def similar(self, word: str, /, *, top: int) -> Sequence[tuple[str, float]]: ...


@dataclass(frozen=True)
class TranslationSamples:
    """The validation `sources` and `references`, and the `outputs` that `model` gave for them."""

    model: Aligner
    sources: Sequence[str]
    references: Sequence[str]
    outputs: Sequence[str]

    def create_sections(self, metrics: Metrics) -> list[Section]:
        """Return a table of translations, and the alignment of one.

        The samples are evenly spaced by source length, so that they are not selected for quality.
        """
        nonempty_indices = [index for index, source in enumerate(self.sources) if source]
        order = sorted(nonempty_indices, key=lambda index: len(self.sources[index]))
        ranks = np.unique(np.linspace(0, len(order) - 1, SAMPLE_TRANSLATION_COUNT).astype(int))
        indices = [order[int(rank)] for rank in ranks]
        rows = [
            (self.sources[index], self.outputs[index], self.references[index]) for index in indices
        ]
        header = ["Source", "Output", "Reference"]
        return [
            Section("Translations", [Table(header, rows, len(header), "Validation data")]),
            Section("Alignment", self._create_alignment_maps(rows)),
        ]

    def _create_alignment_maps(self, rows: Sequence[tuple[str, str, str]]) -> list[HeatMap]:
        """Return the heat map of the median short row of `rows`, if there is one."""
        short_pairs = [
            (source, output)
            for source, output, _ in rows
            if output
            and len((source + output).encode()) < MAX_ALIGNED_BYTES
            and self.model.fits_context([source])[0]
        ]
        if not (short_pairs and self.model.has_attention):
            return []
        source, output = short_pairs[len(short_pairs) // 2]
        return [create_alignment_map(self.model.alignment(source, output), "Validation data. ")]


def create_alignment_map(alignment: TokenAlignment, caption_prefix: str = "") -> HeatMap:
    """Return a heat map of `alignment`, whose caption starts with `caption_prefix`."""
    rows = [*alignment.target[:-1], "(end)"]
    columns = [*alignment.source[:-1], "(end)"]
    caption = "Each row is the decoder's attention over the source when it generated that token."
    return HeatMap(rows, columns, alignment.mean_weights, caption=caption_prefix + caption)


def create_neighbor_sections(vectors: NeighborIndex) -> list[Section]:
    """Return the nearest neighbors in `vectors` of words at log-spaced frequency ranks."""
    word_count = len(vectors.words)
    ranks = np.unique(np.geomspace(min(10, word_count), word_count, SAMPLE_WORD_COUNT).astype(int))
    rows = []
    for rank in ranks:
        word = vectors.words[int(rank) - 1]
        neighbors = [neighbor for neighbor, _ in vectors.similar(word, top=NEIGHBOR_COUNT)]
        rows.append((word, ", ".join(neighbors)))
    header = ["Word", "Neighbors, nearest first"]
    table = Table(header, rows, len(header), "Words of the training data")
    return [Section("Nearest neighbors", [table])]
