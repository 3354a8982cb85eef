"""Encoding labels as class indices, matched to a model's classes by name and never by position."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from jaxtyping import Bool, Int

from ..common.errors import ExemplaxError, format_names
from .categorical import Categorical
from .examples import Example, Listing, collect_targets
from .images.imagenet import get_synsets
from .label_checks import parse_integer
from .targets import Target

# Class indices, or multi-hot rows for multi-label and tagged examples
Targets = Int[np.ndarray, "examples"] | Bool[np.ndarray, "examples classes"]


def is_multi_hot(targets: Targets) -> bool:
    """Return whether `targets` has a row of booleans for each example, and not a class index."""
    return targets.ndim == 2


def match_labels(
    labels: Iterable[str], classes: Sequence[str]
) -> tuple[Int[np.ndarray, "examples"], list[str]]:
    """Return the index of each of `labels`, and `classes` followed by the unmatched labels.

    Case, underscores for spaces and the spelling of an integer are ignored where that leaves
    one candidate. ImageNet's classes also match by their synset, first name and number.
    """
    indices_by_label = {name: index for index, name in enumerate(classes)}
    aliases = defaultdict(set)
    for index, name in enumerate(classes):
        aliases[_normalize_name(name)].add(index)
        number = parse_integer(name)
        if number is not None:
            aliases[str(number)].add(index)
    for index, synset in enumerate(get_synsets(classes)):
        first_name = re.split(r",| \(", classes[index])[0]
        for alias in (synset, str(index), f"{index:03}", first_name):
            aliases[_normalize_name(alias)].add(index)

    names = list(classes)
    indices = []
    for label in labels:
        if label not in indices_by_label:
            synset = re.match(r"n\d{8}", label)
            number = parse_integer(label)
            candidates = (
                aliases[_normalize_name(label)]
                or aliases[synset[0] if synset else ""]
                or aliases["" if number is None else str(number)]
            )
            if len(candidates) == 1:
                indices_by_label[label] = next(iter(candidates))
            else:
                indices_by_label[label] = len(names)
                names.append(label)
        indices.append(indices_by_label[label])
    return np.array(indices, int), names


def encode_example_targets(
    examples: Sequence[Example], classes: Sequence[str], *, is_multi_label: bool
) -> tuple[Targets, list[str]]:
    """Return the targets of `examples`, and `classes` followed by the unmatched labels.

    The targets have an index for each label or tag or, with `is_multi_label`, a multi-hot row for
    each example.
    """
    if not is_multi_label:
        return match_labels((label for example in examples for label in example.labels), classes)
    return encode_targets(collect_targets(examples), classes, is_multi_label=True)


def encode_targets(
    targets: Categorical[Target], classes: Sequence[str], *, is_multi_label: bool
) -> tuple[Targets, list[str]]:
    """Return `targets` as an array, and `classes` followed by the unmatched labels.

    The array has class indices or, with `is_multi_label`, multi-hot rows.
    """
    label_sets = [target.labels for target in targets.values]
    indices, names = match_labels(chain.from_iterable(label_sets), classes)
    if not is_multi_label:
        return indices[targets.codes], names
    multi_hot = np.zeros((len(label_sets), len(names)), bool)
    rows = np.repeat(np.arange(len(label_sets)), list(map(len, label_sets)))
    multi_hot[rows, indices] = True
    return multi_hot[targets.codes], names


def compute_strata(targets: Targets) -> Int[np.ndarray, "examples"]:
    """Return one class index for each of `targets`, for stratified splits and class balancing.

    A multi-hot row gets its rarest class or, if it is empty, the index after the last class.
    """
    if not is_multi_hot(targets):
        return targets
    by_rarity = np.argsort(targets.sum(0), kind="stable")
    return np.where(targets.any(1), by_rarity[targets[:, by_rarity].argmax(1)], targets.shape[1])


def infer_classes(listing: Listing) -> tuple[str, ...]:
    """Return the sorted labels of `listing`.

    Raises `ExemplaxError` if there are too few, or if two differ only in case.
    """
    targets = listing.targets
    codes = {label: code for code, target in enumerate(targets.values) for label in target.labels}
    if not codes:
        raise ExemplaxError(f"No {listing.noun} in {format_names(listing.origins)} has a label.")
    if len(codes) < 2 and not listing.separator:
        raise ExemplaxError(
            f"Found only one class, {min(codes)!r}, in {format_names(listing.origins)}. A "
            "classifier needs two: give the label column, or the directory that directly holds "
            "one subdirectory per class."
        )
    spellings = defaultdict(list)
    for label in sorted(codes):
        spellings[label.casefold()].append(label)
    for folded, labels in spellings.items():
        if len(labels) > 1 and len(folded) > 1:  # the letters A and a are two classes
            rows = {label: int((targets.codes == codes[label]).argmax()) for label in labels}
            variants = [f"{label!r} ({listing.examples[row].name})" for label, row in rows.items()]
            raise ExemplaxError(
                f"The labels {' and '.join(variants)} differ only in case. "
                "Use one spelling if they are one class, or distinct names if they are two."
            )
    return tuple(sorted(codes))


def _normalize_name(name: str) -> str:
    return name.replace("_", " ").casefold()
