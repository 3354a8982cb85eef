"""Splitting a line that exceeds a translator's window, and joining the translated segments."""

import re
from collections.abc import Sequence

from ...common.errors import ExemplaxError
from ...data.text.lexicon import Lexicon
from ...data.text.pairs import normalize_whitespace
from ...storage.text_card import TextCard
from .encoding import encode_sources, is_translation_task
from .results import MAX_LINE_CHARACTERS, SKIPPED_STATUS, SPLIT_STATUS, Candidate, Translation

# After a period that does not end a short abbreviation, or after full-width punctuation.
_SENTENCE_BOUNDARY = re.compile(r"(?<=\w{3}[.!?]) |(?<=[\u3002\uff01\uff1f]) ?(?=.)")


def segment_lines(
    lines: Sequence[str], card: TextCard, lexicon: Lexicon, prefix: str
) -> list[list[str]]:
    """Return the texts to decode for each of `lines`. A blank or skipped line has none.

    For translation, a line that does not fit in `card.window` after `prefix` is split into
    sentences, and those into halves. For any other task it stays whole, and is truncated later.
    """
    prefix_length = encode_sources(lexicon, [""], prefix).sizes[0]
    if prefix_length > card.window // 2:
        raise ExemplaxError(
            f"The prefix takes {prefix_length} of the model's {card.window} tokens. "
            "Shorten --prefix to at most half of them."
        )
    if not is_translation_task(card, prefix):
        texts = [normalize_whitespace(line)[:MAX_LINE_CHARACTERS] for line in lines]
        return [[text] if text else [] for text in texts]

    def split_to_fit(texts: list[str]) -> list[list[str]]:
        sizes = encode_sources(lexicon, texts, prefix).sizes.tolist()
        segments = []
        for text, size in zip(texts, sizes, strict=True):
            if size <= card.window or len(text) == 1:
                segments.append([text] if text else [])
            else:
                segments.append([s for part in split_to_fit(_split_text(text)) for s in part])
        return segments

    return split_to_fit(
        [normalize_whitespace(line) if len(line) <= MAX_LINE_CHARACTERS else "" for line in lines]
    )


def join_segments(line: str, segments: Sequence[Translation]) -> Translation:
    """Return the translation of `line`. Candidate n joins candidate n of each of its `segments`."""
    if not segments:
        return Translation(line, [], SKIPPED_STATUS if len(line) > MAX_LINE_CHARACTERS else "ok")
    if len(segments) == 1:
        return segments[0]._replace(source=line)
    candidates = []
    for parts in zip(*(segment.candidates for segment in segments), strict=False):
        texts, log_probabilities, scores, token_counts = zip(*parts, strict=True)
        text = normalize_whitespace(" ".join(texts))
        candidates.append(Candidate(text, sum(log_probabilities), sum(scores), sum(token_counts)))
    return Translation(line, candidates, SPLIT_STATUS)


def _split_text(text: str) -> list[str]:
    """Return the sentences of `text` or, if it is one, its halves by words or by characters."""
    sentences = _SENTENCE_BOUNDARY.split(text)
    if len(sentences) > 1:
        return sentences
    if " " not in text:
        return [text[: len(text) // 2], text[len(text) // 2 :]]
    words = text.split()
    return [" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])]
