"""Character spans, as doccano, spaCy and Label Studio export them, as a BIO tag for each word."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise
from typing import NamedTuple

from ..targets import clean_label
from .tokenization import split_into_words
from .unspaced import split_clusters

_SPAN_FIELD_ALIASES = ("start", "start_offset"), ("end", "end_offset"), ("label", "labels", "type")


class CharacterSpan(NamedTuple):
    """A labeled range of character offsets."""

    start: int
    end: int  # exclusive
    label: str


def are_span_tags(tags: Iterable[str]) -> bool:
    """Return whether `tags` are `O` and prefixed names such as `B-PER`, and have both kinds."""
    distinct = set(tags)
    return {"O"} < distinct and all(re.fullmatch("O|[BIESLU]-.+", tag) for tag in distinct)


def parse_span(value: object) -> CharacterSpan:
    """Parse `value`: `[start, end, label]`, or an object with those fields. Raises `ValueError`."""
    if isinstance(value, Mapping):
        value = [
            next((value[key] for key in aliases if value.get(key) is not None), None)
            for aliases in _SPAN_FIELD_ALIASES
        ]
    match value:
        case [
            int() | str() as start,
            int() | str() as end,
            (int() | str() as label) | [str() as label],
        ]:
            if str(start).isdecimal() and str(end).isdecimal():
                return CharacterSpan(int(start), int(end), clean_label(str(label)))
    raise ValueError(f"expected a span [start, end, label]; got {value!r:.60}.")


def tag_words(text: str, spans: Iterable[CharacterSpan]) -> tuple[list[str], list[str]]:
    """Return the words of `text` and their BIO tags. A word is split at the ends of `spans`.

    Raises `ValueError` if a span is outside the text, or overlaps another.
    """
    span_at: list[CharacterSpan | None] = [None] * len(text)
    for span in sorted(set(spans)):
        if not span.start < span.end <= len(text):
            raise ValueError(f"the span {list(span)} is outside a text of {len(text)} characters.")
        if other := span_at[span.start]:
            raise ValueError(f"the spans {list(other)} and {list(span)} overlap. Keep one.")
        span_at[span.start : span.end] = [span] * (span.end - span.start)
    words, tags = [], []
    previous_span = None
    for word_start, word_end in _iter_word_offsets(text):
        boundaries = [
            index
            for index in range(word_start + 1, word_end)
            if span_at[index] is not span_at[index - 1]
        ]
        for start, end in pairwise([word_start, *boundaries, word_end]):
            span = span_at[start]
            words.append(text[start:end])
            if span is None:
                tags.append("O")
            else:
                tags.append(f"{'I' if span is previous_span else 'B'}-{span.label}")
            previous_span = span
    return words, tags


def _iter_word_offsets(text: str) -> Iterator[tuple[int, int]]:
    """In an unspaced script each cluster is a word. Otherwise word ends would leak the spans."""
    end = 0
    for word in chain.from_iterable(map(split_clusters, split_into_words(text))):
        start = text.index(word, end)
        end = start + len(word)
        yield start, end
