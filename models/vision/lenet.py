"""LeNet-5 (LeCun et al., 1998)."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from ..layers.activations import Activation, ActivationName
from ..layers.conv import Conv
from ..layers.dense import Dense
from ..layers.pooling import Pool, PoolKind, pool_adaptive_average, pool_channels
from ..layers.stack import Layer
from .staged import Features, Images, StagedClassifier, flatten_maps

MIN_IMAGE_SIZE = 32
DENSE_INPUT_SIZE = 5  # the height and width of `conv2` for images of MIN_IMAGE_SIZE


class LeNet(StagedClassifier):
    """Two layers of x = pool(activation(conv5x5(x))), then two dense layers (LeCun et al., 1998).

    The stages are `conv1`, `conv2`, `dense1` and `dense2`. Unlike in the paper, each feature map of
    `conv2` reads all of those of `conv1`.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        widths: The number of channels or units of each of the four stages.
        channels: The number of input channels.
        activation: The activation of each stage. The paper's is "tanh".
        pooling: The 2x2 reduction. The paper's is "average". With "cross-channel", each feature map
            is the maximum of two filters, and is then max-pooled over space.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    def __init__(
        self,
        num_classes: int = 10,
        *,
        widths: Sequence[int] = (6, 16, 120, 84),
        channels: int = 3,
        activation: ActivationName = "relu",
        pooling: PoolKind | Literal["cross-channel"] = "max",
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        def create_conv_layers(in_features: int, out_features: int) -> list[Layer]:
            filter_count = 2 * out_features if pooling == "cross-channel" else out_features
            layers = [
                Conv(in_features, filter_count, 5, padding=0, rngs=rngs),
                Activation(activation, filter_count),
            ]
            if pooling == "cross-channel":
                return [*layers, partial(pool_channels, size=2), Pool(2, 2)]
            return [*layers, Pool(2, 2, kind=pooling)]

        def create_dense_layers(in_features: int, out_features: int) -> list[Layer]:
            dense = Dense(in_features, out_features, rngs=rngs)
            return [dense, Activation(activation, out_features)]

        conv1_width, conv2_width, dense1_width, dense2_width = widths
        flatten_layers = [partial(pool_adaptive_average, size=DENSE_INPUT_SIZE), flatten_maps]
        flat_width = DENSE_INPUT_SIZE**2 * conv2_width
        stages = {
            "conv1": (conv1_width, [_pad_to_min_size, *create_conv_layers(channels, conv1_width)]),
            "conv2": (conv2_width, create_conv_layers(conv1_width, conv2_width)),
            "dense1": (
                dense1_width,
                [*flatten_layers, *create_dense_layers(flat_width, dense1_width)],
            ),
            "dense2": (dense2_width, create_dense_layers(dense1_width, dense2_width)),
        }
        super().__init__(self.add_stages(stages), num_classes, head_inputs, dropout, rngs)


def _pad_to_min_size(images: Images) -> Features:
    """Repeat the edge pixels of smaller `images`. The paper pads its 28-pixel digits to 32."""
    for axis in (1, 2):  # `jnp.pad` would create empty arrays, which ONNX Runtime cannot reshape
        margin = (MIN_IMAGE_SIZE - images.shape[axis] + 1) // 2
        if margin > 0:
            first = jax.lax.index_in_dim(images, 0, axis)
            last = jax.lax.index_in_dim(images, -1, axis)
            images = jnp.concatenate([first] * margin + [images] + [last] * margin, axis)
    return images
