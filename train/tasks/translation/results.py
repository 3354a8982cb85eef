"""What a translator returns: candidates with a status, and attention weights."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ...common.errors import format_count, format_names
from ...common.progress import log_info

MAX_LINE_CHARACTERS = 200_000

SPLIT_STATUS = "too long, so translated in pieces"
TRUNCATED_STATUS = "truncated to the model's input limit"
SKIPPED_STATUS = f"over {MAX_LINE_CHARACTERS:,} characters, so left blank"
UNFINISHED_STATUS = "the translation did not end, and was cut short"
UNKNOWN_CHARACTERS_STATUS = "has characters that the model cannot read"


class Candidate(NamedTuple):
    """One translation of a source.

    Attributes:
        text: The translation.
        log_probability: log p(text | source).
        score: The value by which the candidates are ranked.
        tokens: The number of tokens, with the end token.
    """

    text: str
    log_probability: float
    score: float
    tokens: int


class Translation(NamedTuple):
    """The `candidates` for one `source` line, the best first. A blank line has none."""

    source: str
    candidates: list[Candidate]
    status: str = "ok"

    @property
    def text(self) -> str:
        """The best candidate's text."""
        return self.candidates[0].text if self.candidates else ""


class Alignment(NamedTuple):
    """The decoder's attention to the source.

    Attributes:
        source: The source tokens. A word's first starts with a space, and the end token is "".
        target: The target tokens, in the same form.
        weights: The attention with which the decoder predicts each target token.
        prefix_word_count: The number of leading source words that are the task prefix.
    """

    source: list[str]
    target: list[str]
    weights: Float[np.ndarray, "layers heads target source"]
    prefix_word_count: int = 0

    @property
    def mean_weights(self) -> Float[np.ndarray, "target source"]:
        """The mean over heads in the penultimate layer, which aligns best (Garg et al., 2019)."""
        return self.weights[max(0, len(self.weights) - 2)].mean(0)

    def align_words(self) -> list[tuple[int, int]]:
        """Return (source index, target index) for each target word and the word it attends to most.

        Indices start at 0, after the prefix.
        """
        source_words = _get_word_indices(self.source[:-1])
        target_words = _get_word_indices(self.target[:-1])
        totals = np.zeros((target_words.max(initial=-1) + 1, source_words.max(initial=-1) + 1))
        np.add.at(totals, (target_words[:, None], source_words), self.mean_weights[:-1, :-1])
        totals = totals[:, self.prefix_word_count :]
        return [(int(row.argmax()), index) for index, row in enumerate(totals) if row.size]


def report_problems(
    translations: Iterable[Translation], first_line: int = 1
) -> Iterator[Translation]:
    """Yield `translations`, and then log the line numbers, from `first_line`, of each problem."""
    lines_by_status: dict[str, list[int]] = {}
    for line_number, translation in enumerate(translations, first_line):
        if translation.status != "ok":
            lines_by_status.setdefault(translation.status, []).append(line_number)
        yield translation
    for status, lines in lines_by_status.items():
        noun = "Line" if len(lines) == 1 else "Lines"
        total = f" ({format_count(len(lines), 'input')})" if status == TRUNCATED_STATUS else ""
        log_info(f"{noun} {format_names(lines)}: {status}{total}.")


def _get_word_indices(tokens: Sequence[str]) -> Int[np.ndarray, "tokens"]:
    starts_new_word = [index > 0 and token.startswith(" ") for index, token in enumerate(tokens)]
    return np.cumsum(starts_new_word, dtype=int)
