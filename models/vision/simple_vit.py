"""The plain ViT baseline of big_vision (Beyer, Zhai and Kolesnikov, 2022)."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ..layers.activations import Activation, ActivationName
from ..layers.attention import Tokens
from ..layers.dense import Dense
from ..layers.initializers import LECUN_NORMAL
from ..layers.norm import LayerNorm
from ..layers.residual import compute_drop_rates
from ..layers.stack import apply_stages
from ..layers.transformer import TransformerBlock
from .staged import Images, StagedClassifier, StageOutputs
from .vit import get_grid_shape, group_blocks, split_patches

MAX_WAVELENGTH = 10_000  # divided by 2 pi


class SinusoidalPatchEmbedding(nnx.Module):
    """z = patches E + positions, where the positions are the fixed `encode_positions`.

    Args:
        width: The size of a token, which must be a multiple of 4 and at least 8.
        patch: The height and width of a patch, in pixels.
    """

    def __init__(self, width: int, patch: int, *, rngs: nnx.Rngs) -> None:
        if width % 4 or width < 8:
            raise ValueError(f"width must be a multiple of 4 and at least 8; got {width}")
        self.patch = patch
        self.project = Dense(patch**2 * 3, width, kernel_init=LECUN_NORMAL, rngs=rngs)

    def __call__(self, images: Images) -> Tokens:
        tokens = self.project(split_patches(images, self.patch))
        row_count, column_count = get_grid_shape(images, self.patch)
        return tokens + encode_positions(row_count, column_count, tokens.shape[2])


class PreLogits(nnx.Module):
    """y = tanh(mean(tokens) W + b): the hidden layer of the MLP head, with `width` units."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.dense = Dense(width, width, kernel_init=LECUN_NORMAL, rngs=rngs)
        self.act = Activation("tanh")

    def __call__(self, tokens: Tokens) -> Float[Array, "batch 1 1 width"]:
        return self.act(self.dense(tokens.mean(1, dtype=jnp.float32)))[:, None, None]


class SimpleViT(StagedClassifier):
    """`ViT` with fixed positions and mean pooling (Beyer, Zhai and Kolesnikov, 2022).

        logits = head(tanh(mean(LayerNorm(blocks(patches E + positions))) W + b))

    The stages are `stem`, `stage1` to `stage4` (a quarter of the blocks each), `norm` and
    `pre_logits`. With no class token and no learned positions, the weights fit any image size. The
    initialization is big_vision's, with a zero head. The default is ViT-S/16.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        patch: The height and width of a patch, in pixels.
        width: The size of a token. The feed-forward networks have 4 times as many hidden units.
        depth: The number of blocks.
        heads: The number of attention heads.
        activation: The activation of the feed-forward networks.
        stochastic_depth: The drop rate of the last block. It increases linearly from 0.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    late_stage_count = 4

    def __init__(
        self,
        num_classes: int = 1000,
        *,
        patch: int = 16,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        activation: ActivationName = "gelu-tanh",
        stochastic_depth: float = 0.0,
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        self.stem = SinusoidalPatchEmbedding(width, patch, rngs=rngs)
        blocks = [
            TransformerBlock(
                width, heads, 4 * width, activation=activation, drop_rate=drop_rate, rngs=rngs
            )
            for drop_rate in compute_drop_rates(stochastic_depth, depth)
        ]
        for block in blocks:
            _initialize_block(block, rngs)
        self.norm = LayerNorm(width)
        self.pre_logits = PreLogits(width, rngs=rngs)
        names = ["stem", *self.add_stages(group_blocks(blocks, width)), "norm", "pre_logits"]
        super().__init__(dict.fromkeys(names, width), num_classes, head_inputs, dropout, rngs)
        if self.head is not None:
            self.head.kernel[...] = jnp.zeros(self.head.kernel.shape)

    def activations(self, images: Images) -> StageOutputs:
        map_shape = (images.shape[0], *get_grid_shape(images, self.stem.patch), -1)
        names = self.stage_names[:-1]
        outputs = apply_stages(self.get_stages(names), images)
        feature_maps = {
            name: tokens.reshape(map_shape) for name, tokens in zip(names, outputs, strict=True)
        }
        return feature_maps | {"pre_logits": self.pre_logits(outputs[-1])}


def encode_positions(
    row_count: int, column_count: int, width: int
) -> Float[np.ndarray, "tokens width"]:
    """Return `width` features for each of `row_count` x `column_count` patches, in row-major order.

    They are the sines and cosines of the patch's column, followed by those of its row.
    """
    frequencies = MAX_WAVELENGTH ** -np.linspace(0, 1, width // 4)
    rows, columns = np.indices((row_count, column_count)).reshape(2, -1, 1)
    waves = [wave(index * frequencies) for index in (columns, rows) for wave in (np.sin, np.cos)]
    return np.hstack(waves).astype(np.float32)


def _initialize_block(block: TransformerBlock, rngs: nnx.Rngs) -> None:
    """Draw Glorot-uniform kernels, and MLP biases with standard deviation 1e-6."""
    glorot = nnx.initializers.xavier_uniform()
    # The query, key and value projections share one kernel, and each has a third of its fan-out.
    qkv_glorot = nnx.initializers.variance_scaling(1.0, "fan_in", "uniform")
    attention = block.attention
    mlp = block.mlp
    for layer in (attention.qkv, attention.out, mlp.up, mlp.down):
        initialize = qkv_glorot if layer is attention.qkv else glorot
        layer.kernel = nnx.Param(initialize(rngs.params(), layer.kernel[...].shape))
    for bias in (mlp.up.bias, mlp.down.bias):
        assert bias is not None
        bias[...] = nnx.initializers.normal(1e-6)(rngs.params(), bias.shape)
