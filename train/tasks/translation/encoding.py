"""Source and target texts as token IDs, with the task prefix and the special tokens."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ...common.errors import ExemplaxError, format_names
from ...data.ragged import Ids, RaggedArray
from ...data.text.lexicon import Lexicon
from ...data.text.pairs import normalize_whitespace
from ...data.text.windows import truncate_texts
from ...storage.text_card import TextCard

_TRANSLATION_PREFIX = re.compile(r"(?i)\W*(please )?(translat|übersetz|tradu[ciz])")


class TokenPairs(NamedTuple):
    """Each source ends with the end token, and each target begins with the start token."""

    sources: RaggedArray
    targets: RaggedArray

    @property
    def sizes(self) -> Int[np.ndarray, "pairs 2"]:
        return np.stack([self.sources.sizes, self.targets.sizes], 1)

    def take(self, indices: Ids) -> TokenPairs:
        """Return the pairs at `indices`."""
        return TokenPairs(self.sources.take(indices), self.targets.take(indices))


def resolve_prefix(card: TextCard, requested: str | None = None) -> str:
    """Return the text to prepend to each source: `requested`, or else `card.prefix`, and a space.

    Raises `ExemplaxError` if the model needs a prefix and has none, or has one and takes none.
    """
    prefix = card.prefix if requested is None else requested
    if prefix is None and card.spec.requires_prefix:
        message = f"{card.family} selects its task by a prefix. Give --prefix, or '' for none."
        if card.prefixes:
            message += f" It was trained with: {format_names(map(repr, card.prefixes))}."
        raise ExemplaxError(message)
    if prefix and not card.spec.requires_prefix:
        raise ExemplaxError(f"{card.family} takes no prefix; got {prefix!r}. Drop --prefix.")
    return f"{normalize_whitespace(prefix or '')} ".lstrip()


def is_translation_task(card: TextCard, prefix: str | None) -> bool:
    """Return whether the model of `card` translates when it is given `prefix`.

    Only then is the output for a text the concatenation of the outputs for its sentences.
    """
    return not card.spec.requires_prefix or bool(_TRANSLATION_PREFIX.match(prefix or ""))


def encode_sources(lexicon: Lexicon, texts: Sequence[str], prefix: str) -> RaggedArray:
    """Return the IDs in `lexicon` of `prefix`, each of `texts` and the end token."""
    ids, starts = lexicon.encode([prefix + text for text in texts]).tokens
    return RaggedArray(np.insert(ids, starts[1:], lexicon.end), starts + np.arange(len(starts)))


def encode_targets(lexicon: Lexicon, texts: Sequence[str]) -> RaggedArray:
    """Return the IDs in `lexicon` of the start token and each of `texts`."""
    ids, starts = lexicon.encode(texts).tokens
    return RaggedArray(np.insert(ids, starts[:-1], lexicon.start), starts + np.arange(len(starts)))


def truncate_sources(sources: RaggedArray, max_length: int) -> RaggedArray:
    """Return `sources` with at most `max_length` tokens each, of which the end token is last."""
    truncated = truncate_texts(sources, max_length)
    truncated.items[truncated.starts[1:] - 1] = sources.items[sources.starts[1:] - 1]
    return truncated
