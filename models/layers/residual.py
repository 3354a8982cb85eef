"""The residual connection, with stochastic depth and LayerScale."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

Values = Float[Array, "batch *shape features"]


class Residual(nnx.Module):
    """y = x + gain * branch.

    Args:
        feature_count: The size of the last axis.
        drop_rate: The probability that training drops an example's whole branch. This is stochastic
            depth (Huang et al., 2016).
        layer_scale: The initial value of a gain that is learned per feature (Touvron et al., 2021).
            With None, the gain is the constant 1.
    """

    def __init__(
        self,
        feature_count: int,
        drop_rate: float = 0.0,
        layer_scale: float | None = None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.gain = (
            None
            if layer_scale is None
            else nnx.Param(jnp.full(feature_count, layer_scale, jnp.float32))
        )
        self.drop = nnx.Dropout(drop_rate, broadcast_dims=(1,), rngs=rngs) if drop_rate else None

    def __call__(self, x: Values, branch: Values) -> Values:
        if self.gain is not None:
            branch = branch * self.gain[...]
        if self.drop is not None:
            branch = self.drop(branch.reshape(branch.shape[0], -1)).reshape(branch.shape)
        return (x + branch).astype(x.dtype)


def compute_drop_rates(stochastic_depth: float, block_count: int) -> list[float]:
    """Return `block_count` drop rates that increase linearly from 0 to `stochastic_depth`."""
    return [stochastic_depth * index / max(block_count - 1, 1) for index in range(block_count)]
