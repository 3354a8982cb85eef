"""Digests by which texts that a tokenizer could map to equal tokens count as duplicates.

They depend on no model, so that every model and `check` get the same validation split.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched, repeat

import numpy as np

from ...common.files import compute_digest
from ..examples import Digests
from ..hashing import compute_digests
from ..partition import ExampleDigests, Indices
from ..splits import Mask
from .unspaced import UNSPACED_RANGES

_WORD_CHARACTER = rf"[^\W_{UNSPACED_RANGES}]"
_REDUNDANT_SPACE = re.compile(rf" (?:(?!{_WORD_CHARACTER})|(?<!{_WORD_CHARACTER} ))")
_IS_WORD_BYTE = bytes(code > 127 or chr(code).isalnum() for code in range(256))
# What uncased BERT removes: accents, and control and format characters other than whitespace.
_IGNORED_CHARACTERS = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u0300-\u036f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\ufe00-\ufe0f\ufeff\ufffd]"
)


def normalize_text(text: str) -> str:
    """Return `text` without case, accents, invisible characters, or spaces that divide no words.

    Compatibility forms, such as full-width letters and ligatures, are decomposed.
    """
    if not (text.isascii() and text.isprintable()):
        text = _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", text))
    return _REDUNDANT_SPACE.sub("", " ".join(text.casefold().split()))


def compute_normalized_digests(examples: Iterable[Sequence[str]], domain: str = "text") -> Digests:
    """Return a digest for each of `examples`, which consist of one text or of a pair.

    Digests of different `domain`s differ, and none equals the digest of an exact text.
    """
    batches = batched(examples, 2**9, strict=False)
    return compute_digests(key for batch in batches for key in _create_keys(batch, domain))


def _create_keys(examples: Sequence[Sequence[str]], domain: str) -> list[bytes]:
    """Join `domain` and each example's normalized texts. Plain ASCII is normalized in NumPy."""
    sides = (
        [
            text
            if text.isascii() and text.isprintable() and "  " not in text
            else normalize_text(text)
            for text in side
        ]
        for side in zip(*examples, strict=True)
    )
    text = "\n".join(map("\1".join, zip(repeat(domain), *sides, strict=False)))
    content = f"{text}\n".encode(errors="replace").lower()
    codes = np.frombuffer(content, np.uint8)
    is_word = np.frombuffer(content.translate(_IS_WORD_BYTE), bool)
    is_kept = codes != ord(" ")
    is_kept[1:-1] |= is_word[:-2] & is_word[2:]
    return codes[is_kept].tobytes().split(b"\n")[:-1]


def compute_line_digests(lines: Iterable[str]) -> Digests:
    """Return a digest for each of `lines` that is not blank.

    They have a domain of their own: pre-training on a text does not reveal its label, so it must
    not keep that text out of a classifier's validation split.
    """
    return compute_normalized_digests(((line,) for line in lines if line.strip()), "line")


@dataclass(frozen=True)
class TextDigests:
    """Two digests for each example. A model saves both; saved format 1 has only `exact`."""

    exact: Digests
    normalized: Digests

    def take(self, indices: Indices | Mask | slice) -> TextDigests:
        """Return the digests of the examples at `indices`."""
        return TextDigests(self.exact[indices], self.normalized[indices])

    def find_in(self, known: Digests) -> Mask:
        """Return whether each example has either of its digests in `known`."""
        return np.isin(self.exact, known) | np.isin(self.normalized, known)

    def flatten(self) -> Digests:
        """Return the distinct digests of both kinds."""
        return np.union1d(self.exact, self.normalized)


def create_example_digests(
    train: TextDigests, valid: TextDigests, *, refitted: bool = False
) -> ExampleDigests:
    """Return the digests that a model saves of its `train` and `valid` examples.

    With `refitted`, its head was also fitted to `valid`.
    """
    trained = train.flatten()
    validated = valid.flatten()
    return ExampleDigests(
        np.union1d(trained, validated) if refitted else trained, np.setdiff1d(validated, trained)
    )


def compute_source_digests(sources: Sequence[str]) -> TextDigests:
    """Return the digests of a translator's `sources`."""
    exact = np.array([compute_digest(source.encode()) for source in sources], np.uint64)
    return TextDigests(exact, compute_normalized_digests((source,) for source in sources))
