"""BLEU and chrF from sacreBLEU, on detokenized text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

_HAN_PATTERN = "[\u3400-\u9fff]"
# Kana, Thai, Lao, Tibetan, Myanmar and Khmer.
_OTHER_UNSPACED_PATTERN = "[\u3040-\u30ff\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]"
_LENGTH_BUCKETS = ("short", "medium", "long")


def create_bleu(references: Sequence[str]) -> BLEU:
    """Return a scorer whose tokenizer suits the script of `references`.

    With the default tokenizer, a script without spaces would score almost 0.
    """
    sample = "".join(references[:: 1 + len(references) // 1000])
    if 10 * len(re.findall(_OTHER_UNSPACED_PATTERN, sample)) > len(sample):
        tokenizer = "char"
    elif 10 * len(re.findall(_HAN_PATTERN, sample)) > len(sample):
        tokenizer = "zh"
    else:
        tokenizer = "13a"
    return BLEU(tokenize=tokenizer, force=True)


def compute_translation_metrics(
    outputs: Sequence[str], references: Sequence[str], sources: Sequence[str]
) -> dict[str, Any]:
    """Return the corpus BLEU and chrF of `outputs` against `references`, and their signatures.

    The result also has BLEU for the shortest, the middle and the longest third of `sources`.
    """
    bleu, chrf = create_bleu(references), CHRF()
    corpus_bleu = bleu.corpus_score(outputs, [references])
    metrics = {
        "bleu": corpus_bleu.score,
        "chrf": chrf.corpus_score(outputs, [references]).score,
        "length_ratio": corpus_bleu.ratio,
        "signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
    }
    if len(sources) < len(_LENGTH_BUCKETS):
        return metrics
    order = np.argsort([len(source) for source in sources], kind="stable")
    buckets = np.array_split(order, len(_LENGTH_BUCKETS))
    for name, indices in zip(_LENGTH_BUCKETS, buckets, strict=True):
        bucket_outputs = [outputs[index] for index in indices.tolist()]
        bucket_references = [references[index] for index in indices.tolist()]
        metrics[f"bleu/{name}"] = bleu.corpus_score(bucket_outputs, [bucket_references]).score
    return metrics


def count_ngram_matches(bleu: BLEU, output: str, reference: str) -> list[int]:
    """Return the sufficient statistics of `bleu` for one `output`, which sum over sentences.

    They are the matched and the total n-grams of orders 1 to 4, then the lengths of `output` and
    `reference`.
    """
    score = bleu.corpus_score([output], [[reference]])
    return [*score.counts, *score.totals, score.sys_len, score.ref_len]


def compute_bleu(counts: Int[np.ndarray, "10"]) -> float:
    """Return the corpus BLEU for `counts`, a sum of results of `count_ngram_matches`."""
    *ngram_counts, output_length, reference_length = counts.tolist()
    matches, totals = ngram_counts[:4], ngram_counts[4:]
    return BLEU.compute_bleu(matches, totals, output_length, reference_length, "exp").score
