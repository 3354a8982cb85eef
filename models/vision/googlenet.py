"""GoogLeNet: the network of Szegedy et al. (2015), and torchvision's variant of it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx

from ..layers.activations import Activation, ActivationName
from ..layers.conv import Conv, ConvNorm
from ..layers.dense import Dense
from ..layers.norm import apply_local_response_norm
from ..layers.pooling import Pool, PoolKind, pool_adaptive_average
from ..layers.stack import Layer
from .staged import (
    Features,
    Images,
    Logits,
    StagedClassifier,
    StageDefinition,
    flatten_maps,
    pool_stage_outputs,
)

# Creates a convolution and its activation, from in_features, out_features and kernel_size.
ConvFactory = Callable[[int, int, int], Layer]


class InceptionWidths(NamedTuple):
    """The channel counts of an Inception module: the columns of the paper's Table 1."""

    conv1x1: int
    reduce3x3: int
    conv3x3: int
    reduce5x5: int
    conv5x5: int
    pool_projection: int

    @property
    def out_features(self) -> int:
        return self.conv1x1 + self.conv3x3 + self.conv5x5 + self.pool_projection


INCEPTION_WIDTHS = {
    "inception3a": InceptionWidths(64, 96, 128, 16, 32, 32),
    "inception3b": InceptionWidths(128, 128, 192, 32, 96, 64),
    "inception4a": InceptionWidths(192, 96, 208, 16, 48, 64),
    "inception4b": InceptionWidths(160, 112, 224, 24, 64, 64),
    "inception4c": InceptionWidths(128, 128, 256, 24, 64, 64),
    "inception4d": InceptionWidths(112, 144, 288, 32, 64, 64),
    "inception4e": InceptionWidths(256, 160, 320, 32, 128, 128),
    "inception5a": InceptionWidths(256, 160, 320, 32, 128, 128),
    "inception5b": InceptionWidths(384, 192, 384, 48, 128, 128),
}
AUXILIARY_STAGES = ("inception4a", "inception4d")
AUXILIARY_LOSS_WEIGHT = 0.3
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


class Inception(nnx.Module):
    """y = concat(conv1x1(x), conv3x3(conv1x1(x)), conv5x5(conv1x1(x)), conv1x1(maxpool3x3(x))).

    Args:
        in_features: The number of input channels.
        widths: The number of channels of each convolution.
        large_kernel_size: The kernel size of the third branch: 5 in the paper, 3 in torchvision.
        create_conv: Creates each convolution with its activation.
    """

    def __init__(
        self,
        in_features: int,
        widths: InceptionWidths,
        large_kernel_size: int,
        create_conv: ConvFactory,
    ) -> None:
        self.branch1 = create_conv(in_features, widths.conv1x1, 1)
        self.branch2 = nnx.Sequential(
            create_conv(in_features, widths.reduce3x3, 1),
            create_conv(widths.reduce3x3, widths.conv3x3, 3),
        )
        self.branch3 = nnx.Sequential(
            create_conv(in_features, widths.reduce5x5, 1),
            create_conv(widths.reduce5x5, widths.conv5x5, large_kernel_size),
        )
        self.branch4 = nnx.Sequential(
            Pool(3, 1, padding=1), create_conv(in_features, widths.pool_projection, 1)
        )

    def __call__(self, x: Images) -> Features:
        branches = (self.branch1, self.branch2, self.branch3, self.branch4)
        return jnp.concatenate([branch(x) for branch in branches], axis=-1)


class AuxiliaryClassifier(nnx.Module):
    """A head on an intermediate stage, which gives the early layers a short path to a loss.

    Args:
        in_features: The number of channels of that stage.
        class_count: The number of logits.
        use_pool: Whether large inputs get the paper's 5x5 average pooling first.
        create_conv: Creates the 1x1 convolution with its activation.
        activation: The activation of the hidden dense layer.
    """

    def __init__(
        self,
        in_features: int,
        class_count: int,
        use_pool: bool,
        create_conv: ConvFactory,
        activation: ActivationName,
        rngs: nnx.Rngs,
    ) -> None:
        self.pool = Pool(5, 3, kind="average") if use_pool else None
        self.conv = create_conv(in_features, 128, 1)
        self.fc1 = Dense(4 * 4 * 128, 1024, rngs=rngs)
        self.act = Activation(activation, 1024)
        self.dropout = nnx.Dropout(0.7, rngs=rngs)
        self.fc2 = Dense(1024, class_count, kernel_init=nnx.initializers.normal(0.01), rngs=rngs)

    def __call__(self, x: Images) -> Logits:
        if self.pool is not None and min(x.shape[1:3]) >= 14:
            x = self.pool(x)
        hidden = self.act(self.fc1(flatten_maps(self.conv(pool_adaptive_average(x, 4)))))
        return self.fc2(self.dropout(hidden[:, 0, 0])).astype(jnp.float32)


