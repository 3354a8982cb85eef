"""The prediction or the embedding of one input."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from .targets import get_target_encoding

if TYPE_CHECKING:
    from ..storage.image_card import ImageCard
    from ..storage.text_card import TextCard


@dataclass(frozen=True)
class Prediction:
    """A classifier's output for one input.

    Attributes:
        input: The input's name, such as its path.
        label: The predicted class. For a multi-label model, `labels` joined by its separator.
        probability: The calibrated probability that exactly `labels` are correct.
        status: "ok", or the reason that `label` is None or unreliable.
        probabilities: The calibrated probability of each class, for each word if it is a tagger.
        labels: The predicted classes.
    """

    input: str
    label: str | None
    probability: float | None
    status: str
    probabilities: Float[np.ndarray, "*words classes"] | None = field(
        default=None, repr=False, compare=False
    )
    labels: tuple[str, ...] = field(default=(), repr=False, compare=False)


class Embedding(NamedTuple):
    """The vector of one input. Unless `status` is "ok", it is NaN and `status` says why."""

    input: str
    vector: Float[np.ndarray, "features"]
    status: str


def create_prediction(
    name: str, logits: Float[np.ndarray, "classes"], card: ImageCard | TextCard, status: str = "ok"
) -> Prediction:
    """Return the prediction for the input `name`, from the uncalibrated `logits` of its model.

    `card` supplies the classes, the temperature and the target encoding. `status` is copied.
    """
    separator = card.label_separator
    decoded = get_target_encoding(separator).decode_prediction(logits / card.temperature)
    labels = tuple(card.labels[index] for index in decoded.class_indices)
    label = separator.join(labels)
    return Prediction(name, label, decoded.probability, status, decoded.class_probabilities, labels)
