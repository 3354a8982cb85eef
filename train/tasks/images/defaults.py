"""The default settings and fine-tuning strategy, from the model and the amount of data."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ....models.registry import SMALL_IMAGE_SIZE, ModelSpec
from ...common.errors import ExemplaxError
from ...common.progress import log_info
from ...config.settings import Augment, Settings, Strategy, with_defaults
from ...data.examples import Listing
from ...data.images.dataset import ImageDataset
from ...data.images.decode import Preprocessing, is_stored
from ...data.images.mirroring import find_mirrored_classes
from ...data.imbalance import resolve_class_balance
from ...engine.defaults import get_batch_scale, scale_learning_rate

if TYPE_CHECKING:  # `check` imports this module, and must not load JAX
    from ...engine.devices import Runtime

MAX_UNSTREAMED_IMAGES = 100_000  # more files than this are streamed, and not all verified
DEFAULT_VALID_FRACTION = 0.2
MAX_DEFAULT_VALID_IMAGES = 5000
MAX_BATCH_SCALE = 4
BATCH_NORM_GROUP_SIZES = range(32, 129)
COLOR_SAMPLE_COUNT = 32

# `auto` tunes the network if the data has either of these sizes...
MIN_TUNING_IMAGES_PER_CLASS = 100
MIN_TUNING_IMAGES = 3000
# ...and the linear probe's validation score decides how much of it.
HEAD_ONLY_MIN_ACCURACY = 0.97
LAST_STAGES_MIN_ACCURACY = 0.8


class OptimizerDefaults(NamedTuple):
    learning_rate: float
    weight_decay: float


FROM_SCRATCH_DEFAULTS = {
    "adamw": OptimizerDefaults(2e-3, 0.05),
    "sgd": OptimizerDefaults(0.1, 1e-4),
    "sgdw": OptimizerDefaults(0.1, 1e-3),
    "muon": OptimizerDefaults(1e-2, 0.05),
    "normalized-muon": OptimizerDefaults(0.1, 1e-4),
}
FINETUNING_DEFAULTS = {
    "adamw": OptimizerDefaults(2e-4, 0.01),
    "sgd": OptimizerDefaults(1e-3, 1e-4),
    "sgdw": OptimizerDefaults(1e-3, 1e-3),
    "muon": OptimizerDefaults(2e-4, 0.01),
    "normalized-muon": OptimizerDefaults(1e-3, 1e-4),
}


def should_stream(settings: Settings, train: Listing) -> bool:
    """Return `settings.stream` or, by default, whether `train` has too many files to preload."""
    if settings.stream is not None:
        return settings.stream
    return len(train.examples) > MAX_UNSTREAMED_IMAGES and is_stored(train.examples[0].source)


def resolve_input_settings(
    settings: Settings, preprocessing: Preprocessing, splits: dict[str, Listing]
) -> tuple[Settings, Preprocessing]:
    """Decide how the images of `splits` are decoded and split.

    Returns:
        `settings` with defaults from the model's `preprocessing`, and `preprocessing` with the
        values that `settings` gives.
    """
    if "valid" not in splits:
        max_fraction = MAX_DEFAULT_VALID_IMAGES / len(splits["train"].examples)
        settings = with_defaults(settings, valid_fraction=min(DEFAULT_VALID_FRACTION, max_fraction))
    settings = with_defaults(
        settings,
        stream=splits["train"].is_streamed,
        image_size=preprocessing.size,
        exif_rotation=preprocessing.exif_rotation,
        bit_depth=preprocessing.bit_depth,
    )
    # A source model's range would override a `bit_depth` that is given for this data.
    inherited_range = preprocessing.intensity_range if settings.bit_depth == 16 else None
    preprocessing = replace(
        preprocessing.with_size(settings.image_size or preprocessing.size),
        exif_rotation=settings.exif_rotation,
        bit_depth=settings.bit_depth,
        intensity_range=settings.intensity_range or inherited_range,
        background=settings.background or preprocessing.background,
    )
    if settings.resize_mode:
        preprocessing = preprocessing.with_resize_mode(settings.resize_mode, settings.resize_size)
    return settings, preprocessing


def choose_strategy(
    example_count: int, class_count: int, probe_score: float | None
) -> tuple[Strategy, str]:
    """Return the strategy that `auto` selects, and the reason as a clause for the log.

    Args:
        example_count: The number of training images.
        class_count: The number of classes.
        probe_score: The linear probe's primary validation metric, or None without validation data.
    """
    if probe_score is None:
        return "head", "without validation images, fine-tuning cannot be evaluated"
    if probe_score >= HEAD_ONLY_MIN_ACCURACY:
        return "head", f"the linear probe already scores {probe_score:.1%} on validation"
    size = f"{example_count:,} training images, {example_count / class_count:.0f} per class,"
    score = f"the linear probe scores {probe_score:.1%} on validation"
    if example_count < min(MIN_TUNING_IMAGES_PER_CLASS * class_count, MIN_TUNING_IMAGES):
        return "head", f"{size} are too few to tune the network reliably ({score})"
    if probe_score >= LAST_STAGES_MIN_ACCURACY:
        return "last", f"{size} are enough to tune, and resemble the pretraining data ({score})"
    return "all", f"{size} are enough to tune, and differ from the pretraining data ({score})"


def resolve_training_settings(
    settings: Settings, data: ImageDataset, runtime: Runtime, spec: ModelSpec
) -> Settings:
    """Return `settings` with the defaults for gradient training on `data` and `runtime`.

    `spec` describes the model's family. It trains from `settings.source`, or else from scratch.
    """
    settings = resolve_class_balance(settings, data)
    settings, batch_scale = _resolve_batch_sizes(settings, len(data.train), runtime)
    is_finetuning = settings.source is not None
    settings = with_defaults(
        settings, optimizer="adamw" if is_finetuning else spec.default_optimizer
    )
    optimizer_defaults = FINETUNING_DEFAULTS if is_finetuning else FROM_SCRATCH_DEFAULTS
    learning_rate, weight_decay = optimizer_defaults[settings.optimizer]
    settings = with_defaults(
        settings,
        learning_rate=scale_learning_rate(learning_rate * spec.learning_rate_scale, batch_scale),
        weight_decay=weight_decay,
        freeze_norm=is_finetuning,  # new statistics would invalidate the linear probe's head
        clip_norm=1.0 if is_finetuning or spec.needs_gradient_clipping else 0.0,
        test_flip=False,
        label_smoothing=0.0,
        weight_average=0.0,
    )
    if settings.steps is None:
        settings = with_defaults(settings, epochs=5 if is_finetuning else 30)
    return replace(settings, augment=_resolve_augment(settings.augment, data))


def _resolve_batch_sizes(
    settings: Settings, example_count: int, runtime: Runtime
) -> tuple[Settings, int]:
    """Return `settings` with both batch sizes, and the factor by which the default was scaled."""
    device_count = len(runtime.devices)
    if settings.batch_size and (settings.micro_batch_size or 0) > settings.batch_size:
        settings = replace(settings, micro_batch_size=None)  # an upper bound that is not reached
    divisor = settings.micro_batch_size or device_count
    base_size = min((32 if example_count < 10_000 else 128) * device_count, example_count)
    scale = min(get_batch_scale(settings, runtime, example_count / base_size), MAX_BATCH_SCALE)
    settings = with_defaults(settings, batch_size=max(1, base_size * scale // divisor) * divisor)
    batch_size = settings.batch_size
    assert batch_size
    if batch_size % divisor:
        divisor_name = "micro_batch_size" if settings.micro_batch_size else "the device count"
        raise ExemplaxError(
            f"batch_size must be a multiple of {divisor_name} ({divisor}); got {batch_size}. "
            f"Use --batch-size {math.ceil(batch_size / divisor) * divisor}."
        )
    if settings.micro_batch_size and batch_size // divisor < device_count:
        log_info(
            f"Only {batch_size // divisor} of the {device_count} devices have a micro-batch to "
            "work on. Lower micro_batch_size, or raise --batch-size, to use them all."
        )
    micro_batch_size = _choose_micro_batch_size(batch_size // device_count, runtime)
    return with_defaults(settings, micro_batch_size=micro_batch_size), scale


def _choose_micro_batch_size(rows_per_device: int, runtime: Runtime) -> int:
    """Return `rows_per_device` or, on an accelerator, a divisor of a large one.

    The engine never divides a BatchNorm group, so only such divisors let it accumulate gradients.
    """
    sizes = [size for size in BATCH_NORM_GROUP_SIZES if rows_per_device % size == 0]
    return max(sizes) if sizes and not runtime.is_cpu else rows_per_device


def _resolve_augment(augment: Augment, data: ImageDataset) -> Augment:
    is_small = data.images.preprocessing.size < SMALL_IMAGE_SIZE
    augment = with_defaults(
        augment, crop=1.0 if is_small else 0.35, translation=0.1 if is_small else 0.0
    )
    if augment.flip is None:
        augment = replace(augment, flip=_should_flip(data, is_small=is_small))
    return augment


def _should_flip(data: ImageDataset, *, is_small: bool) -> bool:
    # Small grayscale images tend to be digits and letters, which must not be mirrored.
    if is_small and not _has_color(data):
        return False
    if classes := find_mirrored_classes(data):
        log_info(f"augment.flip is off, since mirroring turns {classes[0]!r} into {classes[1]!r}.")
        return False
    return True


def _has_color(data: ImageDataset) -> bool:
    verified_indices = data.train[data.is_verified[data.train]]
    sample = verified_indices[:: math.ceil(len(verified_indices) / COLOR_SAMPLE_COUNT)]
    channel_ranges = [np.ptp(crop, axis=2).mean() for crop in data.iter_crops(sample)]
    return bool(np.median(channel_ranges) > 2)
