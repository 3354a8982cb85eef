"""`rerank`: tuning the reranking weights, and saving a translator with its scoring models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...common.errors import ExemplaxError
from ...common.progress import log_info
from ...config.settings import Settings
from ...data.sources.items import Data
from ...data.text.pairs import read_pairs
from ...engine.checkpoints import write_checkpoint
from ..predictor import Predictor
from ..text.language_model import LanguageModel
from .encoding import resolve_prefix
from .predictor import TextTranslator
from .reranking import RerankedTranslator

DEFAULT_BEAM_WIDTH = 8


def save_reranked_translator(
    models: Sequence[Predictor | None],
    valid: Data,
    output_directory: Path,
    settings: Settings,
    reverse_prefix: str | None,
) -> RerankedTranslator:
    """Tune the reranking weights of a translator, save it, and return it.

    Args:
        models: The translator, the reverse translator or None, and the language model or None.
        valid: Held-out pairs, on which the weights are tuned.
        output_directory: Where the model is saved.
        settings: The decoding settings to save, and how to read `valid`.
        reverse_prefix: The task prefix of the reverse translator, if it is not the saved one.
    """
    forward_model, reverse_model, language_model = models
    forward_model = _require_plain_translator(forward_model, "MODEL")
    reverse_model = _require_plain_translator(reverse_model, "--reverse") if reverse_model else None
    if language_model is not None and not isinstance(language_model, LanguageModel):
        raise ExemplaxError("--language-model must predict the next token, as lstm-lm does.")
    if reverse_model:
        reverse_model = _with_reverse_prefix(reverse_model, reverse_prefix)
    card = replace(
        forward_model.card,
        prefix=resolve_prefix(forward_model.card, settings.prefix),
        beam=settings.beam or DEFAULT_BEAM_WIDTH,
    )
    if settings.length_penalty is not None:
        card = replace(card, length_penalty=settings.length_penalty)
    pairs = read_pairs(valid, settings.read_options)
    trained_count = forward_model.count_trained_sources(pairs.sources)
    if trained_count > len(pairs) / 2:
        raise ExemplaxError(
            f"The model was trained on {trained_count:,} of these {len(pairs):,} pairs. "
            "Tune the weights on held-out pairs."
        )

    model = RerankedTranslator(
        card,
        forward_model.lexicon,
        forward_model.module,
        forward_model.runtime,
        forward_model.example_digests,
        reverse_model=reverse_model,
        language_model=language_model,
    )
    weights, initial_bleu, tuned_bleu = model.tune_weights(pairs)
    model.card = replace(card, reranking=weights)
    write_checkpoint(output_directory, model.get_contents())
    reverse_weight, language_weight, length_weight = weights
    log_info(
        f"Weights: reverse model {reverse_weight:g}, language model {language_weight:g}, length "
        f"{length_weight:g}. On the tuning pairs, BLEU goes from {initial_bleu:.2f} to "
        f"{tuned_bleu:.2f}."
    )
    return model


def _require_plain_translator(model: Predictor | None, argument: str) -> TextTranslator:
    if not isinstance(model, TextTranslator) or isinstance(model, RerankedTranslator):
        raise ExemplaxError(f"{argument} must be a translator that is not already reranked.")
    return model


def _with_reverse_prefix(model: TextTranslator, prefix: str | None) -> TextTranslator:
    card = model.card
    if card.spec.requires_prefix and (prefix or card.prefix) is None:
        raise ExemplaxError(
            f"The reverse model is a {card.family}. Give its task with --reverse-prefix."
        )
    return replace(model, card=replace(card, prefix=resolve_prefix(card, prefix)))
