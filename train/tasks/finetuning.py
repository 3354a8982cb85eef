"""The fine-tuning decisions and messages that image and text classifiers share."""

from collections.abc import Sequence

from ..common.errors import format_count, format_names
from ..common.progress import log_info
from ..config.parsing import flatten_settings
from ..config.settings import TRAINING_KEYS, Settings, Strategy

# A linear probe uses none of these. The second group has no effect when it is 0 or false.
OPTIMIZATION_SETTINGS = (*TRAINING_KEYS, "freeze_norm", "start_size", "end_size")
REGULARIZATION_SETTINGS = ("dropout", "stochastic_depth", "label_smoothing", "binary_cross_entropy")
# These are often lowered only to save memory, so they do not request tuning.
BATCH_SETTINGS = ("batch_size", "micro_batch_size")
MAX_NAMED_CLASSES = 50
TRUNCATED_CLASS_COUNT = 10  # how many are named if there are more


def list_tuning_settings(requested: Settings) -> list[str]:
    """Return the keys that `requested` sets and that only gradient training uses."""
    defaults = flatten_settings(Settings())
    values = flatten_settings(requested)
    if values["augment.crop"] == 1:  # no random crop
        values["augment.crop"] = None
    changed = {key: value for key, value in values.items() if value != defaults[key]}
    return [
        key
        for key, value in changed.items()
        if key in OPTIMIZATION_SETTINGS
        or (value and (key in REGULARIZATION_SETTINGS or key.startswith("augment.")))
    ]


def requests_tuning(tuning_settings: Sequence[str]) -> bool:
    """Return whether the keys `tuning_settings` rule out a linear probe under `auto`."""
    return any(key not in BATCH_SETTINGS for key in tuning_settings)


def resolve_strategy(strategy: Strategy, reason: str, tuning_settings: Sequence[str]) -> Strategy:
    """Log and return the strategy for `auto`.

    It is `strategy`, which suits the data for `reason`, unless `tuning_settings` request tuning.
    """
    if strategy == "head" and requests_tuning(tuning_settings):
        strategy = "all" if "freeze" in tuning_settings else "last"
        reason = (
            f"settings for tuning are given ({', '.join(tuning_settings)}). Without them it would "
            f"be head, since {reason}"
        )
    log_info(f"Strategy {strategy}: {reason}.")
    _report_ignored_keys(strategy, tuning_settings)
    return strategy


def report_ignored_settings(requested: Settings) -> None:
    """Log the settings in `requested` that have no effect because its strategy is `head`."""
    _report_ignored_keys(requested.strategy, list_tuning_settings(requested))


def _report_ignored_keys(strategy: Strategy, keys: Sequence[str]) -> None:
    if strategy == "head" and keys:
        log_info(f"Strategy head takes no gradient steps, and ignores: {', '.join(keys)}.")


def report_class_changes(source_classes: Sequence[str], classes: Sequence[str]) -> None:
    """Log the classes that a model of `classes` gains and loses against `source_classes`."""
    if not source_classes:
        return
    old_classes, new_classes = set(source_classes), set(classes)
    added = [name for name in classes if name not in old_classes]
    removed = [name for name in source_classes if name not in new_classes]
    if added:
        log_info(f"Added {_format_classes(added)}.")
    if removed:
        log_info(
            f"Removed {_format_classes(removed)}. The source model predicts these, and the new "
            "model cannot, since the training data has no examples of them."
        )


def _format_classes(names: Sequence[str]) -> str:
    limit = MAX_NAMED_CLASSES if len(names) <= MAX_NAMED_CLASSES else TRUNCATED_CLASS_COUNT
    return f"{format_count(len(names), 'class', 'classes')}: {format_names(names, limit)}"
