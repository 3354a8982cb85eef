"""Activation functions."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from ..kernels.compute import TunedLayer

ActivationName = Literal["sigmoid", "tanh", "relu", "leaky-relu", "prelu", "gelu", "gelu-tanh"]
Values = Float[Array, "*batch channels"]

LEAKY_RELU_SLOPE = 0.01
INITIAL_PRELU_SLOPE = 0.25
_FUNCTIONS = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky-relu": lambda x: jax.nn.leaky_relu(x, LEAKY_RELU_SLOPE),
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu-tanh": jax.nn.gelu,
}


class Activation(TunedLayer):
    """An elementwise function, evaluated in float32 and returned in the dtype of its input.

        sigmoid      1 / (1 + exp(-x))
        relu         max(0, x)
        leaky-relu   max(0, x) + 0.01 * min(0, x)
        prelu        max(0, x) + slope * min(0, x), with a learned slope (He et al., 2015)
        gelu         x * Phi(x), for the standard normal CDF Phi (Hendrycks and Gimpel, 2016)
        gelu-tanh    the tanh approximation of gelu

    Args:
        name: One of the functions above, or `tanh`.
        channel_count: The size of the last axis. `prelu` learns one slope per channel.
    """

    def __init__(self, name: ActivationName, channel_count: int = 1) -> None:
        if name not in get_args(ActivationName):
            choices = ", ".join(get_args(ActivationName))
            raise ValueError(f"activation must be one of {choices}; got {name!r}")
        self.name = name
        self.slope = (
            nnx.Param(jnp.full(channel_count, INITIAL_PRELU_SLOPE, jnp.float32))
            if name == "prelu"
            else None
        )

    def __call__(self, x: Values) -> Values:
        if self.name == "relu" and self.compute.cpu_kernels:
            return _apply_relu_on_cpu(x)
        y = x.astype(jnp.float32)
        if self.slope is None:
            y = _FUNCTIONS[self.name](y)
        else:
            y = jnp.where(y < 0, self.slope[...] * y, y)
        return self.compute.apply_barrier(y.astype(x.dtype))


@jax.custom_jvp
def _apply_relu_on_cpu(x: Values) -> Values:
    return jnp.maximum(x, 0)


@_apply_relu_on_cpu.defjvp
def _compute_relu_jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple[Values, Values]:
    """Take the derivative from the output, which the next layer stores anyway."""
    (x,) = primals
    (tangent,) = tangents
    y = jax.lax.optimization_barrier(jnp.where(x < 0, 0, x))
    return y, tangent * (y > 0)  # with few channels, XLA compiles a `where` to branches
