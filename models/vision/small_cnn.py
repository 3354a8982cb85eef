"""A plain convolutional network for images of about 8 to 64 pixels."""

from collections.abc import Sequence

from flax import nnx

from ..layers.activations import Activation, ActivationName
from ..layers.conv import ConvNorm
from ..layers.pooling import Pool, PoolKind
from ..layers.stack import Layer
from .staged import StagedClassifier, StageDefinition


class SmallCNN(StagedClassifier):
    """x = activation(BatchNorm(conv3x3(x))) in each layer, with 2x2 pooling between stages.

    This is the pattern of VGG (Simonyan and Zisserman, 2015), with BatchNorm and global pooling.
    The stages are `stage1`, `stage2`, and so on.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        widths: The number of channels of each stage.
        depths: The number of convolutions of each stage, by default 2.
        activation: The activation after each convolution.
        pooling: The reduction between stages.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    def __init__(
        self,
        num_classes: int = 10,
        *,
        widths: Sequence[int] = (32, 64, 128),
        depths: Sequence[int] | None = None,
        activation: ActivationName = "relu",
        pooling: PoolKind = "max",
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        depths = depths or [2] * len(widths)
        stages: dict[str, StageDefinition] = {}
        in_features = 3
        for number, (width, depth) in enumerate(zip(widths, depths, strict=True), 1):
            layers: list[Layer] = [] if number == 1 else [Pool(2, stride=2, kind=pooling)]
            for _ in range(depth):
                layers.append(ConvNorm(in_features, width, 3, rngs=rngs))
                layers.append(Activation(activation, width))
                in_features = width
            stages[f"stage{number}"] = (width, layers)
        super().__init__(self.add_stages(stages), num_classes, head_inputs, dropout, rngs)
