"""Reading the model card and the tokenizer of a transformers text checkpoint."""

from collections.abc import Collection
from pathlib import Path

from ..storage.text_card import StoredTextModel
from .checkpoint_files import CONFIG_FILE, find_weights, read_json
from .converter import create_converter
from .errors import UnsupportedConfigError, report_config_errors
from .libraries.sentence_transformers import add_sentence_options, read_sentence_checkpoint
from .libraries.transformers_text import TextConverter
from .registry import ENCODER_TASK, find_text_spec
from .tensors import read_tensor_names


def read_text_checkpoint(
    directory: Path, tensor_names: Collection[str] | None = None
) -> StoredTextModel:
    """Return the card and tokenizer of the transformers checkpoint in `directory`.

    `tensor_names` tell which optional layers exist. By default they are read from the weights.
    """
    config = read_json(directory / CONFIG_FILE)
    weights = find_weights(directory)
    if tensor_names is None:
        tensor_names = read_tensor_names(weights)
    with report_config_errors(directory):
        spec = find_text_spec(config["model_type"])
        if not spec:
            raise UnsupportedConfigError(f"model_type={config['model_type']!r}")
        converter = create_converter(spec, "transformers")
        assert isinstance(converter, TextConverter)
        card = converter.import_config(directory, tensor_names)
        sentence = None
        if spec.task == ENCODER_TASK:
            sentence = read_sentence_checkpoint(directory, card.options["dim"])
        if sentence:
            card = add_sentence_options(card, sentence)
        lowercase = bool(sentence and sentence.lowercase)
        return StoredTextModel(
            card,
            converter.import_tokenizer(directory, config, lowercase=lowercase),
            weights,
            naming_scheme=converter.scheme,
            dense_weights=sentence.dense_weights if sentence else {},
        )
