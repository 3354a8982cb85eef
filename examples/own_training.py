"""A custom data source, augmentation, loss and optimizer. Each is independent of the others."""

from collections.abc import Iterator

import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

from exemplax.train import fit


def iter_digits() -> Iterator[tuple[np.ndarray, int]]:
    """Yield (image, label) pairs. An image can be an array, a PIL image or a path."""
    for pixels, label in zip(*load_digits(return_X_y=True), strict=True):
        yield pixels.reshape(8, 8) / 16, label


def drop_pixels(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Zero 5% of the pixels of `image`. Sampling only from `rng` keeps resumed runs exact."""
    return image * (rng.random((*image.shape[:2], 1)) > 0.05)


def compute_focal_loss(logits: jax.Array, targets: jax.Array) -> jax.Array:
    """Return the per-example focal loss (Lin et al., 2017). `targets` are probabilities."""
    log_probabilities = jax.nn.log_softmax(logits)
    return -(targets * (1 - jax.numpy.exp(log_probabilities)) ** 2 * log_probabilities).sum(1)


if __name__ == "__main__":
    run = fit(
        iter_digits(),
        model="mlp",
        augment=drop_pixels,
        loss=compute_focal_loss,
        optimizer=optax.lion,  # receives the schedule; optax.lion(3e-4) would be used unchanged
        learning_rate=1e-3,
        epochs=15,
        out="runs/own-training",
    )
    print(run.metrics["valid"]["accuracy"])
