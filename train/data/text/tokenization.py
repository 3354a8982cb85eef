"""Tokenization of blocks of text into words."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ...config.settings import TokenizerKind
from ..text_file import LINE_END
from .unspaced import CLUSTER_PATTERN, UNSPACED_RANGES

if TYPE_CHECKING:
    import pyarrow
    import regex

Block = str | list[list[str]]  # text in which LINE_END terminates each line, or each line's words

_WORD = r"\w+(?:['\u2019.&-]\w+)*|\p{Extended_Pictographic}"
# Extended_Pictographic in Unicode 16. Later versions drop characters such as U+2605, which
# would change the tokens of saved models and the fingerprints of their corpora.
_PICTOGRAPHS = (
    "\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u2199\u21a9-\u21aa\u231a-\u231b\u2328\u2388"
    "\u23cf\u23e9-\u23f3\u23f8-\u23fa\u24c2\u25aa-\u25ab\u25b6\u25c0\u25fb-\u25fe\u2600-\u2605"
    "\u2607-\u2612\u2614-\u2685\u2690-\u2705\u2708-\u2712\u2714\u2716\u271d\u2721\u2728"
    "\u2733-\u2734\u2744\u2747\u274c\u274e\u2753-\u2755\u2757\u2763-\u2767\u2795-\u2797\u27a1"
    "\u27b0\u27bf\u2934-\u2935\u2b05-\u2b07\u2b1b-\u2b1c\u2b50\u2b55\u3030\u303d\u3297\u3299"
    "\U0001f000-\U0001f0ff\U0001f10d-\U0001f10f\U0001f12f\U0001f16c-\U0001f171"
    "\U0001f17e-\U0001f17f\U0001f18e\U0001f191-\U0001f19a\U0001f1ad-\U0001f1e5"
    "\U0001f201-\U0001f20f\U0001f21a\U0001f22f\U0001f232-\U0001f23a\U0001f23c-\U0001f23f"
    "\U0001f249-\U0001f3fa\U0001f400-\U0001f53d\U0001f546-\U0001f64f\U0001f680-\U0001f6ff"
    "\U0001f774-\U0001f77f\U0001f7d5-\U0001f7ff\U0001f80c-\U0001f80f\U0001f848-\U0001f84f"
    "\U0001f85a-\U0001f85f\U0001f888-\U0001f88f\U0001f8ae-\U0001f8ff\U0001f90c-\U0001f93a"
    "\U0001f93c-\U0001f945\U0001f947-\U0001faff\U0001fc00-\U0001fffd"
)


def split_lines(block: Block) -> list[str]:
    """Return the terminated lines of `block`. A list of words is joined by spaces."""
    return block.split(LINE_END)[:-1] if isinstance(block, str) else list(map(" ".join, block))


class TokenizedBlock(NamedTuple):
    """The tokens of a block, dictionary-encoded.

    Attributes:
        distinct: The distinct tokens, in order of first occurrence.
        codes: Each token's index in `distinct`.
        lines: Each token's line index within the block.
        line_count: The number of terminated lines. A block can end in the middle of a line.
    """

    distinct: list[str]
    codes: Int[np.ndarray, "tokens"]
    lines: Int[np.ndarray, "tokens"]
    line_count: int


@dataclass(frozen=True)
class Tokenizer:
    """A rule-based word tokenizer.

    Attributes:
        kind: Whether to split at whitespace, into words, or also into unspaced scripts' clusters.
        lowercase: Whether to lowercase the text.
        punctuation: Whether `words` and `unspaced` keep each punctuation mark as a token.
    """

    kind: TokenizerKind = "whitespace"
    lowercase: bool = False
    punctuation: bool = False

    @property
    def pattern(self) -> str:
        """The regular expression that matches one token."""
        if self.kind == "unspaced":
            pattern = CLUSTER_PATTERN + "|" + _WORD.replace(r"\w", rf"[^\W{UNSPACED_RANGES}]")
            # U+200B is an invisible, optional word boundary in these scripts.
            return pattern + "|<unk>|[^\\s\u200b]" if self.punctuation else pattern
        if self.kind == "words":
            return _WORD + r"|<unk>|\S" if self.punctuation else _WORD
        return r"\S+"

    def normalize(self, text: str) -> str:
        """Return `text` in NFC, without the byte-order marks that concatenated files contain."""
        text = unicodedata.normalize("NFC", text).replace("\ufeff", "")
        return text.lower() if self.lowercase else text

    def __call__(self, block: Block) -> TokenizedBlock:
        """Tokenize `block`. Lists of words are only normalized."""
        import pyarrow.compute  # imported late: a prediction with subwords does not need it

        compute: Any = pyarrow.compute  # its functions are generated, and have no type stubs
        if isinstance(block, str):
            texts = self.normalize(block).split(LINE_END)
            line_count = len(texts) - 1
            if self.kind in ("words", "unspaced"):
                lines = _extract_tokens(texts, self.pattern)
            else:
                lines = compute.utf8_split_whitespace(texts)
        else:
            normalized = [[self.normalize(word) for word in line] for line in block]
            line_count = len(block)
            lines = pyarrow.array(normalized, pyarrow.list_(pyarrow.string()))
        tokens = lines.flatten()
        is_nonempty = compute.not_equal(tokens, "")
        encoded = tokens.filter(is_nonempty).dictionary_encode()
        line_indices = compute.list_parent_indices(lines).filter(is_nonempty).to_numpy()
        return TokenizedBlock(
            encoded.dictionary.to_pylist(), encoded.indices.to_numpy(), line_indices, line_count
        )


def split_into_words(text: str) -> tuple[str, ...]:
    """Return the words and punctuation marks of `text`. Pre-tokenized text is split at spaces."""
    if re.search(r"\s[.,!?](\s|$)", text) and detect_tokenizer_kind(text) == "whitespace":
        return tuple(text.split())
    pattern = r"https?://\S+|[@#]\w+|" + _WORD + r"|\S"
    return tuple(_compile_pattern(pattern).findall(text))


@cache
def _compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Unlike `re`, the `regex` module counts combining marks as word characters."""
    import regex

    return regex.compile(pattern.replace(r"\p{Extended_Pictographic}", f"[{_PICTOGRAPHS}]"))


def _extract_tokens(lines: list[str], pattern: str) -> pyarrow.ListArray:
    """Return an Arrow list array with the matches of `pattern` in each line.

    No match contains whitespace, so `pattern` runs once on each distinct whitespace-separated
    chunk, and Arrow gathers the results.
    """
    import pyarrow.compute

    compute: Any = pyarrow.compute
    chunks = compute.ascii_split_whitespace(lines)
    encoded = chunks.flatten().dictionary_encode()
    matches = map(_compile_pattern(pattern).findall, encoded.dictionary.to_pylist())
    tokens = pyarrow.array(list(matches), pyarrow.list_(pyarrow.string())).take(encoded.indices)
    return pyarrow.ListArray.from_arrays(tokens.offsets.take(chunks.offsets), tokens.values)


def detect_tokenizer_kind(sample: Block) -> TokenizerKind:
    """Return `words` if `sample` has punctuation attached to its words, as prose does.

    Otherwise the text is pre-tokenized, and the result is `whitespace`.
    """
    if not isinstance(sample, str):
        return "whitespace"
    sample = sample[:100_000]
    attached_punctuation = re.findall(r"\w[,;:!?\"\u201d)](?!\S)|\w{5}\.(?!\S)", sample)
    return "words" if 100 * len(attached_punctuation) > len(sample.split()) else "whitespace"
