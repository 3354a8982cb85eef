"""A custom regression task, with the built-in multi-host training, checkpoints and logging."""

import jax
import numpy as np
from flax import nnx

from exemplax.train import fit


class Regression:
    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        return nnx.Sequential(nnx.Linear(2, 64, rngs=rngs), nnx.gelu, nnx.Linear(64, 1, rngs=rngs))

    def scores(self, module: nnx.Sequential, batch: dict[str, jax.Array]) -> dict[str, jax.Array]:
        """Return per-example metrics for `batch`. `loss` is minimized; each mean is reported."""
        errors = module(batch["x"])[:, 0] - batch["y"]
        return {"loss": errors**2, "absolute_error": abs(errors)}


if __name__ == "__main__":
    points = np.random.default_rng(0).uniform(-1, 1, (2000, 2)).astype(np.float32)
    examples = [{"x": x, "y": x[0] * x[1]} for x in points]
    run = fit(examples, task=Regression, epochs=40, learning_rate=0.01, out="runs/own-task")
    print(run.metrics["valid"]["absolute_error"])
