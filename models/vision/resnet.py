"""Residual networks (He et al., 2016), with the stride in the 3x3 convolution ("v1.5")."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
from flax import nnx

from ..layers.activations import Activation, ActivationName
from ..layers.blur import Blur
from ..layers.conv import ConvNorm
from ..layers.pooling import Pool, PoolKind
from ..layers.residual import Residual, compute_drop_rates
from .staged import Features, Images, StagedClassifier, StageDefinition

BlurPool = Literal["convolutions", "all"]
Initialization = Literal["torchvision", "mosaic"]


class Stem(nnx.Module):
    """y = pool3x3(activation(BatchNorm(conv7x7(x)))), which downsamples by 4.

    Args:
        width: The number of output channels.
        small: Whether to keep the resolution instead, with a 3x3 convolution and no pooling.
        activation: The activation after the convolution.
        pooling: The pooling reduction.
        blur: Whether to low-pass filter between the pooling and its subsampling.
    """

    def __init__(
        self,
        width: int,
        small: bool,
        activation: ActivationName,
        pooling: PoolKind,
        *,
        blur: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        if small and pooling != "max":
            raise ValueError(
                f"pooling={pooling!r} does not apply: the variant for small images has no pooling"
            )
        kernel_size, stride = (3, 1) if small else (7, 2)
        self.conv = ConvNorm(3, width, kernel_size, stride, rngs=rngs)
        self.act = Activation(activation, width)
        self.pool = None if small else Pool(3, stride=1 if blur else 2, padding=1, kind=pooling)
        self.blur = Blur(stride=2) if blur and not small else None

    def __call__(self, images: Images) -> Features:
        x = self.conv(images)
        if self.pool is None:
            return self.act(x)
        if self.blur is not None:
            return self.blur(self.pool(self.act(x)))
        if self.pool.kind == "max" and self.act.name == "relu":
            return self.act(self.pool(x))  # they commute, and this order activates 4 times fewer
        return self.pool(self.act(x))


class ResNetBlock(nnx.Module):
    """y = activation(F(x) + shortcut(x)), where each convolution is followed by BatchNorm.

    The shortcut is the identity, or a 1x1 convolution if the shape changes.

    Args:
        in_features: The number of input channels.
        out_features: The number of output channels.
        stride: The factor by which the block downsamples.
        bottleneck: Whether F is a 1x1, a 3x3 and a 1x1 convolution instead of two 3x3 ones.
        activation: The activation within F and after the sum.
        drop_rate: The stochastic depth rate.
        blur: Whether to low-pass filter the input of each strided convolution.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        stride: int,
        bottleneck: bool,
        activation: ActivationName,
        drop_rate: float,
        *,
        blur: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        # Each convolution's input channels, output channels, kernel size and stride
        if bottleneck:
            hidden_features = out_features // 4
            shapes = [
                (in_features, hidden_features, 1, 1),
                (hidden_features, hidden_features, 3, stride),
                (hidden_features, out_features, 1, 1),
            ]
        else:
            shapes = [(in_features, out_features, 3, stride), (out_features, out_features, 3, 1)]
        convs = [ConvNorm(*shape, rngs=rngs) for shape in shapes[:-1]]
        # The last scale starts at zero, so a new block is the identity (Goyal et al., 2017).
        convs.append(ConvNorm(*shapes[-1], initial_scale=0.0, rngs=rngs))
        self.convs = nnx.List(convs)
        self.acts = nnx.List([Activation(activation, width) for _, width, _, _ in shapes])
        use_blur = blur and stride != 1
        self.blur = Blur() if use_blur else None
        # A 1x1 convolution commutes with subsampling, so the filter takes over its stride.
        self.shortcut_blur = Blur(stride) if use_blur else None
        self.shortcut = (
            ConvNorm(in_features, out_features, 1, 1 if use_blur else stride, rngs=rngs)
            if stride != 1 or in_features != out_features
            else None
        )
        self.add = Residual(out_features, drop_rate, rngs=rngs)

    def __call__(self, x: Images) -> Features:
        *hidden_layers, (last_conv, last_act) = zip(self.convs, self.acts, strict=True)
        branch = x
        for conv, act in hidden_layers:
            if self.blur is not None and conv.stride != 1:
                branch = self.blur(branch)
            branch = act(conv(branch))
        if self.shortcut_blur is not None:
            x = self.shortcut_blur(x)
        if self.shortcut is not None:
            x = self.shortcut(x)
        return last_act(self.add(x, last_conv(branch)))


