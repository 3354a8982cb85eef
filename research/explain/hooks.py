"""Forward hooks: reading and changing a module's activations by replacing its submodules."""

from collections.abc import Callable
from typing import Any, Concatenate, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ...models.kernels.compute import Compute, copy_for_inference
from ...models.layers.attention import SelfAttention
from ...train.engine.devices import Runtime
from ...train.engine.weights import ModuleGraph, Weights, get_weights


@runtime_checkable
class AttentionBlock(Protocol):
    """A module with a submodule named `attention`, such as a Transformer block."""

    attention: nnx.Module


class OutputHook(nnx.Module):
    """A wrapper that applies `transform` to the output of `layer`."""

    def __init__(self, layer: Callable[..., Array], transform: Callable[[Array], Array]) -> None:
        self.layer = layer
        self.transform = transform

    def __call__(self, *arguments: object) -> Array:
        return self.transform(self.layer(*arguments))


def add_output_hook(parent: nnx.Module, name: str, transform: Callable[[Array], Array]) -> None:
    """Apply `transform` to every output of the submodule `name` of `parent`, which is modified."""
    setattr(parent, name, OutputHook(getattr(parent, name), transform))


def compile_with_module[Module: nnx.Module](
    function: Callable[Concatenate[Module, ...], object],
    module: Module,
    runtime: Runtime,
    *,
    use_tuned_kernels: bool = True,
) -> Callable[..., np.ndarray]:
    """Return a jitted `function` in float32, with `module` bound, that returns NumPy arrays.

    Args:
        function: Takes a copy of `module`, to which it may add hooks, and then arrays.
        module: The network, which is not modified.
        runtime: Gives the device and the compiler options.
        use_tuned_kernels: Use the inference form of `module`. Otherwise its layers are as saved.
    """
    if use_tuned_kernels:
        module = copy_for_inference(module, Compute(cpu_kernels=runtime.is_cpu))
    else:
        module = nnx.clone(module)
    graph = ModuleGraph(module)
    weights = jax.device_put(get_weights(module), runtime.local.devices[0])

    def apply_function(weights: Weights, *arrays: object) -> object:
        with jax.default_matmul_precision("highest"):
            return function(graph.bind(weights), *arrays)

    jitted = jax.jit(apply_function, compiler_options=runtime.compiler_options)
    return lambda *arrays: jax.device_get(jitted(weights, *arrays))


def record_attention_weights(
    module: nnx.Module, forward: Callable[[], object]
) -> Float[Array, "layers heads queries keys"]:
    """Return the self-attention weights of the first batch row, in the order of the layers' calls.

    Args:
        module: The network. Its attention layers are replaced, so it must be a copy.
        forward: Runs `module` on a batch.
    """
    recorded = []

    class AttentionRecorder(nnx.Module):
        def __init__(self, layer: SelfAttention) -> None:
            self.layer = layer

        def __call__(self, x: Array, mask: Array | None, *arguments: Any) -> Array:
            recorded.append(self.layer.compute_weights(x, mask)[0])
            return self.layer(x, mask, *arguments)

    for block in find_attention_blocks(module):
        assert isinstance(block.attention, SelfAttention)
        block.attention = AttentionRecorder(block.attention)
    forward()
    return jnp.stack(recorded)


def find_attention_blocks(module: nnx.Module) -> list[AttentionBlock]:
    """Return `module` and those of its descendants that have a self-attention layer."""
    return [
        block
        for _, block in nnx.iter_modules(module)
        if isinstance(block, AttentionBlock) and isinstance(block.attention, SelfAttention)
    ]
