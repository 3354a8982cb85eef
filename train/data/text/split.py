"""Training, validation and test splits of labeled texts, which keep duplicates together."""

from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import ExemplaxError, format_names
from ...config.settings import Settings
from ..disjoint_sets import DisjointSets
from ..examples import Digests
from ..labels import compute_strata
from ..leakage import report_overlap
from ..partition import ExampleDigests, Partition, concatenate_splits, get_split_indices
from ..splits import Mask, draw_validation
from .digests import TextDigests, compute_normalized_digests, create_example_digests
from .examples import Text, TextColumns, TextListing


@dataclass(frozen=True)
class TextData(Partition):
    """A `Partition` of texts.

    `digests` are equal for texts that `normalize_text` makes equal. For tagged words, `targets`
    is the multi-hot set of each sentence's tags.
    """

    examples: TextColumns  # pyright: ignore[reportIncompatibleVariableOverride]
    text_digests: TextDigests
    noun = "text"

    def select_examples(self, indices: np.ndarray) -> list[Text]:
        return list(self.examples.select_rows(indices))

    def find_in(self, known: Digests) -> Mask:
        return self.text_digests.find_in(known)

    def get_example_digests(self, *, refitted: bool) -> ExampleDigests:
        train = self.text_digests.take(self.train)
        valid = self.text_digests.take(self.valid)
        return create_example_digests(train, valid, refitted=refitted)

    def restore_split(self, checkpoint: ExampleDigests) -> TextData:
        """Return this data with the drawn validation split that `checkpoint` was trained with."""
        if not self.valid_was_drawn:
            return self
        is_valid = np.isin(self.text_digests.exact, checkpoint.valid)
        indices = np.union1d(self.train, self.valid)
        train = indices[~is_valid[indices]]
        valid = indices[is_valid[indices]]
        report_overlap(
            np.isin(self.digests[valid], self.digests[train]),
            [text.name for text in self.select_examples(valid)],
            "validation texts of the resumed run",
            "its training data",
        )
        return replace(self, train=train, valid=valid)


def compute_listing_digests(listing: TextListing) -> TextDigests:
    """Return the digests of the examples in `listing`."""
    normalized = compute_normalized_digests(listing.examples.iter_texts())
    return TextDigests(listing.digests, normalized)


def split_texts(
    splits: dict[str, TextListing], settings: Settings, pinned: ExampleDigests
) -> TextData:
    """Concatenate `splits`, and draw a validation split from `train` if they have none.

    Args:
        splits: The examples of `train` and, optionally, of `valid` and `test`.
        settings: Provides `valid_fraction`, `seed` and `group_column`.
        pinned: The texts that the source model was trained or validated on. They keep their split.
    """
    train = splits["train"]
    splits = {name: splits[name] for name in ("train", "valid", "test") if name in splits}
    if len({listing.examples.form for listing in splits.values()}) > 1:
        raise ExemplaxError(
            "Training, validation and test data must be of one kind: single texts, pairs or "
            "tagged words."
        )
    if settings.group_column and "" in train.examples.groups.values:
        raise ExemplaxError("--group-column requires all of the training data to be in tables.")
    examples, split_assignments, classes, class_names, targets = concatenate_splits(splits)
    train_count = len(train.examples)
    _reject_unique_labels(classes, train_count)

    digests = TextDigests(
        np.concatenate([listing.digests for listing in splits.values()]),
        compute_normalized_digests(examples.iter_texts()),
    )
    groups = DisjointSets(len(examples))
    groups.join_equal(digests.normalized)
    groups.join_equal(np.where(examples.groups.get_mask(bool), 1 + examples.groups.codes, 0))
    if "valid" not in splits and settings.valid_fraction:
        held_out = draw_validation(
            compute_strata(targets[:train_count]),
            groups.ids[:train_count],
            digests.exact[:train_count],
            settings.valid_fraction,
            settings.seed,
            pinned_train=digests.find_in(pinned.train_only)[:train_count],
            pinned_valid=digests.find_in(pinned.valid)[:train_count],
        )
        split_assignments[:train_count][held_out] = "valid"
    return TextData(
        examples,
        digests.normalized,
        classes,
        class_names,
        targets,
        groups.ids,
        groups.ids,
        **get_split_indices(split_assignments),
        valid_was_drawn="valid" not in splits,
        text_digests=digests,
    )


def _reject_unique_labels(classes: tuple[str, ...], example_count: int) -> None:
    if len(classes) > max(20, 0.9 * example_count):
        sample = format_names(map(repr, classes), 2)
        raise ExemplaxError(
            f"Nearly every text has a label of its own ({sample:.120}). Name the label column "
            "with --label-column; in a file of lines, put the label first."
        )
