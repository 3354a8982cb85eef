"""Loading an image classifier from a run, or from another library's checkpoint."""

from functools import partial
from pathlib import Path

from ...engine.devices import Runtime
from ...pretrained.image_checkpoints import read_image_checkpoint
from ...pretrained.loading import load_module
from ...pretrained.sources import ModelSource, resolve_source
from ...storage.card import import_constructor
from ...storage.image_card import StoredImageModel, read_stored_image_model
from .predictor import ImageClassifier


def read_image_model(model: str | Path | ModelSource) -> StoredImageModel:
    """Return the card of the run, checkpoint or Hub name `model`, without loading its weights."""
    path = resolve_source(model).path
    if (path / "model.json").exists():
        return read_stored_image_model(path)
    return read_image_checkpoint(path)


def load_image_classifier(
    stored: StoredImageModel, runtime: Runtime, *, trust_code: bool
) -> ImageClassifier:
    """Load the weights of `stored` for `runtime`. `trust_code` allows importing a custom class."""
    constructor = import_constructor(stored.card.family, trust_code=trust_code)
    build_module = partial(stored.card.build_module, constructor=constructor)
    module = load_module(
        build_module, stored.card.options, stored.weights_path, stored.naming_scheme
    )
    return ImageClassifier(stored.card, module, runtime, stored.example_digests)
