"""Default checkpoints and settings, from the model and the amount of text."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ....models.registry import LABELED_TASKS, TEXT_MODELS, get_model_spec
from ...config.settings import (
    COLUMN_KEYS,
    RUNTIME_KEYS,
    TRAINING_KEYS,
    Settings,
    Strategy,
    TextTaskName,
)
from ...data.text.unspaced import is_unsegmented
from ...engine.defaults import apply_training_defaults, get_batch_scale, scale_learning_rate

if TYPE_CHECKING:  # `check` imports this module, and must not load JAX
    from ...engine.devices import Runtime
    from ...storage.text_card import TextCard

UNLABELED_TASKS: tuple[TextTaskName, ...] = ("lm", "masked-lm")

ENGLISH_SOURCES = {"lm": "distilbert/distilgpt2", "tagging": "google-bert/bert-base-cased"}
DEFAULT_ENGLISH_SOURCE = "distilbert/distilbert-base-uncased"
MULTILINGUAL_SOURCE = "google-bert/bert-base-multilingual-cased"
DEFAULT_MODEL_FOR_EMBEDDINGS = "text-lstm"  # on top of a bidirectional language model

_STOP_WORDS = "the of and to that it for with this you not be are have but my at from they its"
MIN_STOP_WORD_FRACTION = 0.05  # of the words of English text

WORD_TOKENIZER_KEYS = ("tokenizer", "lowercase", "min_count")

# Below both of these counts, the automatic strategy is a linear probe.
MIN_TUNING_EXAMPLES_PER_CLASS = 100
MIN_TUNING_EXAMPLES = 500
# From this count on, it tunes every layer. On an accelerator, freezing saves only seconds.
MIN_FULL_TUNING_EXAMPLES_ON_CPU = 20_000
MIN_FULL_TUNING_EXAMPLES_ON_ACCELERATOR = 2000


def select_default_source(task: str, sample: Sequence[str]) -> str:
    """Return the name of the checkpoint for `task` in the language of the texts in `sample`."""
    if task == "lm" or _is_english(sample):
        return ENGLISH_SOURCES.get(task, DEFAULT_ENGLISH_SOURCE)
    return MULTILINGUAL_SOURCE


def list_applicable_keys(settings: Settings) -> tuple[str, ...]:
    """Return the keys that apply to the task and the model in `settings`."""
    keys = ["model", "source", "task", "valid_fraction", "text_column", "encoding", *RUNTIME_KEYS]
    if settings.model:
        keys += [*WORD_TOKENIZER_KEYS, "vocabulary_size", *TEXT_MODELS[settings.model].options]
    if not (settings.model and get_model_spec(settings.model).is_count_based):
        keys += [*TRAINING_KEYS, "dropout", "context"]
    if settings.task in LABELED_TASKS:
        keys += [*COLUMN_KEYS, "split_from", "balance_classes", "label_smoothing"]
        if not settings.model:
            keys.append("strategy")
    if settings.task == "masked-lm":
        keys.append("mask_fraction")
    if settings.data_format in ("text", "table"):
        keys.append("data_format")
    return tuple(keys)


def compute_valid_fraction(example_count: int) -> float:
    """Return 10% of `example_count` or 500 examples, but at most 20% and 5,000 examples."""
    return min(max(0.1, 500 / example_count), 0.2, 5000 / example_count)


def select_strategy(example_count: int, class_count: int, runtime: Runtime) -> tuple[Strategy, str]:
    """Return the fine-tuning strategy for this amount of data on `runtime`, and the reason."""
    if example_count < min(MIN_TUNING_EXAMPLES_PER_CLASS * class_count, MIN_TUNING_EXAMPLES):
        return "head", f"{example_count:,} examples are too few to tune the network reliably"
    min_full_tuning_count = MIN_FULL_TUNING_EXAMPLES_ON_ACCELERATOR
    if runtime.is_cpu:
        min_full_tuning_count = MIN_FULL_TUNING_EXAMPLES_ON_CPU
    if example_count < min_full_tuning_count:
        return "last", f"{example_count:,} examples are enough to tune the later layers"
    return "all", f"{example_count:,} examples are enough to tune every layer"


def apply_classification_defaults(
    settings: Settings,
    example_count: int,
    options: Mapping[str, float],
    is_pretrained: bool,
    runtime: Runtime,
) -> Settings:
    """Return `settings` with the training defaults of a classifier or a tagger.

    Args:
        settings: The settings so far.
        example_count: The number of training texts.
        options: The model's constructor keywords. Only `dim` is read, and only if `is_pretrained`.
        is_pretrained: Whether a pretrained Transformer is tuned.
        runtime: The devices.
    """
    batch_size = settings.batch_size or (32 if example_count > 2000 else 16)
    batch_scale = get_batch_scale(settings, runtime, example_count / batch_size)
    if is_pretrained:
        target_steps, epoch_range = 400, (2, 10)
        learning_rate = _compute_tuning_rate(options["dim"])
        if settings.strategy == "last":  # frozen early layers make a higher rate safe
            learning_rate *= 2
    else:
        target_steps, epoch_range = 2000, (4, 40)
        learning_rate = 2e-3
        if settings.model:
            learning_rate *= get_model_spec(settings.model).learning_rate_scale
    return apply_training_defaults(
        settings,
        epochs=int(np.clip(round(target_steps * batch_size / example_count), *epoch_range)),
        batch_size=batch_size * batch_scale,
        learning_rate=scale_learning_rate(learning_rate, batch_scale),
        weight_decay=0.01,
    )


def apply_language_defaults(
    settings: Settings, token_count: int, card: TextCard, runtime: Runtime
) -> Settings:
    """Return `settings` with the defaults for training the model of `card` on plain text.

    The text has `token_count` tokens. A batch is `batch_size` rows of `context` tokens.
    """
    is_transformer = card.spec.is_transformer
    if settings.source:
        target_tokens, epoch_range, weight_decay = 1e6, (1, 3), 0.01
        learning_rate = _compute_tuning_rate(card.options["dim"]) if is_transformer else 1e-3
    else:
        target_tokens, epoch_range, weight_decay = 1e7, (2, 30), 0.1
        learning_rate = 1e-3 if is_transformer else 4e-3
    context = settings.context or 1
    batch_tokens = min(token_count // 50, 2048 if is_transformer else 1024)
    batch_size = int(np.clip(batch_tokens // context, 1, 32))
    batch_scale = get_batch_scale(settings, runtime, token_count / (batch_size * context))
    return apply_training_defaults(
        settings,
        epochs=int(np.clip(round(target_tokens / token_count), *epoch_range)),
        batch_size=batch_size * batch_scale,
        learning_rate=scale_learning_rate(learning_rate, batch_scale),
        weight_decay=weight_decay,
    )


def _is_english(sample: Sequence[str]) -> bool:
    words = re.findall(r"\w+", " ".join(sample).lower())
    stop_word_count = int(np.isin(words, _STOP_WORDS.split()).sum())
    # In a script without spaces, a whole phrase counts as one of `words`.
    return stop_word_count > MIN_STOP_WORD_FRACTION * len(words) and not is_unsegmented(sample)


def _compute_tuning_rate(dim: float) -> float:
    """Return BERT-base's learning rate, scaled inversely with the width `dim`."""
    return round(5e-5 * 768 / dim, 7)
