"""The photos and the checkpoint that the transfer learning experiments share."""

import math
from typing import NamedTuple

from ...train.common.errors import ExemplaxError
from ...train.config.settings import ReadOptions
from ...train.data.images.discovery import list_splits
from ...train.data.sources.description import resolve_data
from .base import ExperimentConfig

type LabeledImages = list[tuple[object, str]]

ANIMALS = ("bear", "elephant", "leopard", "zebra")
MAX_QUICK_PHOTO_COUNT = 40
TEST_STRIDE = 5


class Checkpoint(NamedTuple):
    source: str
    architecture: str


def load_animal_photos(config: ExperimentConfig) -> tuple[LabeledImages, LabeledImages]:
    """Return the training and test photos under the data directory of `config`.

    Every fifth photo is a test photo.
    """
    zebra_directory = config.find_data("[Zz]ebra", "[Zz]ebras")
    if zebra_directory is None:
        raise ExemplaxError(
            f"This experiment needs a few hundred photos each of: {', '.join(ANIMALS)}. Kaggle's "
            "mammal datasets have them. Give --data-dir a directory with a subdirectory for each."
        )
    listing = list_splits(resolve_data(zebra_directory.parent, None, None, ReadOptions()))["train"]
    photos: LabeledImages = []
    for example in listing.examples:
        label = example.label.lower().removesuffix("s")
        if label in ANIMALS:
            photos.append((example.source, label))
    missing_animals = set(ANIMALS) - {label for _, label in photos}
    if missing_animals:
        raise ExemplaxError(
            f"There is no directory {min(missing_animals)} beside {zebra_directory}."
        )
    if config.quick:
        photos = photos[:: math.ceil(len(photos) / MAX_QUICK_PHOTO_COUNT)]
    train = [photo for index, photo in enumerate(photos) if index % TEST_STRIDE != 0]
    return train, photos[::TEST_STRIDE]


def select_checkpoint(config: ExperimentConfig) -> Checkpoint:
    """Return AlexNet if the data directory of `config` has it, and otherwise ResNet-18.

    torchvision's AlexNet is published only as a pickle, which is unsafe to load.
    """
    if path := config.find_data("alexnet*.safetensors"):
        return Checkpoint(str(path), "alexnet-torchvision")
    return Checkpoint("timm/resnet18.a1_in1k", "resnet18")
