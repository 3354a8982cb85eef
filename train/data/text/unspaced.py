"""Scripts without spaces between words: Chinese, Japanese, Thai, Lao, Khmer and Burmese.

Their unit is the character cluster: one letter with the vowels, marks and stacked consonants
that cannot occur without it. No word boundary lies inside a cluster.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

# Letters and marks, without digits and punctuation. The ranges are explicit so that a later
# Unicode version cannot change the tokens of a saved model.
_HAN_AND_KANA = (
    "\u3005-\u3007\u3041-\u309a\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003347f"
)
_SOUTHEAST_ASIAN = (
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece\u0edc-\u0edf\u1000-\u103f\u1050-\u108f\u1780-\u17d3"
)
UNSPACED_RANGES = _HAN_AND_KANA + _SOUTHEAST_ASIAN
CLUSTER_PATTERN = (
    f"[\u0e40-\u0e44\u0ec0-\u0ec4]?[{UNSPACED_RANGES}]"  # Thai and Lao vowels can come first
    "(?:[\u1039\u17d2][\u1000-\u1021\u1780-\u17b3]"  # a stacked Burmese or Khmer consonant
    "|[\u1000-\u1021]\u1037?\u103a(?:\u1039[\u1000-\u1021])?"  # a Burmese final consonant
    "|[\\p{M}\u0e30\u0e32\u0e33\u0e45\u0eb0\u0eb2\u0eb3\uff9e\uff9f])*"
)

# In code points. Few words are longer, and most unsegmented phrases are.
_MAX_WORD_LENGTHS = {_HAN_AND_KANA: 4, _SOUTHEAST_ASIAN: 10}
MIN_UNSEGMENTED_FRACTION = 1 / 3  # of the characters in these scripts
MIN_UNSEGMENTED_PER_WORD = 0.02  # so that a few quotations do not decide for a spaced corpus
MAX_SAMPLE_LINES = 2000
MAX_SAMPLE_CHARACTERS = 200_000
_FULL_WIDTH_PUNCTUATION = "\u3001\u3002\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"


@dataclass
class ScriptStatistics:
    """Counts that show whether a text has unspaced script that is not segmented into words."""

    word_count: float = 0  # whitespace-separated, in any script
    unspaced_count: float = 0  # characters
    unsegmented_count: float = 0  # of those, in a chunk that is a whole line or too long for a word

    def add_lines(self, lines: Sequence[str]) -> None:
        """Add the counts for `lines`, estimated from an evenly spaced sample."""
        stride = 1 + len(lines) // MAX_SAMPLE_LINES
        sample = lines[::stride]
        for line in sample:
            prefix = line[: MAX_SAMPLE_CHARACTERS // len(sample)]
            weight = stride * len(line) / max(len(prefix), 1)
            chunks = prefix.split()
            self.word_count += weight * len(chunks)
            if not has_unspaced_script(prefix):
                continue
            for ranges, max_length in _MAX_WORD_LENGTHS.items():
                for chunk in chunks:
                    length = len(re.findall(f"[{ranges}]", chunk))
                    self.unspaced_count += weight * length
                    if length > max_length or len(chunks) == 1:
                        self.unsegmented_count += weight * length

    @property
    def is_unsegmented(self) -> bool:
        """Whether enough of the text so far is unsegmented to need the `unspaced` tokenizer."""
        return self.unsegmented_count > max(
            MIN_UNSEGMENTED_FRACTION * self.unspaced_count,
            MIN_UNSEGMENTED_PER_WORD * self.word_count,
        )


def is_unsegmented(lines: Sequence[str]) -> bool:
    """Return whether splitting `lines` at spaces and punctuation would leave whole phrases."""
    statistics = ScriptStatistics()
    statistics.add_lines(lines)
    return statistics.is_unsegmented


def has_unspaced_script(text: str) -> bool:
    """Return whether `text` has a letter of a script without spaces."""
    return not text.isascii() and re.search(f"[{UNSPACED_RANGES}]", text) is not None


def remove_cluster_spaces(text: str) -> str:
    """Return `text` without the spaces between characters of unspaced scripts."""
    character = f"[{UNSPACED_RANGES}{_FULL_WIDTH_PUNCTUATION}]"
    return re.sub(f"(?<={character}) (?={character})", "", text)


def split_clusters(word: str) -> list[str]:
    """Return the clusters of `word`, and each run of other characters between them."""
    return _compile_cluster_pattern().findall(word) if has_unspaced_script(word) else [word]


def collect_unspaced_words(words: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `words` that have several clusters, sorted."""
    return tuple(sorted(word for word in set(words) if len(split_clusters(word)) > 1))


@dataclass(frozen=True)
class Segmenter:
    """Splits unspaced script by forward maximum matching against `dictionary`."""

    dictionary: frozenset[str]

    def segment_words(self, words: Sequence[str], text: str) -> tuple[str, ...]:
        """Return `words`, which were split from `text`, with each phrase split further.

        A cluster that starts no word of `dictionary` is a word by itself. With a dictionary,
        a `text` that already has spaces between its words is not split further.
        """
        if not has_unspaced_script(text) or (self.dictionary and self._is_segmented(text)):
            return tuple(words)
        return tuple(part for word in words for part in self._match_longest(split_clusters(word)))

    def segment_text(self, text: str) -> str:
        """Return `text` with spaces between its words, if it has unsegmented script."""
        if not has_unspaced_script(text):
            return text
        return " ".join(self.segment_words(text.split(), text))

    def _is_segmented(self, text: str) -> bool:
        return remove_cluster_spaces(text) != text and not is_unsegmented([text])

    def _match_longest(self, clusters: list[str]) -> Iterator[str]:
        start = 0
        while start < len(clusters):
            stop = min(len(clusters), start + self._max_cluster_count)
            while stop > start + 1 and "".join(clusters[start:stop]) not in self.dictionary:
                stop -= 1
            yield "".join(clusters[start:stop])
            start = stop

    @cached_property
    def _max_cluster_count(self) -> int:
        return max(map(len, self.dictionary), default=1)  # a cluster has at least one code point


@cache
def _compile_cluster_pattern() -> regex.Pattern[str]:
    import regex

    return regex.compile(f"{CLUSTER_PATTERN}|[^{UNSPACED_RANGES}]+")
