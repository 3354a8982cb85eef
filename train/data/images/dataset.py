"""A run's images, decoded once, checked, grouped and split."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from ...common.errors import ExemplaxError
from ...common.files import compute_digest
from ...config.settings import Settings
from ..disjoint_sets import DisjointSets
from ..examples import Example, Listing, compute_image_digests
from ..hashing import Digests
from ..labels import compute_strata
from ..partition import (
    ExampleDigests,
    Partition,
    concatenate_splits,
    get_split_indices,
    get_split_names,
    require_readable,
)
from ..saved_split import read_split
from ..splits import Indices, Mask, draw_validation
from .cropping import fill_center_crops
from .decode import Pixels, Preprocessing, Source, crop_center
from .digests import compute_name_digest
from .indexing import read_images
from .packs import apply_pack_preprocessing
from .similarity import Signature, join_near_duplicates, join_scenes
from .store import ImageStore
from .survey import ImageSurvey
from .workers import Failures, FillFunction, map_chunks

CHUNK_BYTES = 2**21  # of pixels that one thread or worker loads at a time
# How many streamed training images are decoded before training
LINEAR_PROBE_SAMPLE_SIZE = 100_000  # when fine-tuning
MIN_SAMPLE_SIZE = 100
MIN_SAMPLED_PER_CLASS = 5
# With more streamed images than this, given validation and test images are compared by digest only.
MAX_STREAMED_LEAK_CHECK = 200_000


@dataclass(frozen=True)
class ImageDataset(Partition):
    """A `Partition` of images, with the store from which their pixels are loaded."""

    images: ImageStore
    is_verified: Mask  # known to be readable; of streamed data, only a sample is
    unread_count: int = 0  # streamed images that were not decoded, and so not compared

    def load_crop(self, index: int) -> Pixels:
        """Return the center crop of the example at `index`."""
        return crop_center(self.images[index], self.images.preprocessing)

    def iter_crops(self, indices: Indices) -> Iterator[Pixels]:
        """Yield the center crop of each example at `indices`, loaded in parallel."""
        return chain.from_iterable(self._iter_chunks(*self._get_center_crop_fill(), indices))

    def stack_crops(self, indices: Indices) -> UInt8[np.ndarray, "images size size 3"]:
        """Return the center crops of the examples at `indices`, in one array."""
        return self.load_array(*self._get_center_crop_fill(), indices)

    def load_array(
        self, fill: FillFunction, row_shape: tuple[int, ...], indices: Indices
    ) -> UInt8[np.ndarray, "images height width 3"]:
        """Return the rows of `row_shape` that `fill(output, sources)` writes for `indices`."""
        array = np.empty((len(indices), *row_shape), np.uint8)
        start = 0
        for chunk in self._iter_chunks(fill, row_shape, indices):
            array[start : start + len(chunk)] = chunk
            start += len(chunk)
        return array

    def _get_center_crop_fill(self) -> tuple[FillFunction, tuple[int, ...]]:
        preprocessing = self.images.preprocessing
        row_shape = preprocessing.size, preprocessing.size, 3
        return partial(fill_center_crops, preprocessing=preprocessing), row_shape

    def _iter_chunks(
        self, fill: FillFunction, row_shape: tuple[int, ...], indices: Indices
    ) -> Iterator[np.ndarray]:
        chunks = map_chunks(
            partial(_load_chunk, fill, row_shape),
            self.images.get_sources(indices),
            max(1, CHUNK_BYTES // math.prod(row_shape)),
            use_workers=self.images.needs_decoding(indices)
            and self.images.can_use_workers(indices),
        )
        start = 0
        for chunk, failures in chunks:
            if failures:
                row, reason = next(iter(failures.items()))
                raise ExemplaxError(
                    f"{self.examples[indices[start + row]].name} can no longer be read: {reason}. "
                    "Restore it and run this again."
                )
            start += len(chunk)
            yield chunk


def _load_chunk(
    fill: FillFunction, row_shape: tuple[int, ...], sources: Sequence[Source]
) -> tuple[np.ndarray, Failures]:
    output = np.empty((len(sources), *row_shape), np.uint8)
    return output, fill(output, sources)


class _ReadPlan(NamedTuple):
    """What to do with each listed image before training."""

    should_compare: bool  # whether to search for similar images
    is_candidate: Mask  # may be drawn for validation
    is_sampled: Mask  # is decoded even if no images are compared
    should_decode: Mask
    should_keep: Mask  # its scaled pixels may be stored


def load_dataset(
    splits: dict[str, Listing],
    preprocessing: Preprocessing,
    settings: Settings,
    previous_digests: ExampleDigests,
    *,
    split_path: Path | None = None,
    fit_preprocessing: bool = True,
) -> ImageDataset:
    """Read and group the images of `splits` and, if it has no `valid`, draw a validation split.

    Args:
        splits: The listing of each split, starting with `train`.
        preprocessing: How the images are converted and scaled.
        settings: The validation fraction, the seed and the grouping options.
        earlier: The examples of a previous model, each of which stays in the split that it had.
        split_path: A `split.csv` to use instead of drawing a split.
        fit_preprocessing: Fit the values of `preprocessing` that `settings` leaves unset to the
            training images. The result is the dataset's `images.preprocessing`.
    """
    train = splits["train"]
    listed = [example for listing in splits.values() for example in listing.examples]
    digests = np.concatenate([listing.digests for listing in splits.values()])
    if train.is_streamed:
        previous_digests = _convert_name_digests(previous_digests, train)
    plan = _create_read_plan(splits, settings, previous_digests)
    should_compare = plan.should_compare and split_path is None

    survey = None
    provisional = preprocessing
    reference = Preprocessing()  # for comparing images, so that no model affects the split
    if fit_preprocessing:
        survey = ImageSurvey(train.examples, train.digests)
        preprocessing = apply_pack_preprocessing(preprocessing, splits.values())
        provisional = survey.fit_preprocessing(preprocessing, settings)
        reference = survey.fit_preprocessing(reference, Settings())
    images = ImageStore([example.source for example in listed], provisional, train.is_streamed)
    readable, signatures = read_images(
        listed, plan.should_decode, images, reference if should_compare else None, plan.should_keep
    )
    require_readable(splits, readable & plan.should_decode)
    examples, split_names, classes, label_names, targets = concatenate_splits(splits, readable)
    digests = digests[readable]

    duplicates = _group_duplicates(examples, digests, signatures)
    duplicate_groups = duplicates.ids.copy()
    groups = duplicates.ids
    if split_path:
        is_valid, groups = read_split(split_path, int((split_names != "test").sum()))
        split_names[: len(is_valid)][is_valid] = "valid"
    elif "valid" not in splits and settings.valid_fraction:
        in_train = slice(int((split_names == "train").sum()))
        strata = compute_strata(targets)[in_train]
        scenes = duplicates
        if "test" in splits:  # test images must not link training images
            scenes = _group_duplicates(examples[in_train], digests[in_train], signatures[in_train])
        if should_compare and not settings.group_column:
            join_scenes(scenes, signatures[in_train], strata)
        groups = scenes.ids
        is_candidate = plan.is_candidate[readable][in_train]
        is_valid = draw_validation(
            strata,
            groups,
            digests[in_train],
            settings.valid_fraction,
            settings.seed,
            pinned_train=np.isin(digests[in_train], previous_digests.train_only) | ~is_candidate,
            pinned_valid=np.isin(digests[in_train], previous_digests.valid),
        )
        split_names[in_train][is_valid] = "valid"

    if survey:
        is_training = np.zeros(len(listed), bool)
        is_training[readable] = split_names == "train"
        preprocessing = survey.fit_preprocessing(preprocessing, settings, is_training)
        if preprocessing != provisional:  # which was fitted to the validation images too
            images = ImageStore(
                [example.source for example in examples], preprocessing, train.is_streamed
            )
            _refill_store(images, examples, plan.should_keep[readable])
    return ImageDataset(
        examples=examples,
        digests=digests,
        classes=classes,
        label_names=label_names,
        targets=targets,
        groups=groups,
        duplicate_groups=duplicate_groups,
        **get_split_indices(split_names),
        valid_was_drawn="valid" not in splits,
        images=images,
        is_verified=plan.is_sampled[readable] | (split_names == "valid"),
        unread_count=int((~plan.should_decode[readable]).sum()),
    )


def _create_read_plan(
    splits: dict[str, Listing], settings: Settings, earlier: ExampleDigests
) -> _ReadPlan:
    """No model affects which images are validation candidates, or whether they are compared."""
    train = splits["train"]
    is_train = get_split_names(splits) == "train"
    is_candidate = np.ones(len(is_train), bool)
    is_sampled = np.ones(len(is_train), bool)
    should_compare = settings.group_similar
    if train.is_streamed:
        draws_split = "valid" not in splits and bool(settings.valid_fraction)
        checks_leakage = len(splits) > 1 and len(is_train) <= MAX_STREAMED_LEAK_CHECK
        should_compare &= draws_split or checks_leakage
        sample_size = LINEAR_PROBE_SAMPLE_SIZE if settings.source else MIN_SAMPLE_SIZE
        is_sampled[is_train] = _sample_images(train, settings, earlier, sample_size)
        if draws_split and not should_compare:
            is_candidate[is_train] = _sample_images(train, settings, earlier, MIN_SAMPLE_SIZE)
    return _ReadPlan(
        should_compare=should_compare,
        is_candidate=is_candidate,
        is_sampled=is_sampled,
        should_decode=is_sampled | should_compare,
        should_keep=~is_train | (not train.is_streamed),
    )


def _group_duplicates(
    examples: Sequence[Example], digests: Digests, signatures: Sequence[Signature]
) -> DisjointSets:
    """Group by digest, by named group and, unless `signatures` is empty, by near-duplicates."""
    groups = DisjointSets(len(examples))
    groups.join_equal(digests.tolist())
    groups.join_equal([example.group for example in examples])
    if signatures:
        join_near_duplicates(groups, signatures)
    return groups


def _refill_store(images: ImageStore, examples: list[Example], should_keep: Mask) -> None:
    readable, _ = read_images(examples, should_keep, images, None, should_keep)
    if not readable.all():
        raise ExemplaxError(
            "Those images are unreadable with the preprocessing that was fitted to the "
            "training split. Set intensity_range, as in --set intensity_range=0,4095."
        )


def _convert_name_digests(earlier: ExampleDigests, listing: Listing) -> ExampleDigests:
    """Return `earlier` with content digests for the files that format 1 recorded by name."""
    if not earlier.trained.size:
        return earlier
    name_digests = compute_image_digests(listing.examples, compute_name_digest)

    def convert_digests(digests: Digests) -> Digests:
        return np.union1d(digests, listing.digests[np.isin(name_digests, digests)])

    return replace(
        earlier, trained=convert_digests(earlier.trained), valid=convert_digests(earlier.valid)
    )


def _sample_images(
    listing: Listing, settings: Settings, earlier: ExampleDigests, min_size: int
) -> Mask:
    """Select about `min_size` streamed images, or more if validation is to be drawn from them."""
    image_count = len(listing.examples)
    sample_size = max(2 * (settings.valid_fraction or 0) * image_count, min_size)
    keys = (
        compute_digest(f"{settings.seed} {example.group or digest}".encode())
        for example, digest in zip(listing.examples, listing.digests.tolist(), strict=True)
    )
    is_sampled = np.fromiter(keys, np.uint64) < sample_size / image_count * 2.0**64
    is_sampled |= np.isin(listing.digests, earlier.valid)
    sampled = compress(listing.examples, is_sampled)
    label_counts = Counter(label for example in sampled for label in example.labels)
    for index, example in enumerate(listing.examples):  # a rare class must not be missed
        if not is_sampled[index] and any(
            label_counts[label] < MIN_SAMPLED_PER_CLASS for label in example.labels
        ):
            is_sampled[index] = True
            label_counts.update(example.labels)
    return is_sampled
