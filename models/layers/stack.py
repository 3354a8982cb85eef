"""Applying a sequence of layers, so that a short job on an accelerator compiles only one block.

`lax.scan` over twelve blocks takes about half as long to compile as twelve copies of the block,
but it stacks their weights and stores more activations. `Compute.max_scan_size` sets the balance.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, groupby
from typing import cast

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PyTree

from ..kernels.compute import TunedLayer

Layer = Callable[..., Array]

MIN_SCANNED_BLOCKS = 4  # fewer compile as quickly without a loop


class ScannableBlock(TunedLayer):
    """A layer that keeps its input's shape, and has no state but parameters and random streams."""


def apply_stages(stages: Sequence[Layer], x: Array) -> list[Array]:
    """Apply `stages` to `x` in order, and return the output of each.

    Identical blocks share one loop, even across `nnx.Sequential` stages.
    """
    stage_layers = [_list_layers(stage) for stage in stages]
    outputs = apply_layers(list(chain.from_iterable(stage_layers)), x)
    return [outputs[end - 1] for end in accumulate(map(len, stage_layers))]


def apply_layers(layers: Sequence[Layer], x: Array, *arguments: object) -> list[Array]:
    """Return each layer's output, calling `layers` in order as `x = layer(x, *arguments)`."""
    outputs = [x]
    for structure, group in groupby(layers, _get_structure):
        group_layers = list(group)
        if structure is not None and _should_scan(group_layers, outputs[-1]):
            outputs += _scan_blocks(group_layers, outputs[-1], arguments)
        else:
            for layer in group_layers:
                outputs.append(layer(outputs[-1], *arguments))
    return outputs[1:]


def _list_layers(stage: Layer) -> list[Layer]:
    """Unpack a `Sequential` stage that has scannable blocks. Any other stage is one layer."""
    if type(stage) is nnx.Sequential:
        layers = list(cast(nnx.Sequential, stage).layers)
        if any(isinstance(layer, ScannableBlock) for layer in layers):
            return layers
    return [stage]


def _get_structure(layer: Layer) -> object:
    """Return a value that is equal for blocks that can share a loop body, or else None."""
    if not (isinstance(layer, ScannableBlock) and layer.compute.max_scan_size):
        return None
    graph, streams, weights = nnx.split(layer, nnx.RngState, ...)
    # The loop carries one set of random streams, so its blocks must share them.
    stream_ids = [id(variable) for _, variable in nnx.to_flat_state(streams)]
    return graph, stream_ids, [array.shape for array in jax.tree.leaves(weights)]


def _should_scan(blocks: Sequence[Layer], x: Array) -> bool:
    max_scan_size = cast(ScannableBlock, blocks[0]).compute.max_scan_size
    return len(blocks) >= MIN_SCANNED_BLOCKS and len(blocks) * x.size <= max_scan_size


def _scan_blocks(blocks: Sequence[Layer], x: Array, arguments: Sequence[object]) -> list[Array]:
    graph, streams, _ = nnx.split(blocks[0], nnx.RngState, ...)
    weights = [nnx.split(block, nnx.RngState, ...)[2] for block in blocks]

    @jax.jit  # traced once, for its output's dtype and for the loop
    def apply_block(
        carry: tuple[Array, PyTree], block_weights: PyTree
    ) -> tuple[tuple[Array, PyTree], Array]:
        block_input, block_streams = carry
        block = nnx.merge(graph, block_streams, block_weights, copy=True)
        y = block(block_input, *arguments)
        return (y, nnx.state(block, nnx.RngState)), y

    # A block may promote its input's dtype, and a loop's carry must keep one dtype.
    dtype = jax.eval_shape(apply_block, (x, streams), weights[0])[1].dtype
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *weights)
    (last_output, streams), outputs = jax.lax.scan(apply_block, (x.astype(dtype), streams), stacked)
    nnx.update(blocks[0], streams)
    return [*(outputs[index] for index in range(len(blocks) - 1)), last_output]
