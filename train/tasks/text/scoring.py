"""Metrics for classified texts, tagged words and language models."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from ...data.labels import Targets
from ...data.text.examples import Text
from ...metrics import Metrics
from ...metrics.classification import compute_classification_metrics
from ...metrics.targets import Labels, Logits, get_target_encoding
from ...storage.text_card import TextCard

MAX_LOG_PERPLEXITY = 700  # exp overflows float64 above 709
_TAG = re.compile(r"([BIESLU])(?:[-_](.*))?")
_SPAN_TAG = re.compile(r"[BI][-_].|B$")


class Span(NamedTuple):
    """An entity of the words from `start` up to but excluding `stop`."""

    kind: str
    start: int
    stop: int


def encode_text_targets(card: TextCard, texts: Sequence[Text]) -> tuple[Targets, list[str]]:
    """Return the target of each of `texts`, or of each of their words, and the class names.

    The names are `card.labels`, followed by any label in `texts` that the model lacks.
    """
    if card.numbered and not any(map(str.isdecimal, card.labels)):
        names = {str(index): name for index, name in enumerate(card.labels)}
        texts = [
            replace(text, tags=tuple(names.get(label, label) for label in text.labels))
            for text in texts
        ]
    return get_target_encoding(card.label_separator).encode_targets(texts, card.labels)


def compute_text_metrics(
    logits: Logits,
    targets: Targets,
    class_names: Sequence[str],
    texts: Sequence[Text],
    groups: Labels | None = None,
) -> Metrics:
    """Return classification metrics and, for tags that mark spans, span metrics.

    Args:
        logits: A row for each text or, if the texts are tagged, for each word.
        targets: The target of each row.
        class_names: The names that `targets` index.
        texts: The texts.
        groups: Which texts have correlated errors. Tagged words are grouped by sentence instead.
    """
    if not texts[0].words:
        return compute_classification_metrics(logits, targets, class_names, groups)
    word_counts = [len(text.words) for text in texts]
    sentence_indices = np.repeat(np.arange(len(texts)), word_counts)
    metrics = compute_classification_metrics(logits, targets, class_names, sentence_indices)
    metrics |= {"examples": len(texts), "words": len(targets)}
    if not any(map(_SPAN_TAG.match, class_names)):
        return metrics

    def collect_spans(tag_indices: np.ndarray) -> set[tuple[int, Span]]:
        sentences = np.split(np.array(class_names)[tag_indices], np.cumsum(word_counts))
        return {
            (sentence_index, span)
            for sentence_index, tags in enumerate(sentences)
            for span in decode_spans(tags.tolist())
        }

    expected, predicted = collect_spans(targets), collect_spans(logits.argmax(1))
    correct_count = len(expected & predicted)
    return metrics | {
        "span_f1": 2 * correct_count / max(1, len(expected) + len(predicted)),
        "span_precision": correct_count / max(1, len(predicted)),
        "span_recall": correct_count / max(1, len(expected)),
    }


def decode_spans(tags: Sequence[str]) -> list[Span]:
    """Return the spans in the BIO, IOB1, BIOES or BILOU `tags` of one sentence.

    As in conlleval, an I tag that continues no span starts one.
    """
    spans: list[Span] = []
    is_open = False
    for index, tag in enumerate(tags):
        match = _TAG.fullmatch(tag)
        prefix, kind = match.groups("") if match else ("O", "")
        if is_open and prefix in "IEL" and spans[-1].kind == kind:
            spans[-1] = spans[-1]._replace(stop=index + 1)
        elif match:
            spans.append(Span(kind, index, index + 1))
        is_open = prefix in "BI"
    return spans


def compute_perplexity_metrics(
    loss_sum: float, token_count: int, unit: str, **counts: int
) -> Metrics:
    """Return the mean loss and the perplexity of `token_count` tokens, with further `counts`.

    `unit` says what a token is.
    """
    loss = float(loss_sum / max(token_count, 1))
    perplexity = float(np.exp(min(loss, MAX_LOG_PERPLEXITY)))
    metrics = {"examples": token_count, "loss": loss, "perplexity": perplexity, "unit": unit}
    return cast(Metrics, metrics | counts)  # `unit` is the one value that is not a number
