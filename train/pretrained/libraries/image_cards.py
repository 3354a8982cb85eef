"""Creating the model card of an imported image classifier."""

from collections.abc import Iterable, Sequence

import msgspec

from ...data.images import imagenet
from ...data.images.decode import Preprocessing
from ...storage.image_card import ImageCard
from ..checkpoint_files import Config
from ..errors import UnsupportedConfigError

IMAGENET_CLASS_COUNT = 1000


def get_default_labels(class_count: int) -> Sequence[object]:
    """Return the ImageNet class names if `class_count` is 1,000, and otherwise the indices."""
    return imagenet.get_short_names() if class_count == IMAGENET_CLASS_COUNT else range(class_count)


def create_image_card(
    family: str,
    options: Config,
    labels: Iterable[object],
    preprocessing: Config,
    label_separator: str = "",
) -> ImageCard:
    """Return a card with `labels` made unique, and `preprocessing` validated as `Preprocessing`."""
    if preprocessing["resize"] < preprocessing["size"]:
        raise UnsupportedConfigError(
            f"a crop size of {preprocessing['size']} for images that are resized to "
            f"{preprocessing['resize']}"
        )
    return ImageCard(
        family,
        options,
        imagenet.deduplicate_names([str(label) for label in labels]),
        msgspec.convert(preprocessing, Preprocessing),
        label_separator=label_separator,
    )
