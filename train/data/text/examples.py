"""A labeled text, and columnar storage for a sequence of them."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, overload

import numpy as np
from jaxtyping import Int

from ...common.errors import format_count, format_names
from ...common.files import compute_hex_digest
from ..categorical import Categorical
from ..examples import Digests, Example, Listing
from ..hashing import compute_digests
from ..targets import Target, clean_label
from ..text_file import LINE_END

if TYPE_CHECKING:
    import pyarrow as pa

ROWS_PER_BATCH = 2**14
NO_NUMBER = -1


@dataclass(frozen=True, eq=False, slots=True)
class Text(Example):
    """A text example. If it is split into `words`, `tags` has one entry for each, or is empty."""

    texts: tuple[str, ...] = ()  # one text, or the two of a pair
    words: tuple[str, ...] = ()

    @property
    def is_blank(self) -> bool:
        """Whether none of `texts` has a visible character."""
        return not any(map(clean_label, self.texts))


def normalize_string(text: str) -> str:
    """Return `text` in NFC, with CRLF as LF and with lone surrogates replaced."""
    text = text.replace("\r\n", LINE_END)
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())


@dataclass(frozen=True, eq=False)
class TextColumns(Sequence[Text]):
    """Labeled texts in Arrow arrays, which take a fifth of the memory of `Text` objects."""

    texts: tuple[pa.ChunkedArray, ...]  # of strings; two arrays for pairs
    words: pa.ChunkedArray | None  # of lists of strings, if the texts are tagged
    targets: Categorical[Target]
    groups: Categorical[str]
    name_prefixes: Categorical[str]  # a file's path, where the number is `NO_NUMBER`
    name_numbers: Int[np.ndarray, "rows"]

    @staticmethod
    def from_texts(texts: Sequence[Text]) -> TextColumns:
        """Convert `texts`, which are all single, all pairs or all tagged."""
        import pyarrow as pa

        names = [
            (text.name, "", NO_NUMBER) if text.source else text.name.rpartition(" ")
            for text in texts
        ]
        sides = zip(*(text.texts for text in texts), strict=True)
        words = [text.words for text in texts]
        return TextColumns(
            tuple(pa.chunked_array([side], pa.large_string()) for side in sides),
            pa.chunked_array([words], pa.list_(pa.large_string())) if any(words) else None,
            Categorical.from_rows(Target(text.label, text.tags) for text in texts),
            Categorical.from_rows(text.group for text in texts),
            Categorical.from_rows(prefix for prefix, _, _ in names),
            np.array([int(number) for _, _, number in names], np.int32),
        )

    @staticmethod
    def concatenate(parts: Sequence[TextColumns]) -> TextColumns:
        """Concatenate `parts`, which have one `form`. No text is copied."""
        import pyarrow as pa

        def join_arrays(arrays: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
            chunks = [chunk for array in arrays for chunk in array.chunks]
            return pa.chunked_array(chunks, arrays[0].type)

        if len(parts) == 1:
            return parts[0]
        return TextColumns(
            tuple(map(join_arrays, zip(*(part.texts for part in parts), strict=True))),
            None if parts[0].words is None else join_arrays([part.words for part in parts]),
            Categorical.concatenate([part.targets for part in parts]),
            Categorical.concatenate([part.groups for part in parts]),
            Categorical.concatenate([part.name_prefixes for part in parts]),
            np.concatenate([part.name_numbers for part in parts]),
        )

    @property
    def form(self) -> tuple[int, bool]:
        """The number of texts in an example, and whether its words are tagged."""
        return len(self.texts), self.words is not None

    def __len__(self) -> int:
        return len(self.name_numbers)

    @overload
    def __getitem__(self, index: int) -> Text: ...
    @overload
    def __getitem__(self, index: slice) -> TextColumns: ...
    def __getitem__(self, index: int | slice) -> Text | TextColumns:
        if isinstance(index, slice):
            return self.select_rows(index)
        row = range(len(self))[index]
        words = () if self.words is None else self.words[row].as_py()
        return self._create_text(row, tuple(side[row].as_py() for side in self.texts), words)

    def __iter__(self) -> Iterator[Text]:
        words = repeat(()) if self.words is None else _iter_values(self.words)
        return map(self._create_text, range(len(self)), self.iter_texts(), words, strict=False)

    def iter_texts(self) -> Iterator[tuple[str, ...]]:
        """Yield each example's `texts`, without building the example."""
        return zip(*map(_iter_values, self.texts), strict=True)

    def select_rows(self, rows: np.ndarray | slice) -> TextColumns:
        """Return the examples that `rows` selects: indices, a boolean mask or a slice."""

        def select_values(array: pa.ChunkedArray) -> pa.ChunkedArray:
            if isinstance(rows, slice):
                return array[rows]
            return array.filter(rows) if rows.dtype == bool else array.take(rows)

        if not isinstance(rows, slice) and rows.dtype == bool and rows.all():
            return self
        return TextColumns(
            tuple(map(select_values, self.texts)),
            None if self.words is None else select_values(self.words),
            self.targets.select_rows(rows),
            self.groups.select_rows(rows),
            self.name_prefixes.select_rows(rows),
            self.name_numbers[rows],
        )

    def get_names(self, rows: np.ndarray) -> list[str]:
        """Return the name of each example in the mask `rows`."""
        return list(map(self._get_name, np.flatnonzero(rows).tolist()))

    def _get_name(self, row: int) -> str:
        prefix = self.name_prefixes[row]
        number = self.name_numbers[row]
        return prefix if number == NO_NUMBER else f"{prefix} {number}"

    def _create_text(self, row: int, texts: tuple[str, ...], words: Sequence[str]) -> Text:
        name = self._get_name(row)
        label, tags = self.targets[row]
        source = Path(name) if self.name_numbers[row] == NO_NUMBER else None
        return Text(name, source, label, self.groups[row], tags, (), texts, tuple(words))


