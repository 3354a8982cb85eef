"""AlexNet: the network of Krizhevsky et al. (2012), and torchvision's variant of it."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from flax import nnx

from ..layers.activations import Activation, ActivationName
from ..layers.conv import Conv
from ..layers.dense import Dense
from ..layers.initializers import LECUN_NORMAL
from ..layers.norm import apply_local_response_norm
from ..layers.pooling import Pool, PoolKind, pool_adaptive_average
from ..layers.stack import Layer
from .staged import StagedClassifier, StageDefinition, flatten_maps

DENSE_WIDTH = 4096


class AlexNet(StagedClassifier):
    """Five layers of x = activation(conv(x)), then two dense layers (Krizhevsky et al., 2012).

    The stages are `conv1` to `conv5`, `dense6` and `dense7`. Overlapping 3x3 pooling ends `conv1`,
    `conv2` and `conv5`.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        variant: "paper" splits three convolutions into two groups (one per GPU), applies local
            response normalization after the first two, and applies dropout to the outputs of the
            dense layers. "torchvision" is narrower, has neither groups nor normalization, and
            applies dropout to the inputs of the dense layers.
        small: Whether to downsample less, for images of about 32 pixels.
        activation: The activation of each stage.
        pooling: The pooling reduction.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate at the dense layers.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        *,
        variant: Literal["paper", "torchvision"] = "paper",
        small: bool = False,
        activation: ActivationName = "relu",
        pooling: PoolKind = "max",
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.5,
        rngs: nnx.Rngs,
    ) -> None:
        is_paper = variant == "paper"
        widths = (96, 256, 384, 384, 256) if is_paper else (64, 192, 384, 256, 256)
        group_counts = (1, 2, 1, 2, 2) if is_paper else (1, 1, 1, 1, 1)
        # Kernel size, stride and padding
        geometries = [(3, 1, 1) if small else (11, 4, 2), (5, 1, 2), *[(3, 1, 1)] * 3]
        stages: dict[str, StageDefinition] = {}
        in_features = 3
        convolutions = zip(widths, geometries, group_counts, strict=True)
        for number, (width, geometry, group_count) in enumerate(convolutions, 1):
            layers: list[Layer] = [
                Conv(in_features, width, *geometry, group_count=group_count, rngs=rngs),
                Activation(activation, width),
            ]
            if is_paper and number <= 2:
                layers.append(apply_local_response_norm)
            if number in (1, 2, 5):
                layers.append(Pool(3, 2, padding=1 if small else 0, kind=pooling))
            stages[f"conv{number}"] = (width, layers)
            in_features = width

        def create_dense_layers(in_features: int, input_dropout: float) -> list[Layer]:
            return [
                nnx.Dropout(input_dropout, rngs=rngs),
                Dense(in_features, DENSE_WIDTH, kernel_init=LECUN_NORMAL, rngs=rngs),
                Activation(activation, DENSE_WIDTH),
            ]

        grid_size = 4 if small else 6
        flatten_layers = [partial(pool_adaptive_average, size=grid_size), flatten_maps]
        dense6 = create_dense_layers(grid_size**2 * in_features, 0.0 if is_paper else dropout)
        stages["dense6"] = (DENSE_WIDTH, [*flatten_layers, *dense6])
        stages["dense7"] = (DENSE_WIDTH, create_dense_layers(DENSE_WIDTH, dropout))
        head_dropout = dropout if is_paper else 0.0
        super().__init__(self.add_stages(stages), num_classes, head_inputs, head_dropout, rngs)
