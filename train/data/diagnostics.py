"""Log messages about duplicates, labels, the validation split and data leakage."""

from collections.abc import Iterator

import numpy as np

from ..common.errors import format_count, format_names
from ..common.progress import log_info
from .disjoint_sets import find_repeated_rows
from .examples import Example
from .images.dataset import ImageDataset
from .labels import is_multi_hot
from .partition import ExampleDigests, Partition

MIN_CLASS_SIZE = 3  # a smaller class may be a misspelled label
HEADERS_ONLY_MESSAGE = (
    "Only each file's header and trailer were read. --thorough also decodes every image, finds "
    "near-duplicates and shows the validation split, as training will."
)


def report_diagnostics(
    data: Partition, source: ExampleDigests, *, headers_only: bool = False
) -> None:
    """Log the properties of `data` that affect how far a score can be trusted.

    Args:
        data: The examples and their splits.
        source: The examples on which the source model was trained and validated.
        headers_only: Whether only file headers were read, so that no split was drawn.
    """
    messages = [*_describe_duplicates(data), *_describe_labels(data)]
    messages += [HEADERS_ONLY_MESSAGE] if headers_only else _describe_split(data)
    messages += _describe_leakage(data, source)
    for message in messages:
        log_info(message)


def _describe_duplicates(data: Partition) -> Iterator[str]:
    first_by_digest: dict[int, Example] = {}
    duplicates, conflicts = [], []
    for index in find_repeated_rows(data.digests).tolist():
        example = data.examples[index]
        first = first_by_digest.setdefault(int(data.digests[index]), example)
        if first is example:
            continue
        pair = f"{example.name} = {first.name}"
        if first.labels == example.labels:
            duplicates.append(pair)
        else:
            conflicts.append(pair)
    if duplicates:
        # A text's digest ignores case, accents and spacing, so its duplicates may be inexact.
        noun = "exact duplicate" if data.noun == "image" else "duplicate text"
        yield f"Found {format_count(len(duplicates), noun)}: {format_names(duplicates, 3)}"
    if conflicts:
        subject = format_count(len(conflicts), data.noun)
        yield f"Found {subject} under two labels: {format_names(conflicts, 3)}"


def _describe_labels(data: Partition) -> Iterator[str]:
    class_count = len(data.classes)
    class_sizes = data.count_labels(np.concatenate([data.train, data.valid]))[:class_count]
    rare_classes = np.array(data.classes)[class_sizes < MIN_CLASS_SIZE].tolist()
    if rare_classes:
        names = format_names(map(repr, rare_classes))
        yield f"Fewer than {MIN_CLASS_SIZE} {data.noun}s, so check the spelling: {names}"
    unknown_labels = data.label_names[class_count:]
    if unknown_labels:
        names = format_names(unknown_labels)
        yield f"These labels are not in the training data, and count as errors: {names}"
    if is_multi_hot(data.targets):
        unlabeled_count = int((~data.targets.any(1)).sum())
        if unlabeled_count:
            subject = format_count(unlabeled_count, data.noun)
            yield f"Found {subject} with no label, treated as negative for every class."


def _describe_split(data: Partition) -> Iterator[str]:
    if isinstance(data, ImageDataset) and data.unread_count:
        yield (
            f"Streaming: {data.unread_count:,} images are first decoded during training, and only "
            "exact duplicates are detected. --set stream=false checks them all beforehand."
        )
    if not data.valid.size:
        yield f"No {data.noun}s are held out, so there is no validation score and no calibration."
        return
    if data.valid_was_drawn:
        is_compared = isinstance(data, ImageDataset) and not data.unread_count
        members = "similar images" if is_compared else "duplicates"
        groups = format_count(np.unique(data.groups[data.valid]).size, "whole group")
        yield (
            f"Holding out {data.valid.size:,} of {data.train.size + data.valid.size:,} "
            f"{data.noun}s for validation, as {groups} ({members} stay together)."
        )
    class_sizes = data.count_labels(data.valid)[: len(data.classes)]
    absent_classes = np.array(data.classes)[class_sizes == 0]
    if absent_classes.size:
        yield f"No validation {data.noun}s for: {format_names(absent_classes)}"


def _describe_leakage(data: Partition, source: ExampleDigests) -> Iterator[str]:
    fitted_examples = f"{data.noun}s that the run learns from"
    for title, indices, fitted_indices in (
        ("validation", data.valid, data.train),
        ("test", data.test, np.concatenate([data.train, data.valid])),
    ):
        masks_by_cause = {
            f"repeat, nearly repeat or share a group with {fitted_examples}": np.isin(
                data.duplicate_groups[indices], data.duplicate_groups[fitted_indices]
            ),
            "were used to train the source model": data.find_in(source.train_only)[indices],
        }
        for cause, is_leaked in masks_by_cause.items():
            names = [data.examples[index].name for index in indices[is_leaked]]
            if names:
                yield (
                    f"{len(names):,} of the {title} {data.noun}s {cause}. This data leakage "
                    f"inflates the score: {format_names(names, 3)}"
                )
