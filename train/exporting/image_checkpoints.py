"""Converting an image classifier to a timm or transformers checkpoint."""

from ..data.images.decode import WHITE
from ..pretrained.converter import (
    CHECKPOINT_FORMAT,
    Arrays,
    ExternalCheckpoint,
    list_export_converters,
)
from ..pretrained.errors import OTHER_FORMATS_REMEDY, UnsupportedExportError
from ..storage.image_card import ImageCard
from ..tasks.images.predictor import ImageClassifier
from .preprocessing_check import check_exported_preprocessing


def convert_image_classifier(model: ImageClassifier, weights: Arrays) -> ExternalCheckpoint:
    """Return a checkpoint with the card of `model` and `weights`.

    Raises `UnsupportedExportError` if no library reproduces its network and preprocessing.
    """
    card = model.card
    if not card.labels:
        raise _create_error("a network with no head")
    for converter in list_export_converters(card.family):
        checkpoint = converter.export_checkpoint(card, weights)
        if checkpoint:
            _require_portable_preprocessing(card)
            check_exported_preprocessing(card.preprocessing, checkpoint.configs)
            return checkpoint
    raise _create_error(card.family)


def _require_portable_preprocessing(card: ImageCard) -> None:
    """Refuse the preprocessing and test-time augmentation that neither library can configure."""
    preprocessing = card.preprocessing
    if preprocessing.bit_depth != 16:
        raise _create_error(f"bit_depth={preprocessing.bit_depth}")
    if preprocessing.intensity_range:
        raise _create_error(f"intensity_range={preprocessing.intensity_range}")
    if preprocessing.background != WHITE:
        raise _create_error(f"background={preprocessing.background}")
    if preprocessing.resize_mode == "pad":
        remedy = "Train with --set resize_mode=squash, or use --format onnx or exemplax."
        raise _create_error("resize_mode=pad", remedy)
    if card.test_translation:
        raise _create_error(f"test_translation={card.test_translation}")
    if card.test_flip:
        raise _create_error("test_flip=True", "Pass --no-test-flip.")


def _create_error(feature: str, remedy: str = OTHER_FORMATS_REMEDY) -> UnsupportedExportError:
    return UnsupportedExportError(CHECKPOINT_FORMAT, feature, remedy)
