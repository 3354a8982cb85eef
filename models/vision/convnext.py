"""ConvNeXt (Liu et al., 2022): a convolutional network with the block design of a Transformer."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from ..layers.activations import ActivationName
from ..layers.conv import Conv
from ..layers.initializers import SMALL_NORMAL
from ..layers.norm import LayerNorm
from ..layers.residual import Residual, compute_drop_rates
from ..layers.stack import Layer, ScannableBlock
from ..layers.transformer import FeedForward
from .staged import Images, StagedClassifier, StageDefinition


class ConvNeXtBlock(ScannableBlock):
    """y = x + gain * FeedForward(LayerNorm(depthwise7x7(x))).

    Args:
        width: The number of channels. The feed-forward network has 4 times as many hidden units.
        activation: The activation of the feed-forward network.
        layer_scale: The initial gain, or None for the constant 1.
        drop_rate: The stochastic depth rate.
    """

    def __init__(
        self,
        width: int,
        activation: ActivationName,
        layer_scale: float | None,
        drop_rate: float,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = Conv(width, width, 7, group_count=width, kernel_init=SMALL_NORMAL, rngs=rngs)
        self.norm = LayerNorm(width)
        self.mlp = FeedForward(width, 4 * width, activation, rngs=rngs)
        self.add = Residual(width, drop_rate, layer_scale, rngs=rngs)

    def __call__(self, x: Images) -> Images:
        return self.add(x.astype(jnp.float32), self.mlp(self.norm(self.conv(x))))


class ConvNeXt(StagedClassifier):
    """A patch embedding, then stages of `ConvNeXtBlock` (Liu et al., 2022). The default is Tiny.

    The stages are `stem`, `stage1` to `stage4`, and `norm`, which is the LayerNorm of the spatial
    mean. From `stage2`, each numbered stage downsamples by 2.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        depths: The number of blocks of each stage.
        widths: The number of channels of each stage.
        patch: The kernel size and stride of the stem.
        activation: The activation of the blocks.
        layer_scale: The initial LayerScale gain of each block, or None for no gain.
        last_epsilon: The epsilon of `norm`.
        stochastic_depth: The drop rate of the last block. It increases linearly from 0.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    late_stage_count = 3

    def __init__(
        self,
        num_classes: int = 1000,
        *,
        depths: Sequence[int] = (3, 3, 9, 3),
        widths: Sequence[int] = (96, 192, 384, 768),
        patch: int = 4,
        activation: ActivationName = "gelu",
        layer_scale: float | None = 1e-6,
        last_epsilon: float = 1e-6,
        stochastic_depth: float = 0.0,
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        def create_downsampling(in_features: int, out_features: int, factor: int) -> Conv:
            return Conv(
                in_features,
                out_features,
                kernel_size=factor,
                stride=factor,
                padding=0,
                kernel_init=SMALL_NORMAL,
                rngs=rngs,
            )

        in_features = widths[0]
        stem = [create_downsampling(3, in_features, patch), LayerNorm(in_features)]
        stages: dict[str, StageDefinition] = {"stem": (in_features, stem)}
        drop_rates = iter(compute_drop_rates(stochastic_depth, sum(depths)))
        for number, (depth, width) in enumerate(zip(depths, widths, strict=True), 1):
            layers: list[Layer] = []
            if number > 1:
                layers += [LayerNorm(in_features), create_downsampling(in_features, width, 2)]
            layers += [
                ConvNeXtBlock(width, activation, layer_scale, next(drop_rates), rngs=rngs)
                for _ in range(depth)
            ]
            stages[f"stage{number}"] = (width, layers)
            in_features = width
        stages["norm"] = (in_features, [_pool_global_average, LayerNorm(in_features, last_epsilon)])
        super().__init__(self.add_stages(stages), num_classes, head_inputs, dropout, rngs)

    @property
    def exportable_head_inputs(self) -> tuple[str, ...]:
        return ("norm",)


def _pool_global_average(x: Images) -> Float[Array, "batch 1 1 channels"]:
    return x.mean((1, 2), keepdims=True)
