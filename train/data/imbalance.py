"""Whether class sizes are so unequal that accuracy would favor ignoring the small classes."""

from collections.abc import Collection

import numpy as np

from ..common.progress import log_info
from ..config.settings import Settings, with_defaults
from .labels import is_multi_hot
from .partition import Partition

IMBALANCE_RATIO = 3  # of the largest class to the smallest
MIN_BALANCED_CLASS_SIZE = 3  # a smaller class is more likely a misspelled label
MAX_BALANCED_CLASS_SIZE = 20  # a larger class is learned without the cost in calibration


def is_imbalanced(class_sizes: Collection[float]) -> bool:
    """Return whether the largest of `class_sizes` is `IMBALANCE_RATIO` times the smallest."""
    return len(class_sizes) > 1 and bool(max(class_sizes) >= IMBALANCE_RATIO * min(class_sizes))


def should_balance_classes(data: Partition) -> bool:
    """Return the default of `balance_classes` for `data`. It is false for multi-label and tags.

    Balancing overstates rare classes, so it is only for those that training would ignore.
    """
    if is_multi_hot(data.targets):
        return False
    class_sizes = _count_classes_before_split(data)
    class_sizes = class_sizes[class_sizes >= MIN_BALANCED_CLASS_SIZE]
    return is_imbalanced(class_sizes) and bool(class_sizes.min() <= MAX_BALANCED_CLASS_SIZE)


def has_imbalanced_validation(data: Partition) -> bool:
    """Return whether the single-label validation classes of `data` are imbalanced.

    A drawn split is judged by the data that it is drawn from: whole groups make its sizes uneven.
    """
    if is_multi_hot(data.targets):
        return False
    class_sizes = (
        _count_classes_before_split(data) if data.valid_was_drawn else data.count_labels(data.valid)
    )
    return is_imbalanced(class_sizes[class_sizes > 0])


def resolve_class_balance(settings: Settings, data: Partition) -> Settings:
    """Return `settings` with `balance_classes` chosen from `data`, unless it is already set."""
    if settings.balance_classes is None and should_balance_classes(data):
        class_sizes = _count_classes_before_split(data)
        log_info(
            f"The classes have {class_sizes.min():,} to {class_sizes.max():,} {data.noun}s, so "
            "training weights them equally. That raises the recall of rare classes, and overstates "
            "their probabilities. --set balance_classes=false weights examples equally."
        )
        return with_defaults(settings, balance_classes=True)
    return with_defaults(settings, balance_classes=False)


def _count_classes_before_split(data: Partition) -> np.ndarray:
    """Count each class before the validation split is drawn, so that the seed has no effect."""
    indices = np.concatenate([data.train, data.valid]) if data.valid_was_drawn else data.train
    return data.count_labels(indices)[: len(data.classes)]
