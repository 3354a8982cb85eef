"""What the image and text converters for transformers share: keys, labels and tensor prefixes."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, override

from ...storage.image_card import ImageCard
from ...storage.text_card import TextCard
from ..checkpoint_files import CONFIG_FILE, Config, read_json
from ..converter import Arrays, Converter
from ..errors import require_values

# By their names in transformers. Export uses the first name of an activation.
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
}
_MULTI_LABEL = "multi_label_classification"
_DEFAULT_LABELS = {"0": "LABEL_0", "1": "LABEL_1"}


class TransformersConverter[Card: (ImageCard, TextCard)](Converter[Card]):
    """Converts the checkpoints of one `model_type`.

    Attributes:
        config_keys: For each constructor option that config.json holds unchanged, its key there.
        config_defaults: The values of those keys that config.json may omit.
        tensor_prefix: The prefix of the base model's tensors in a model with a head.
        head_tensors: A regular expression for the start of the names that lack `tensor_prefix`.
    """

    library = "transformers"
    config_keys: ClassVar[Mapping[str, str]]
    config_defaults: ClassVar[Mapping[str, object]] = {}
    tensor_prefix: ClassVar[str]
    head_tensors: ClassVar[str] = "classifier"

    def import_config_keys(self, config: Config) -> Config:
        """Return the constructor options that `config_keys` select from `config`."""
        config = {**self.config_defaults, **config}
        return {option: config[key] for option, key in self.config_keys.items()}

    def export_config_keys(self, options: Config) -> Config:
        """Return the entries of config.json that `config_keys` select from `options`."""
        return {key: options[option] for option, key in self.config_keys.items()}

    @override
    def normalize_tensor_name(self, stored_name: str) -> str:
        name = stored_name.removeprefix(self.tensor_prefix)
        # Checkpoints that were converted from TensorFlow keep its names for LayerNorm.
        return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    @override
    def export_tensors(self, weights: Arrays) -> Arrays:
        return {
            name if re.match(self.head_tensors, name) else self.tensor_prefix + name: tensor
            for name, tensor in super().export_tensors(weights).items()
        }


def read_model_config(directory: Path) -> Config:
    """Return the config.json in `directory`. Refuses pruning, quantization and custom code."""
    config = read_json(directory / CONFIG_FILE)
    require_values(config, pruned_heads=[{}], quantization_config=[None], auto_map=[None])
    return config


def import_activation(config: Config, key: str, default: str) -> str:
    """Return the Exemplax name of the activation `config[key]`, or else of `default`."""
    require_values(config, **{key: list(_ACTIVATIONS)})
    return _ACTIVATIONS[config.get(key, default)]


def export_activation(activation: str) -> str:
    """Return the transformers name of `activation`."""
    return {name: external for external, name in reversed(_ACTIVATIONS.items())}[activation]


def import_labels(config: Config) -> tuple[str, ...]:
    """Return the labels of the classifier that `config` describes, in the order of its logits."""
    labels = config.get("id2label", _DEFAULT_LABELS)
    return tuple(str(labels[str(index)]) for index in range(len(labels)))


def import_label_separator(config: Config) -> str:
    """Return the card's `label_separator`, which is empty unless `config` is multi-label."""
    require_values(config, problem_type=[None, "single_label_classification", _MULTI_LABEL])
    return ";" if config.get("problem_type") == _MULTI_LABEL else ""


def export_labels(card: ImageCard | TextCard) -> Config:
    """Return the entries of config.json for the labels of `card`, if it has any."""
    if not card.labels:
        return {}
    config: Config = {
        "id2label": dict(enumerate(card.labels)),
        "label2id": {label: index for index, label in enumerate(card.labels)},
    }
    if card.label_separator:
        config["problem_type"] = _MULTI_LABEL
    return config
