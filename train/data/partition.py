"""Labeled examples in their three splits, and the record of which ones a model has seen."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
from jaxtyping import Int, Shaped

from ..common.errors import ExemplaxError, format_names, report_damaged_model
from ..common.spreadsheet import format_csv
from .categorical import Categorical
from .examples import Example, Listing, collect_targets
from .hashing import Digests
from .labels import Targets, compute_strata, encode_targets, infer_classes, is_multi_hot
from .splits import Indices, Mask

SplitNames = Shaped[np.ndarray, "examples"]  # "train", "valid" or "test"

DIGESTS_FILE = "examples.npz"


def _create_empty_digests() -> Digests:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True)
class ExampleDigests:
    """Digests of the examples on which a model was trained, and of those that validated it.

    Examples in both were used only to refit the head, which fine-tuning replaces.
    """

    trained: Digests = field(default_factory=_create_empty_digests)
    valid: Digests = field(default_factory=_create_empty_digests)

    @property
    def train_only(self) -> Digests:
        """The examples that cannot validate a model that is fine-tuned from this one."""
        return np.setdiff1d(self.trained, self.valid)

    def __or__(self, other: ExampleDigests) -> ExampleDigests:
        valid = np.setdiff1d(
            np.union1d(self.valid, other.valid), np.union1d(self.train_only, other.train_only)
        )
        return ExampleDigests(np.union1d(self.trained, other.trained), valid)

    def to_files(self) -> dict[str, bytes]:
        """Return the content to save with a model, by file name."""
        content = io.BytesIO()
        np.savez(content, trained=self.trained, valid=self.valid)
        return {DIGESTS_FILE: content.getvalue()}

    @classmethod
    def read(cls, directory: Path) -> ExampleDigests:
        """Read the digests of the saved model in `directory`."""
        with (
            report_damaged_model(directory, zipfile.BadZipFile),
            np.load(directory / DIGESTS_FILE, allow_pickle=False) as arrays,
        ):
            return cls(arrays["trained"], arrays["valid"])


@dataclass(frozen=True)
class Partition:
    """Labeled examples and the indices of each split. Test examples come last."""

    examples: list[Example]
    digests: Digests
    classes: tuple[str, ...]
    label_names: list[str]  # `classes`, then any labels that only validation or test data has
    targets: Targets  # indexes `names`
    groups: Int[np.ndarray, "examples"]  # a drawn split keeps each one together
    duplicate_groups: Int[np.ndarray, "examples"]  # duplicates and named groups, across splits
    train: Indices
    valid: Indices
    test: Indices
    valid_was_drawn: bool  # from the training data, because none was given
    noun = "image"

    @cached_property
    def strata(self) -> Int[np.ndarray, "examples"]:
        """One class index for each example; see `compute_strata`."""
        return compute_strata(self.targets)

    def count_labels(self, indices: Indices) -> Int[np.ndarray, "names"]:
        """Return how many of the examples at `indices` have each label."""
        targets = self.targets[indices]
        if is_multi_hot(targets):
            return targets.sum(0)
        return np.bincount(targets, minlength=len(self.label_names))

    def find_in(self, known: Digests) -> Mask:
        """Return whether each example is among the `known` digests of a model."""
        return np.isin(self.digests, known)

    def get_example_digests(self, *, refitted: bool) -> ExampleDigests:
        """Return the digests to save. With `refitted`, the head was also trained on `valid`."""
        train, valid = self.digests[self.train], self.digests[self.valid]
        trained = np.union1d(train, valid) if refitted else train
        return ExampleDigests(trained, np.setdiff1d(valid, train))

    def format_split_table(self) -> str:
        """Return the content of `split.csv`: a row for each training and validation example."""
        valid_indices = set(self.valid.tolist())
        examples = self.examples[: len(self.train) + len(self.valid)]
        rows = [["path" if self.noun == "image" else "place", "label", "split", "group"]]
        for index, (example, group) in enumerate(zip(examples, self.groups.tolist(), strict=False)):
            split = "valid" if index in valid_indices else "train"
            rows.append([example.name, example.label, split, str(group)])
        return format_csv(rows)


class LabeledExamples(NamedTuple):
    """The examples of all splits. `classes`, `names` and `targets` are as in `Partition`."""

    examples: Any  # of the type of the listings' `examples`
    split_names: SplitNames
    classes: tuple[str, ...]
    label_names: list[str]
    targets: Targets


class SplitIndices(TypedDict):
    """The keyword arguments of `Partition` that hold each split's indices."""

    train: Indices
    valid: Indices
    test: Indices


def concatenate_splits(
    splits: Mapping[str, Listing], readable: Mask | None = None
) -> LabeledExamples:
    """Concatenate `splits`, with targets that index the classes of the first, which is `train`.

    With `readable`, only those examples are kept.
    """
    train = splits["train"]
    examples = train.concatenate_examples([listing.examples for listing in splits.values()])
    split_names = get_split_names(splits)
    if readable is None or readable.all():
        raw_targets = Categorical.concatenate([listing.targets for listing in splits.values()])
    else:
        examples = list(compress(examples, readable))
        split_names = split_names[readable]
        train = replace(train, examples=examples[: (split_names == "train").sum()])
        raw_targets = collect_targets(examples)
    classes = infer_classes(train)
    is_multi_label = bool(train.separator) or train.is_tagged
    targets, names = encode_targets(raw_targets, classes, is_multi_label=is_multi_label)
    valid_targets = targets[split_names == "valid"]
    if valid_targets.size and not is_multi_label and valid_targets.min() >= len(classes):
        raise ExemplaxError(
            f"None of the validation labels ({format_names(names[len(classes) :])}) is a class of "
            f"the training data ({format_names(classes)}). Use the same names in both."
        )
    return LabeledExamples(examples, split_names, classes, names, targets)


def get_split_names(splits: Mapping[str, Listing]) -> SplitNames:
    """Return the name of the split of each example in the concatenation of `splits`."""
    return np.repeat(list(splits), [len(listing.examples) for listing in splits.values()])


def get_split_indices(split_names: SplitNames) -> SplitIndices:
    """Return the indices at which `split_names` has each name."""
    return SplitIndices(
        train=np.flatnonzero(split_names == "train"),
        valid=np.flatnonzero(split_names == "valid"),
        test=np.flatnonzero(split_names == "test"),
    )


def require_readable(splits: Mapping[str, Listing], readable: Mask) -> None:
    """Raise `ExemplaxError` if one of `splits` has no example in the mask `readable`."""
    ends = np.cumsum([len(listing.examples) for listing in splits.values()])
    for listing, is_readable in zip(splits.values(), np.split(readable, ends), strict=False):
        if not is_readable.any():
            raise ExemplaxError(f"No readable images in {format_names(listing.origins)}.")
