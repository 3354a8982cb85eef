"""A tagger's words in raw text, and its entity spans with character offsets."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float

from ...data.text.examples import normalize_string
from ...data.text.lexicon import Lexicon
from ...data.text.subwords import Subwords
from ...storage.text_card import TextCard
from .scoring import decode_spans

_JOINERS = "'\u2019.&-"  # the punctuation that `split_into_words` keeps inside a word
_COMPOUND_WORD = regex.compile(rf"\w+(?:[{_JOINERS}]\w+)+")
_POSSESSIVE_WORD = regex.compile(r"(?i)(.+?)(['\u2019]s)?")
_OUTSIDE_TAG = "O"


class EntitySpan(NamedTuple):
    """An entity, whose `text` is the input's characters from `start` up to but excluding `end`.

    `probability` is the mean over its words of the predicted tag's probability.
    """

    start: int
    end: int
    text: str
    label: str
    probability: float


def find_word_separators(sentences: Iterable[Sequence[str]]) -> str:
    """Return the punctuation that never joins the parts of a word in the tokenized `sentences`."""
    words = {word for sentence in sentences for word in sentence}
    used = set("".join(word for word in words if _COMPOUND_WORD.search(word)))
    if used & set(_JOINERS[:2]):  # the two apostrophes are equivalent
        used.update(_JOINERS[:2])
    return "".join(joiner for joiner in _JOINERS if joiner not in used)


def split_tagger_words(text: str, card: TextCard, lexicon: Lexicon) -> tuple[str, ...]:
    """Return the words of `text` that the tagger with `card` and `lexicon` labels.

    An imported checkpoint labels its tokenizer's words, as in transformers. Any other tagger was
    trained on whole words, so a word is split only at a possessive or at `card.word_separators`.
    """
    if card.numbered and isinstance(lexicon, Subwords):
        return lexicon.split_words(text)
    words = card.split_words(text)
    is_pretokenized = list(words) == text.split() and not set(".,!?").isdisjoint(words)
    if is_pretokenized:
        return words
    return tuple(part for word in words for part in _split_compound(word, card.word_separators))


def find_entity_spans(
    text: str,
    words: Sequence[str],
    labels: Sequence[str],
    probabilities: Float[np.ndarray, "words classes"],
) -> tuple[EntitySpan, ...]:
    """Return the entities in `text`, given each of its `words`' `probabilities` over `labels`.

    `words` are in NFC. The offsets index `text`, which can be in any Unicode normal form.
    """
    tags = [labels[int(index)] for index in probabilities.argmax(1)]
    if _OUTSIDE_TAG in labels:  # a tag without a prefix continues an entity: the IO scheme
        tags = [tag if tag == _OUTSIDE_TAG or decode_spans([tag]) else f"I-{tag}" for tag in tags]
    offsets = _locate_words(text, words)
    tag_probabilities = probabilities.max(1)
    entities = []
    for label, first_word, stop_word in decode_spans(tags):
        start, end = offsets[first_word][0], offsets[stop_word - 1][1]
        probability = float(tag_probabilities[first_word:stop_word].mean())
        entities.append(EntitySpan(start, end, text[start:end], label, probability))
    return tuple(entities)


def find_original_text(text: str, candidates: Iterable[object]) -> str:
    """Return the first of `candidates` that reading normalizes to `text`, or else `text`."""
    for candidate in candidates:
        if isinstance(candidate, str) and normalize_string(candidate).strip() == text.strip():
            return candidate
    return text


def _split_compound(word: str, separators: str) -> list[str]:
    if not _COMPOUND_WORD.fullmatch(word):
        return [word]
    match = _POSSESSIVE_WORD.fullmatch(word)
    assert match
    stem, possessive = match.groups("")
    parts = regex.split(f"([{regex.escape(separators)}])", stem) if separators else [stem]
    return [*parts, possessive] if possessive else parts


def _locate_words(text: str, words: Sequence[str]) -> list[tuple[int, int]]:
    """Return the start and end in `text` of each of `words`, which occur in that order."""
    normalized = normalize_string(text)
    source_indices: Sequence[int] = range(len(text) + 1)
    if normalized != text:  # normalization changes lengths only within a grapheme cluster
        source_indices = [
            cluster.start() + index
            for cluster in regex.finditer(r"\X", text)
            for index in range(len(normalize_string(cluster[0])))
        ] + [len(text)]
    last_index = len(source_indices) - 1
    offsets = []
    end = 0
    for word in words:
        start = max(normalized.find(word, end), end)
        end = start + len(word)
        offsets.append(
            (source_indices[min(start, last_index)], source_indices[min(end, last_index)])
        )
    return offsets
