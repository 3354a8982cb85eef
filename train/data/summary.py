"""The result of `check`, as values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np

from .examples import Listing
from .origin import Origin, get_display_path
from .partition import Partition

type TargetType = Literal["single-label", "multi-label", "tags", "text"]


@dataclass(frozen=True)
class SplitSummary:
    """The size, origins and class counts of one split."""

    example_count: int  # of examples, lines or pairs
    origins: Sequence[Origin]
    class_counts: Mapping[str, int] | None = None  # the examples with each label
    omitted_counts: Mapping[str, int] = field(default_factory=dict)  # by reason


@dataclass(frozen=True)
class DataSummary:
    """The task and the data. `splits` are as given, before a validation split is drawn."""

    task: str
    modality: Literal["images", "text"]
    target: TargetType | None
    splits: Mapping[str, SplitSummary]

    def to_json(self) -> dict[str, object]:
        """Return the object that `check --json` prints."""
        splits, sources = {}, {}
        for name, split in self.splits.items():
            splits[name] = {"examples": split.example_count}
            if split.class_counts is not None:
                splits[name]["classes"] = split.class_counts
            sources[name] = [
                asdict(origin) | {"path": get_display_path(origin.path)} for origin in split.origins
            ]
        return {
            "task": self.task,
            "splits": splits,
            "modality": self.modality,
            "target": self.target,
            "sources": sources,
            "left_out": {name: split.omitted_counts for name, split in self.splits.items()},
        }


def summarize_labeled(listings: Mapping[str, Listing], data: Partition) -> DataSummary:
    """Summarize `data`, which holds the readable examples of `listings`."""
    rows = {"train": data.train, "valid": data.valid, "test": data.test}
    if "valid" not in listings:
        rows["train"] = np.concatenate([data.train, data.valid])
    splits = {}
    for name, listing in listings.items():
        counts = zip(data.label_names, data.count_labels(rows[name]).tolist(), strict=True)
        omitted = {reason: len(names) for reason, names in listing.omitted.items()}
        omitted["unreadable"] = len(listing.examples) - len(rows[name])
        class_counts = {label: row_count for label, row_count in counts if row_count}
        omitted_counts = {reason: count for reason, count in omitted.items() if count > 0}
        splits[name] = SplitSummary(len(rows[name]), listing.origins, class_counts, omitted_counts)
    modality = "images" if data.noun == "image" else "text"
    if listings["train"].is_tagged:
        return DataSummary("tagging", modality, "tags", splits)
    target = "multi-label" if listings["train"].separator else "single-label"
    return DataSummary("classification", modality, target, splits)
