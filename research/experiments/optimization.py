"""Full-batch training of the small networks that experiments write as plain functions."""

from collections.abc import Callable, Sequence
from typing import cast

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int

type Tensor = Array | np.ndarray
type Params = Sequence[Tensor]


def minimize_loss(
    compute_loss: Callable[[Params, Array], Array],
    params: Params,
    step_count: int,
    learning_rate: float = 0.01,
) -> Params:
    """Return `params` after `step_count` steps of Adam at `learning_rate`.

    `compute_loss` receives the parameters, and a new random key at each step.
    """
    optimizer = optax.adam(learning_rate)

    def take_step(
        state: tuple[optax.Params, optax.OptState], key: Array
    ) -> tuple[tuple[optax.Params, optax.OptState], None]:
        params, optimizer_state = state
        gradients = jax.grad(compute_loss)(params, key)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return (optax.apply_updates(params, updates), optimizer_state), None

    keys = jax.random.split(jax.random.key(0), step_count)
    (trained, _), _ = jax.lax.scan(take_step, (params, optimizer.init(params)), keys)
    return cast(Params, trained)


def compute_cross_entropy(
    logits: Float[Array, "batch classes"], labels: Int[np.ndarray, "batch"]
) -> Array:
    """Return the mean softmax cross-entropy of `logits` for the class indices `labels`."""
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def sample_weights(rng: np.random.Generator, *shape: int, fan_in: float) -> np.ndarray:
    """Return a float32 array of `shape` from a normal distribution with variance 1 / `fan_in`."""
    return rng.normal(0, fan_in**-0.5, shape).astype(np.float32)
