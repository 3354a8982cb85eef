"""Default settings of a translator. They depend on the amount of text, not on its language."""

from typing import TYPE_CHECKING

import numpy as np

from ....models.registry import get_model_spec
from ...config.settings import DECODING_KEYS, PAIR_READING_KEYS, Settings, with_defaults
from ...data.text.pairs import Pairs
from ...engine.defaults import apply_training_defaults, get_batch_scale, scale_learning_rate
from ..text import defaults as text_defaults

if TYPE_CHECKING:  # `check` imports this module, and must not load JAX
    from ...engine.devices import Runtime

DEFAULT_SOURCE = "google-t5/t5-small"
DEFAULT_CHECK_MODEL = "transformer"  # whose tokenizer `check` uses if no model is named
DEFAULT_CONTEXT = 256  # tokens of a source, and of a target
MAX_BATCH_TOKENS = 32_768
MAX_SMALL_CORPUS_BYTES = 20_000_000


def list_applicable_keys(settings: Settings) -> tuple[str, ...]:
    """Return the keys that apply to the translator in `settings`, which always uses subwords."""
    shared_keys = text_defaults.list_applicable_keys(settings)
    keys = (*shared_keys, *PAIR_READING_KEYS, *DECODING_KEYS, "label_smoothing")
    return tuple(key for key in keys if key not in text_defaults.WORD_TOKENIZER_KEYS)


def compute_valid_fraction(pair_count: int) -> float:
    """Return 10% of `pair_count`, but at most 1,000 pairs."""
    return min(0.1, 1000 / pair_count)


def apply_model_defaults(settings: Settings, train_pairs: Pairs) -> Settings:
    """Return `settings` with the sizes of a new model and its vocabulary, for `train_pairs`."""
    byte_count = sum(len(text.encode()) for text in train_pairs.sources + train_pairs.targets)
    # Each subword must occur often enough to be learned.
    vocabulary_size = int(np.clip(round(4 * byte_count**0.5, -3), 1000, 32_000))
    is_small = byte_count < MAX_SMALL_CORPUS_BYTES
    if is_small and settings.model and get_model_spec(settings.model).is_transformer:
        settings = with_defaults(settings, hidden=2 * (settings.dim or 256))
    return with_defaults(
        settings,
        context=DEFAULT_CONTEXT,
        vocabulary_size=vocabulary_size,
        dropout=0.3 if is_small else 0.1,
    )


def apply_translation_defaults(settings: Settings, token_count: int, runtime: Runtime) -> Settings:
    """Return `settings` with the defaults for training on `token_count` target tokens.

    `batch_size` also counts target tokens.
    """
    if settings.source:
        settings = with_defaults(settings, weight_average=0.0)
        total_tokens, epoch_range = 5e5, (1, 10)
        learning_rate, weight_decay = 5e-4, 0.01
    else:
        settings = with_defaults(settings, optimizer="muon", weight_average=0.998)
        total_tokens, epoch_range = 5e6, (3, 40)
        learning_rate, weight_decay = 4e-3, 0.1
    max_batch_size = 2048 if token_count < 5e6 else 8192
    batch_size = int(np.clip(2 ** int(np.log2(1 + token_count / 50)), 256, max_batch_size))
    batch_scale = get_batch_scale(settings, runtime, token_count / batch_size)
    batch_scale = min(batch_scale, MAX_BATCH_TOKENS // batch_size)
    return apply_training_defaults(
        with_defaults(settings, label_smoothing=0.1),
        epochs=int(np.clip(round(total_tokens / token_count), *epoch_range)),
        batch_size=batch_size * batch_scale,
        learning_rate=scale_learning_rate(learning_rate, batch_scale),
        weight_decay=weight_decay,
    )
