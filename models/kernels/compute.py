"""The static setting that selects the activation dtype and the tuned code paths.

By default a module computes the plain formulas in float32, and so supports every JAX
transformation. Training calls `set_compute` on a copy, and prediction calls `copy_for_inference`.
"""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

AttentionImplementation = Literal["cudnn", "xla"]


@dataclass(frozen=True)
class Compute:
    """How the layers of a module evaluate their formulas.

    Attributes:
        dtype: The dtype of activations. Weights and their updates stay in float32.
        cpu_kernels: Whether to use the paths that are tuned for XLA's CPU backend.
        onednn: Whether the program is compiled to dispatch bfloat16 convolutions to oneDNN.
        accelerator: Whether to use the paths that are tuned for GPUs and TPUs.
        attention: The `implementation` of `jax.nn.dot_product_attention`, or None to not use it.
        max_scan_size: Identical blocks with at most this many activations run under `lax.scan`.
        vectorized: Whether the module runs under `jax.vmap`.
    """

    dtype: DTypeLike = jnp.float32
    cpu_kernels: bool = False
    onednn: bool = False
    accelerator: bool = False
    attention: AttentionImplementation | None = None
    max_scan_size: int = 0
    vectorized: bool = False

    def apply_barrier[T](self, arrays: T) -> T:
        """Return the pytree `arrays`, behind an optimization barrier if `cpu_kernels` is set.

        Without it, XLA recomputes them inside each consumer, in loops too long to vectorize.
        """
        return jax.lax.optimization_barrier(arrays) if self.cpu_kernels else arrays


def materialize_array(array: jax.Array) -> jax.Array:
    """Write `array` to memory in row-major order, so no cast or transpose fuses into a consumer."""
    return jax.lax.optimization_barrier(array.reshape(1, *array.shape)).reshape(array.shape)


class TunedLayer(nnx.Module):
    """A layer whose `compute` attribute selects a faster path behind its ordinary signature."""

    compute = Compute()

    def prepare_for_inference(self) -> None:
        """Precompute what depends only on the weights. The layer cannot be trained afterward."""


def set_compute(module: nnx.Module, compute: Compute) -> None:
    """Apply `compute` in place to each layer of `module`. Stock Flax layers take only its dtype."""
    for _, layer in nnx.iter_modules(module):
        if isinstance(layer, TunedLayer):
            layer.compute = compute
        elif isinstance(layer, nnx.Conv | nnx.BatchNorm):
            layer.dtype = compute.dtype


def copy_for_inference[Module: nnx.Module](module: Module, compute: Compute) -> Module:
    """Return a copy of `module` in evaluation mode, with its weights prepared for `compute`."""
    module = nnx.clone(module)
    module.eval()
    set_compute(module, compute)
    for _, layer in list(nnx.iter_modules(module)):
        if isinstance(layer, TunedLayer):
            layer.prepare_for_inference()
    return module
