"""The model card of an image classifier."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..common.files import FORMAT_VERSION, JsonObject
from ..config.parsing import parse_settings
from ..config.settings import ReadOptions, SavedColumns
from ..data.images.decode import Preprocessing
from ..data.partition import ExampleDigests
from .card import parse_card


@dataclass(frozen=True)
class ImageCard:
    """The content of `model.json`: everything about an image classifier except its weights.

    Attributes:
        family: A class of `exemplax.models`, or the user's `module:Class`.
        options: The keywords of its constructor.
        labels: The name of each output.
        preprocessing: How an image is converted to the model's input.
        temperature: The divisor of the logits, for calibration.
        label_separator: The delimiter between labels. It is empty for a single-label model.
        test_flip: Whether outputs are averaged over the image and its mirror image.
        test_translation: Outputs are averaged with two diagonal shifts by this many pixels.
        columns: The table columns that were named for training.
    """

    family: str
    options: JsonObject
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    temperature: float = 1.0
    label_separator: str = ""
    test_flip: bool = False
    task: Literal["image-classification"] = "image-classification"
    format_version: int = FORMAT_VERSION
    test_translation: int = 0
    columns: SavedColumns = field(default_factory=SavedColumns, compare=False)

    def get_read_options(self, reading: Mapping[str, object]) -> ReadOptions:
        """Return how this model reads data, with the settings in `reading` taking precedence."""
        overrides = {key: value for key, value in reading.items() if value is not None}
        settings = parse_settings({"label_separator": self.label_separator}, overrides)
        return replace(
            settings.read_options,
            known_labels=self.labels,
            saved_inputs=self.columns.inputs,
            saved_label=self.columns.label,
        )

    def build_module[Module](self, rngs: object, constructor: Callable[..., Module]) -> Module:
        """Return a new module from `constructor`, initialized from `rngs`, an `nnx.Rngs`."""
        return constructor(len(self.labels), **self.options, rngs=rngs)


@dataclass(frozen=True)
class StoredImageModel:
    """An image model whose card has been read, and whose weights are still on disk."""

    card: ImageCard
    weights_path: Path
    example_digests: ExampleDigests = field(default_factory=ExampleDigests)
    naming_scheme: str = ""  # the library whose tensor names the weights use; empty for Exemplax


def read_stored_image_model(directory: Path) -> StoredImageModel:
    """Read the card and the example digests of the Exemplax model in `directory`."""
    return StoredImageModel(
        parse_card(directory, ImageCard), directory / "weights", ExampleDigests.read(directory)
    )
