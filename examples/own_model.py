"""A plain Flax module as the model. On the command line, pass `--model own_model:MyNet`."""

import jax
from flax import nnx
from sklearn.datasets import load_digits

from exemplax.train import fit


class MyNet(nnx.Module):
    def __init__(self, num_classes: int, *, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(3, 32, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(32, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(32 * 8 * 8, num_classes, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        features = nnx.relu(self.norm(self.conv(images)))
        return self.head(self.dropout(features.reshape(len(features), -1)))


if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    examples = list(zip(images.reshape(-1, 8, 8) / 16, labels, strict=True))
    run = fit(examples, model=MyNet, epochs=5, out="runs/own-model")
    print(run.metrics["valid"]["accuracy"])
