"""The base converter for the image classifiers of transformers."""

from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import ClassVar, override

from ...data.text.subwords import Subwords
from ...storage.image_card import ImageCard
from ..checkpoint_files import CONFIG_FILE, PREPROCESSOR_FILE, Config, read_json
from ..converter import Arrays, ExternalCheckpoint
from ..errors import require_values
from .image_cards import create_image_card
from .image_processors import export_preprocessing, import_preprocessing
from .transformers import (
    TransformersConverter,
    export_labels,
    import_label_separator,
    import_labels,
    read_model_config,
)


class ImageConverter(TransformersConverter[ImageCard]):
    """Converts a transformers image classifier, or its backbone.

    Attributes:
        class_name: The transformers class that loads an export.
        default_processor: The image processor class, if preprocessor_config.json names none.
    """

    class_name: ClassVar[str]
    default_processor: ClassVar[str]

    @abstractmethod
    def import_options(self, config: Config) -> Config:
        """Return the constructor options for the config.json `config`."""

    def export_options(self, options: Config) -> Config:
        """Return the entries of config.json for the complete constructor `options`."""
        return self.export_config_keys(options)

    @override
    def import_config(self, path: Path, tensor_names: Collection[str] = ()) -> ImageCard:
        config = read_model_config(path)
        require_values(config, num_channels=[3])
        options = self.import_options(config)
        label_separator = import_label_separator(config)
        class_name = (config.get("architectures") or [""])[0]
        labels = () if class_name.endswith(("Model", "Backbone")) else import_labels(config)
        processor_config = read_json(path / PREPROCESSOR_FILE)
        preprocessing = import_preprocessing(processor_config, self.default_processor)
        family = self.spec.model_family
        return create_image_card(family, options, labels, preprocessing, label_separator)

    @override
    def export_checkpoint(
        self, card: ImageCard, weights: Arrays, tokenizer: Subwords | None = None
    ) -> ExternalCheckpoint | None:
        network = self.adapt_network(card, weights)
        if not network:
            return None
        config = {
            "model_type": self.spec.model_type,
            "architectures": [self.class_name],
            **self.export_options(network.options),
            **export_labels(card),
        }
        configs = {CONFIG_FILE: config, PREPROCESSOR_FILE: export_preprocessing(card.preprocessing)}
        return ExternalCheckpoint(self.export_tensors(network.weights), configs, {}, network.note)