class ResNet(StagedClassifier):
    """A stem, then blocks of y = activation(F(x) + x) (He et al., 2016). The default is ResNet-18.

    The stages are `stem`, `stage1`, `stage2`, and so on. From `stage2`, each downsamples by 2.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        depths: The number of blocks of each stage.
        widths: The number of output channels of each stage.
        bottleneck: Whether blocks are bottlenecks, as in ResNet-50 and deeper.
        stem_width: The number of output channels of the stem.
        small: Whether the stem keeps the resolution, for images of about 32 pixels.
        activation: The activation of the stem and the blocks.
        pooling: The stem's pooling reduction.
        blur_pool: Where to low-pass filter before subsampling (Zhang, 2019): in the strided blocks
            ("convolutions"), or in those and the stem's pooling ("all").
        initialization: A library whose initial weights replace the default, in which each block
            starts as the identity.
        stochastic_depth: The drop rate of the last block. It increases linearly from 0.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        *,
        depths: Sequence[int] = (2, 2, 2, 2),
        widths: Sequence[int] = (64, 128, 256, 512),
        bottleneck: bool = False,
        stem_width: int = 64,
        small: bool = False,
        activation: ActivationName = "relu",
        pooling: PoolKind = "max",
        blur_pool: BlurPool | None = None,
        initialization: Initialization | None = None,
        stochastic_depth: float = 0.0,
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        drop_rates = iter(compute_drop_rates(stochastic_depth, sum(depths)))

        def create_block(in_features: int, out_features: int, stride: int) -> ResNetBlock:
            return ResNetBlock(
                in_features,
                out_features,
                stride,
                bottleneck,
                activation,
                next(drop_rates),
                blur=blur_pool is not None,
                rngs=rngs,
            )

        self.stem = Stem(stem_width, small, activation, pooling, blur=blur_pool == "all", rngs=rngs)
        stages: dict[str, StageDefinition] = {}
        in_features = stem_width
        for number, (depth, width) in enumerate(zip(depths, widths, strict=True), 1):
            blocks = [create_block(in_features, width, stride=1 if number == 1 else 2)]
            blocks += [create_block(width, width, stride=1) for _ in range(depth - 1)]
            stages[f"stage{number}"] = (width, blocks)
            in_features = width
        stage_widths = {"stem": stem_width} | self.add_stages(stages)
        super().__init__(stage_widths, num_classes, head_inputs, dropout, rngs)
        if initialization is not None:
            layers = [layer for _, layer in nnx.iter_modules(self) if isinstance(layer, ConvNorm)]
            _INITIALIZERS[initialization](layers, self.head, rngs)


def _initialize_torchvision(
    layers: list[ConvNorm], head: nnx.Linear | None, rngs: nnx.Rngs
) -> None:
    """Every BatchNorm scale is 1, and the head is uniform within 1 / sqrt(in_features)."""
    for layer in layers:
        layer.norm.scale = nnx.Param(jnp.ones(layer.norm.bias.shape))
    if head is not None:
        bound = head.in_features**-0.5
        for param in (head.kernel, head.bias):
            assert param is not None
            param[...] = rngs.params.uniform(param.shape, minval=-bound, maxval=bound)


def _initialize_mosaic(layers: list[ConvNorm], head: nnx.Linear | None, rngs: nnx.Rngs) -> None:
    """Every kernel is He-normal by fan-in, and BatchNorm scales are uniform in [0, 1)."""
    he_normal = nnx.initializers.variance_scaling(2.0, "fan_in", "normal")
    for layer in layers:
        layer.norm.scale = nnx.Param(rngs.params.uniform(layer.norm.bias.shape))
    for layer in layers if head is None else [*layers, head]:
        layer.kernel[...] = he_normal(rngs.params(), layer.kernel.shape)


_INITIALIZERS = {"torchvision": _initialize_torchvision, "mosaic": _initialize_mosaic}