class GoogLeNet(StagedClassifier):
    """A convolutional stem, then nine `Inception` modules (Szegedy et al., 2015).

    The stages are `conv1`, `conv2`, and `inception3a` to `inception5b`.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        variant: "torchvision" has BatchNorm instead of biases and local response normalization,
            3x3 kernels in the 5x5 branch, and a 2x2 last pooling window.
        auxiliary: Whether to add the two auxiliary classifiers. Only training evaluates them, each
            with loss weight 0.3.
        transform_input: Whether the "torchvision" variant rescales ImageNet-normalized input to
            [-1, 1], as torchvision does for its pretrained weights.
        small: Whether `conv1` keeps the resolution, for images of about 32 pixels.
        activation: The activation after each convolution.
        pooling: The reduction of the pooling layers that downsample.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        *,
        variant: Literal["paper", "torchvision"] = "paper",
        auxiliary: bool = True,
        transform_input: bool = True,
        small: bool = False,
        activation: ActivationName = "relu",
        pooling: PoolKind = "max",
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.4,
        rngs: nnx.Rngs,
    ) -> None:
        is_paper = variant == "paper"

        def create_conv(
            in_features: int, out_features: int, kernel_size: int, stride: int = 1
        ) -> Layer:
            if is_paper:
                conv = Conv(in_features, out_features, kernel_size, stride, rngs=rngs)
            else:
                conv = ConvNorm(
                    in_features, out_features, kernel_size, stride, epsilon=1e-3, rngs=rngs
                )
            return nnx.Sequential(conv, Activation(activation, out_features))

        def create_pool(size: int = 3) -> Pool:
            return Pool(size, 2, kind=pooling, ceil_mode=True)

        rescale = [_rescale_images] if transform_input and not is_paper else []
        norm = [apply_local_response_norm] if is_paper else []
        stem = [create_conv(3, 64, 3)] if small else [create_conv(3, 64, 7, 2), create_pool()]
        stages: dict[str, StageDefinition] = {
            "conv1": (64, [*rescale, *stem, *norm]),
            "conv2": (192, [create_conv(64, 64, 1), create_conv(64, 192, 3), *norm, create_pool()]),
        }
        pool_sizes = {"inception4a": 3, "inception5a": 3 if is_paper else 2}
        in_features = 192
        for name, widths in INCEPTION_WIDTHS.items():
            layers: list[Layer] = [create_pool(pool_sizes[name])] if name in pool_sizes else []
            layers.append(Inception(in_features, widths, 5 if is_paper else 3, create_conv))
            stages[name] = (widths.out_features, layers)
            in_features = widths.out_features
        stage_widths = self.add_stages(stages)

        auxiliary_stages = AUXILIARY_STAGES if auxiliary and num_classes else ()
        self.auxiliary = nnx.Dict(
            {
                name: AuxiliaryClassifier(
                    stage_widths[name], num_classes, is_paper, create_conv, activation, rngs
                )
                for name in auxiliary_stages
            }
        )
        super().__init__(stage_widths, num_classes, head_inputs, dropout, rngs)

    def compute_weighted_logits(self, images: Images) -> list[tuple[float, Logits]]:
        outputs = self.activations(images)
        auxiliary_logits = [
            (AUXILIARY_LOSS_WEIGHT, head(outputs[name])) for name, head in self.auxiliary.items()
        ]
        return [(1.0, self.classify(pool_stage_outputs(outputs))), *auxiliary_logits]


def _rescale_images(images: Images) -> Images:
    return (images * (IMAGENET_STD / 0.5) + (IMAGENET_MEAN - 0.5) / 0.5).astype(images.dtype)
