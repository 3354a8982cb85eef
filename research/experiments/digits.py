"""The UCI handwritten digits (Alpaydin and Kaynak, 1998) that come with scikit-learn."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

TEST_COUNT = 600


class Digits(NamedTuple):
    images: Float[np.ndarray, "images 8 8"]  # from 0 to 1
    labels: Int[np.ndarray, "images"]


def load_digits(train_count: int) -> tuple[Digits, Digits]:
    """Return the first `train_count` digits for training, and the last 600 for testing."""
    from sklearn import datasets

    values, labels = map(np.asarray, datasets.load_digits(return_X_y=True))
    images = (values.reshape(-1, 8, 8) / 16).astype(np.float32)
    train = Digits(images[:train_count], labels[:train_count])
    return train, Digits(images[-TEST_COUNT:], labels[-TEST_COUNT:])
