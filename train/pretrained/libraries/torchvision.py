"""The base converter for torchvision, whose checkpoint is a state dictionary with no config."""

from collections.abc import Collection
from pathlib import Path
from typing import ClassVar, NamedTuple, override

from ....models import ARCHITECTURES
from ...data.text.subwords import Subwords
from ...storage.image_card import ImageCard
from ..checkpoint_files import Config
from ..converter import Arrays, Converter
from ..tensors import open_safetensors
from .image_cards import create_image_card, get_default_labels

_PREPROCESSING = {"size": 224, "resize": 256, "interpolation": "bilinear"}


class StateHeader(NamedTuple):
    """What is known of the state dictionary in `file` without reading its tensors."""

    file: Path
    tensor_names: list[str]
    metadata: dict[str, str]
    class_count: int


class TorchvisionConverter(Converter[ImageCard]):
    """Imports one torchvision model.

    Attributes:
        architecture: The equivalent entry of `ARCHITECTURES`.
        classifier_tensor: The weight of the last layer, which has one row per class.
    """

    library = "torchvision"
    can_export = False  # a state dictionary cannot record labels or preprocessing
    architecture: ClassVar[str]
    classifier_tensor: ClassVar[str]

    def import_options(self, header: StateHeader) -> Config:
        """Return the constructor options for the state dictionary with `header`."""
        return dict(ARCHITECTURES[self.architecture].options)

    @override
    def import_config(self, path: Path, tensor_names: Collection[str] = ()) -> ImageCard:
        with open_safetensors(path) as reader:
            class_count = reader.get_slice(self.classifier_tensor).get_shape()[0]
            header = StateHeader(path, reader.keys(), reader.metadata() or {}, class_count)
        options = self.import_options(header)
        labels = get_default_labels(class_count)
        return create_image_card(self.spec.model_family, options, labels, _PREPROCESSING)

    @override
    def export_checkpoint(
        self, card: ImageCard, weights: Arrays, tokenizer: Subwords | None = None
    ) -> None:
        return None
