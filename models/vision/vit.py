"""The Vision Transformer (Dosovitskiy et al., 2021), which is also the backbone of DINOv2."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ..layers.activations import ActivationName
from ..layers.attention import Tokens
from ..layers.dense import Dense
from ..layers.initializers import LECUN_NORMAL, SMALL_NORMAL
from ..layers.norm import LayerNorm
from ..layers.residual import compute_drop_rates
from ..layers.stack import apply_stages
from ..layers.transformer import TransformerBlock
from .staged import Images, StagedClassifier, StageDefinition, StageOutputs

MAX_STAGE_COUNT = 4


class PatchEmbedding(nnx.Module):
    """z = [class token; patches E] + positions, where the token and the positions are learned.

    Args:
        width: The size of a token.
        patch: The height and width of a patch, in pixels.
        grid_size: The number of patches along each side that positions are learned for.
    """

    def __init__(self, width: int, patch: int, grid_size: int, *, rngs: nnx.Rngs) -> None:
        self.patch = patch
        self.grid_size = grid_size
        self.project = Dense(patch**2 * 3, width, kernel_init=LECUN_NORMAL, rngs=rngs)
        self.token = nnx.Param(jnp.zeros(width))
        self.positions = nnx.Param(SMALL_NORMAL(rngs.params(), (1 + grid_size**2, width)))

    def __call__(self, images: Images) -> Tokens:
        patches = self.project(split_patches(images, self.patch))
        positions = self.resize_positions(*get_grid_shape(images, self.patch))
        token_shape = (images.shape[0], 1, positions.shape[1])
        class_token = jnp.broadcast_to(self.token[...] + positions[0], token_shape)
        return jnp.concatenate([class_token, patches + positions[1:]], axis=1)

    def resize_positions(self, row_count: int, column_count: int) -> Float[Array, "tokens width"]:
        """Return the position embeddings, resized to `row_count` x `column_count` patches."""
        positions = jnp.asarray(self.positions[...])
        if row_count == column_count == self.grid_size:
            return positions
        grid = positions[1:].reshape(self.grid_size, self.grid_size, -1)
        row_weights = _create_bicubic_matrix(self.grid_size, row_count)
        column_weights = _create_bicubic_matrix(self.grid_size, column_count)
        with jax.default_matmul_precision("highest"):
            grid = jnp.einsum("ri,cj,ijf->rcf", row_weights, column_weights, grid)
        return jnp.concatenate([positions[:1], grid.reshape(row_count * column_count, -1)])


class ViT(StagedClassifier):
    """Pre-norm Transformer blocks over a class token and patches (Dosovitskiy et al., 2021).

        z = z + Attention(LayerNorm(z))
        z = z + FeedForward(LayerNorm(z))

    The stages are `stem`, `stage1` to `stage4` (a quarter of the blocks each), `norm` and `token`.
    A stage's feature maps are its patch tokens, and `token` is the class token after `norm`. The
    default is ViT-S/16.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        image_size: The size that positions are learned for. They are interpolated for other sizes.
        patch: The height and width of a patch, in pixels.
        width: The size of a token.
        depth: The number of blocks.
        heads: The number of attention heads.
        hidden: The hidden units of each feed-forward network, by default `4 * width`.
        activation: The activation of the feed-forward networks.
        epsilon: The epsilon of each LayerNorm.
        layer_scale: The initial LayerScale gain, which DINOv2 has, or None for no gain.
        stochastic_depth: The drop rate of the last block. It increases linearly from 0.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    late_stage_count = 4

    def __init__(
        self,
        num_classes: int = 1000,
        *,
        image_size: int = 224,
        patch: int = 16,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        hidden: int | None = None,
        activation: ActivationName = "gelu",
        epsilon: float = 1e-6,
        layer_scale: float | None = None,
        stochastic_depth: float = 0.0,
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        self.patch = patch
        self.stem = PatchEmbedding(width, patch, image_size // patch, rngs=rngs)
        blocks = [
            TransformerBlock(
                width,
                heads,
                hidden or 4 * width,
                activation=activation,
                epsilon=epsilon,
                layer_scale=layer_scale,
                drop_rate=drop_rate,
                rngs=rngs,
            )
            for drop_rate in compute_drop_rates(stochastic_depth, depth)
        ]
        self.norm = LayerNorm(width, epsilon)
        names = ["stem", *self.add_stages(group_blocks(blocks, width)), "norm", "token"]
        super().__init__(dict.fromkeys(names, width), num_classes, head_inputs, dropout, rngs)

    @property
    def exportable_head_inputs(self) -> tuple[str, ...]:
        return ("token", "norm")

    def activations(self, images: Images) -> StageOutputs:
        map_shape = (images.shape[0], *get_grid_shape(images, self.patch), -1)
        names = self.stage_names[:-1]
        outputs = apply_stages(self.get_stages(names), images)
        feature_maps = {
            name: tokens[:, 1:].reshape(map_shape)
            for name, tokens in zip(names, outputs, strict=True)
        }
        return feature_maps | {"token": outputs[-1][:, None, :1]}


def get_grid_shape(images: Images, patch: int) -> tuple[int, int]:
    """Return how many rows and columns of whole `patch` x `patch` patches `images` have."""
    return images.shape[1] // patch, images.shape[2] // patch


def split_patches(images: Images, patch: int) -> Float[Array, "batch patches pixels"]:
    """Return the flattened `patch` x `patch` patches of `images`, in row-major order.

    A remainder at the bottom or right edge is dropped.
    """
    batch_size = images.shape[0]
    row_count, column_count = get_grid_shape(images, patch)
    if row_count == 0 or column_count == 0:
        raise ValueError(f"images of shape {images.shape[1:3]} are smaller than patch={patch}")
    cropped = images[:, : row_count * patch, : column_count * patch]
    patches = cropped.reshape(batch_size, row_count, patch, column_count, -1).swapaxes(2, 3)
    return patches.reshape(batch_size, row_count * column_count, -1)


def group_blocks(blocks: Sequence[TransformerBlock], width: int) -> dict[str, StageDefinition]:
    """Divide `blocks`, whose tokens have size `width`, into at most four stages."""
    groups = np.array_split(range(len(blocks)), min(MAX_STAGE_COUNT, len(blocks)))
    return {
        f"stage{number}": (width, [blocks[index] for index in indices])
        for number, indices in enumerate(groups, 1)
    }


def _create_bicubic_matrix(in_size: int, out_size: int) -> Float[np.ndarray, "out_size in_size"]:
    """Use Keys's cubic kernel with a = -0.75, as PyTorch does. `jax.image.resize` uses -0.5."""
    centers = (np.arange(out_size) + 0.5) * in_size / out_size - 0.5
    taps = np.floor(centers)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centers[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    one_hot_taps = np.eye(in_size)[taps.clip(0, in_size - 1).astype(int)]
    return np.einsum("nt,nto->no", weights, one_hot_taps).astype(np.float32)
