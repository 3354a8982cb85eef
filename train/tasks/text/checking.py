"""`check` for text: reading the data as training would, without JAX."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....models.registry import LABELED_TASKS, get_model_spec
from ...common.progress import log_info
from ...config.settings import Settings
from ...data.leakage import report_line_overlap
from ...data.partition import ExampleDigests
from ...data.sources.description import DataDescription
from ...data.summary import DataSummary, SplitSummary, summarize_labeled
from ...data.tables.table import MissingColumnError
from ...data.text.corpus import Vocabulary
from ...data.text.labeled import PlainTextError
from ...data.text.lexicon import count_words
from ...data.text.tokenization import Tokenizer
from ..base import CheckResult
from .reading import is_labeled, partition_examples, read_splits


def check_text(description: DataDescription, settings: Settings) -> CheckResult:
    """Read the data of `description`, and log what it holds.

    If `settings` name no model or task, unlabeled text is read as word vectors would read it.
    """
    if settings.model:
        return _check_splits(description, settings, get_model_spec(settings.model).tasks)
    if settings.task:
        return _check_splits(description, settings, (settings.task,))
    try:
        return _check_splits(description, settings, LABELED_TASKS)
    except (PlainTextError, MissingColumnError) as error:
        required_splits = description.splits.keys() - description.optional_splits
        if settings.label_column or required_splits != {"train"}:
            raise
        if isinstance(error, MissingColumnError):
            log_info(f"{error} Until then, it is plain text.")
    if len(description.splits) > 1:
        return _check_splits(description, replace(settings, task="lm"), ("lm",))

    from ..vectors.task import check_corpus

    corpus_settings = replace(settings, model="skipgram", data_format=None)
    vocabulary, summary = check_corpus(description.splits["train"], corpus_settings)
    return CheckResult(vocabulary, replace(summary, task="lm"))


def count_vocabulary(lines: Sequence[str]) -> Vocabulary:
    """Return the words of `lines` with their counts, the most frequent first."""
    words, counts = zip(*count_words(lines, Tokenizer()).most_common(), strict=True)
    return Vocabulary(list(words), np.array(counts))


def _check_splits(
    description: DataDescription, settings: Settings, supported_tasks: tuple[str, ...]
) -> CheckResult:
    task_settings, splits = read_splits(description, settings, supported_tasks)
    if is_labeled(splits):
        _, data = partition_examples(splits, settings, ExampleDigests())
        return CheckResult(data, summarize_labeled(splits, data))
    if len(splits) > 1:
        report_line_overlap(splits)
    summaries = {split: SplitSummary(len(lines), lines.origins) for split, lines in splits.items()}
    summary = DataSummary(str(task_settings.task), "text", None, summaries)
    return CheckResult(count_vocabulary(splits["train"]), summary)
