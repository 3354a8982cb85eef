"""Loading a translator, with the models that rerank its output if it has any."""

from ...common.errors import ExemplaxError
from ...engine.devices import Runtime
from ...pretrained.loading import load_module
from ...storage.text_card import StoredTextModel
from ..text.language_model import LanguageModel
from ..text.loading import load_text_model, read_stored_text_model
from .predictor import TextTranslator
from .reranking import LANGUAGE_MODEL_DIRECTORY, REVERSE_MODEL_DIRECTORY, RerankedTranslator


def load_translator(stored: StoredTextModel, runtime: Runtime) -> TextTranslator:
    """Load `stored` for `runtime`. Raises `ExemplaxError` if a reranking model is missing."""
    card = stored.card
    module = load_module(card.build_module, card.options, stored.weights_path, stored.naming_scheme)
    if not card.reranking:
        return TextTranslator(card, stored.lexicon, module, runtime, stored.example_digests)

    model = RerankedTranslator(card, stored.lexicon, module, runtime, stored.example_digests)
    directory = stored.weights_path.parent
    if (directory / REVERSE_MODEL_DIRECTORY).exists():
        stored_reverse = read_stored_text_model(directory / REVERSE_MODEL_DIRECTORY)
        model.reverse_model = load_translator(stored_reverse, runtime)
    if (directory / LANGUAGE_MODEL_DIRECTORY).exists():
        stored_language = read_stored_text_model(directory / LANGUAGE_MODEL_DIRECTORY)
        language_model = load_text_model(stored_language, runtime)
        if isinstance(language_model, LanguageModel):
            model.language_model = language_model
    reverse_weight, language_weight, _ = card.reranking
    for name, weight, scorer in (
        (REVERSE_MODEL_DIRECTORY, reverse_weight, model.reverse_model),
        (LANGUAGE_MODEL_DIRECTORY, language_weight, model.language_model),
    ):
        if weight and not scorer:
            raise ExemplaxError(f"The saved model {directory} lacks its reranking model {name}/.")
    return model
