"""Reading labeled or plain text, and deciding the task from the data and the model."""

from dataclasses import replace
from typing import TypeIs

from ...common.errors import ExemplaxError
from ...common.progress import log_info
from ...config.settings import Settings, TextTaskName, with_defaults
from ...data.diagnostics import report_diagnostics
from ...data.partition import ExampleDigests
from ...data.sources.description import DataDescription
from ...data.tables.table import MissingColumnError
from ...data.text.examples import TextListing
from ...data.text.labeled import PlainTextError, read_labeled_texts
from ...data.text.split import TextData, split_texts
from ...data.text.unlabeled import Lines, read_lines
from . import defaults
from .defaults import UNLABELED_TASKS

type LabeledSplits = dict[str, TextListing]
type TextSplits = LabeledSplits | dict[str, Lines]

HELD_OUT_TITLES = {"valid": "Validation", "test": "Test"}
_TASK_TITLES = {
    "classification": "Text classification",
    "tagging": "Tagging",
    "lm": "Language modeling",
    "masked-lm": "Masked language modeling",
}


def is_labeled(splits: TextSplits) -> TypeIs[LabeledSplits]:
    return isinstance(splits["train"], TextListing)


def require_supported_task(settings: Settings, supported_tasks: tuple[str, ...]) -> None:
    """Raise `ExemplaxError` if `settings.task` is set and is not in `supported_tasks`."""
    if settings.task and settings.task not in supported_tasks:
        raise ExemplaxError(
            f"{settings.model or settings.source} does not support task={settings.task!r}. "
            f"It supports: {', '.join(supported_tasks)}."
        )


def read_splits(
    description: DataDescription, settings: Settings, supported_tasks: tuple[str, ...]
) -> tuple[Settings, TextSplits]:
    """Return `settings` with a task from `supported_tasks`, and the data of `description`.

    Without `settings.task`, labels are read if the model can use them. A new model falls back to
    plain text. A source does not, since a missed label column would silently change its task.
    """
    require_supported_task(settings, supported_tasks)
    unlabeled_tasks: list[TextTaskName] = [
        task for task in UNLABELED_TASKS if task in supported_tasks
    ]
    supports_labels = len(unlabeled_tasks) < len(supported_tasks)
    hint = f"To continue pretraining on the text alone, pass --task {' or '.join(unlabeled_tasks)}."
    if not (supports_labels or settings.task or settings.model):
        raise ExemplaxError(
            f"{settings.source} is a language model, and cannot be trained on labels. {hint}"
        )
    if supports_labels and settings.task not in unlabeled_tasks:
        try:
            return _read_labeled_splits(description, settings, supported_tasks)
        except (PlainTextError, MissingColumnError) as error:
            if settings.task or not unlabeled_tasks:
                raise
            if not settings.model:
                raise ExemplaxError(f"{error} {hint}") from None

    task = settings.task or unlabeled_tasks[0]
    description.report_unused()
    splits = {
        split: read_lines(data, description.options, _get_title(split, task))
        for split, data in description.splits.items()
    }
    return replace(settings, task=task), splits


def partition_examples(
    splits: LabeledSplits, settings: Settings, source_digests: ExampleDigests
) -> tuple[Settings, TextData]:
    """Return `settings` with `valid_fraction` resolved, and the partition of `splits`.

    An example in `source_digests`, or in those of `settings.split_from`, keeps its earlier split.
    """
    if "valid" not in splits:
        fraction = defaults.compute_valid_fraction(len(splits["train"].examples))
        settings = with_defaults(settings, valid_fraction=fraction)
    pinned_digests = source_digests
    if settings.split_from:
        from .loading import read_text_model

        pinned_digests |= read_text_model(settings.split_from).example_digests
    data = split_texts(splits, settings, pinned_digests)
    report_diagnostics(data, source_digests)
    return settings, data


def _read_labeled_splits(
    description: DataDescription, settings: Settings, supported_tasks: tuple[str, ...]
) -> tuple[Settings, LabeledSplits]:
    splits = description.read_listings(read_labeled_texts)
    task = "tagging" if splits["train"].is_tagged else "classification"
    if settings.model and "masked-lm" in supported_tasks and not settings.task:
        raise ExemplaxError(
            f"The data has labels, which {settings.model} can be trained on or ignore. Pass --task "
            f"{task} or --task masked-lm. A pretrained model is far more accurate on labels: use "
            "finetune."
        )
    if settings.model and task not in supported_tasks:
        raise ExemplaxError(f"The data is for {task}, which {settings.model} does not support.")
    if settings.task not in (None, task):
        raise ExemplaxError(f"The data is for {task}, and --task is {settings.task}.")
    for split, listing in splits.items():
        summary = f"{_get_title(split, task)}: {listing.format_summary()}."
        log_info("\n".join([summary, *listing.format_omissions()]))
    return replace(settings, task=task), splits


def _get_title(split: str, task: str) -> str:
    return HELD_OUT_TITLES.get(split, _TASK_TITLES[task])