def _iter_values(array: pa.ChunkedArray) -> Iterator:
    """Yield the Python values of `array`, converting one batch at a time."""
    starts = range(0, len(array), ROWS_PER_BATCH)
    return chain.from_iterable(array.slice(start, ROWS_PER_BATCH).to_pylist() for start in starts)


@dataclass
class TextListing(Listing):
    """A `Listing` of labeled texts."""

    examples: TextColumns = field(default_factory=lambda: TextColumns.from_texts([]))  # type: ignore
    noun = "text"

    @property
    def is_tagged(self) -> bool:
        """Whether the examples have a tag for each word."""
        return self.examples.words is not None

    @property
    def targets(self) -> Categorical[Target]:
        return self.examples.targets

    @staticmethod
    def concatenate_examples(parts: Sequence[TextColumns]) -> TextColumns:
        return TextColumns.concatenate(parts)

    @cached_property
    def digests(self) -> Digests:
        """Each example's digest, which ignores case and spacing."""
        sides = (map(clean_label, _iter_values(side)) for side in self.examples.texts)
        keys = map("\0".join, zip(*sides, strict=True))
        return compute_digests(map(str.encode, map(str.casefold, keys)))

    def compute_fingerprint(self) -> str:
        content = ascii([(text.texts, text.labels, text.group) for text in self.examples])
        return f"{format_count(len(self.examples), 'text')}, {compute_hex_digest(content.encode())}"

    def format_summary(self) -> str:
        if not self.is_tagged:
            return super().format_summary()
        target_counts = self.targets.count_values()
        word_count = sum(len(target.labels) * count for target, count in target_counts.items())
        return (
            f"{format_count(len(self.examples), 'sentence')} of "
            f"{format_count(word_count, 'word')}, with "
            f"{format_count(len(self.get_labels()), 'tag')}, from {format_names(self.origins)}"
        )
