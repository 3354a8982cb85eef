"""Dropout whose mask costs a few integer operations per element."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt32


class Dropout(nnx.Module):
    """y = x * m / (1 - rate), where each m is 0 with probability `rate` (Srivastava et al., 2014).

    The mask is a hash of each element's index. On a CPU, JAX's generator would take longer than the
    layer that is masked. In evaluation mode, y = x.
    """

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        self.rate = rate
        self.deterministic = False
        self.stream = rngs.dropout if rate else None  # shared, so that there is one key to seed

    @property
    def is_active(self) -> bool:
        return self.stream is not None and not self.deterministic

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.deterministic or self.stream is None:
            return x
        bits = _hash_indices(jax.random.key_data(self.stream()), x.shape)
        keep_mask = bits >= np.uint32(self.rate * 2**32)
        return (x * (keep_mask * np.float32(1 / (1 - self.rate)))).astype(x.dtype)


def _hash_indices(key: UInt32[Array, "words"], shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    """Apply MurmurHash3's finalizer, mixing in a word of `key` before each of its two rounds."""
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) * np.uint32(0x9E3779B1)
    bits += key[0]
    bits = ((bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)) ^ key[1]
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
