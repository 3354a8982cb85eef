"""The network of cifar10-airbench (Jordan, 2024), for images of about 32 pixels."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ..layers.activations import Activation, ActivationName
from ..layers.conv import Conv
from ..layers.frozen import FrozenParam
from ..layers.norm import BatchNorm
from ..layers.pooling import Pool, PoolKind
from .staged import Features, Images, StagedClassifier

PATCH_SIZE = 2
PATCH_FEATURES = 3 * PATCH_SIZE**2
STEM_WIDTH = 2 * PATCH_FEATURES  # each whitening filter and its negative
WHITENING_EPSILON = 5e-4
NORM_EPSILON = 1e-12
NORM_DECAY = 0.6


class WhiteningStem(Conv):
    """y = `activation`(conv2x2(x) + b), where the kernel is frozen and b is trainable.

    The kernel is random until it is replaced by the result of `compute_whitening_kernel`.
    """

    def __init__(self, activation: ActivationName, *, rngs: nnx.Rngs) -> None:
        super().__init__(3, STEM_WIDTH, PATCH_SIZE, padding=0, rngs=rngs)
        self.kernel = FrozenParam(self.kernel[...])
        self.bias = nnx.Param(_sample_uniform(rngs.params(), (STEM_WIDTH,), PATCH_FEATURES**-0.5))
        self.act = Activation(activation, STEM_WIDTH)

    def __call__(self, x: Images) -> Features:
        return self.act(super().__call__(x))


class AirbenchBlock(nnx.Module):
    """h = activation(BatchNorm(pool2x2(conv3x3(x)))), then y = activation(BatchNorm(conv3x3(h))).

    Args:
        in_features: The number of input channels.
        width: The number of output channels of both convolutions.
        activation: The activation after each BatchNorm.
        pooling: The pooling reduction.
    """

    def __init__(
        self,
        in_features: int,
        width: int,
        activation: ActivationName,
        pooling: PoolKind,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        create_conv = partial(Conv, kernel_init=_initialize_identity, use_bias=False, rngs=rngs)
        self.conv1 = create_conv(in_features, width, 3)
        self.conv2 = create_conv(width, width, 3)
        self.pool = Pool(2, stride=2, kind=pooling)
        self.norm1 = BatchNorm(width, NORM_EPSILON, decay=NORM_DECAY, use_scale=False)
        self.norm2 = BatchNorm(width, NORM_EPSILON, decay=NORM_DECAY, use_scale=False)
        self.act1 = Activation(activation, width)
        self.act2 = Activation(activation, width)

    def __call__(self, x: Images) -> Features:
        x = self.act1(self.norm1(self.pool(self.conv1(x))))
        return self.act2(self.norm2(self.conv2(x)))


class GlobalMaxPool(nnx.Module):
    """The maximum of each channel over space."""

    def __call__(self, x: Images) -> Float[Array, "batch 1 1 channels"]:
        return x.max((1, 2), keepdims=True)


class AirbenchNet(StagedClassifier):
    """A `WhiteningStem`, then one `AirbenchBlock` per stage and global max pooling (Jordan, 2024).

    The stages are `stem`, `stage1`, `stage2`, and so on, and `pool`.

    cifar10-airbench divides its logits by the last width. Here that factor is part of the head's
    kernel, so the head is an ordinary linear layer, and the equivalent learning rate for it is the
    original divided by the square of that width.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        widths: The number of channels of each block.
        activation: The activation of the stem and the blocks.
        pooling: The pooling reduction within the blocks.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    late_stage_count = 3

    def __init__(
        self,
        num_classes: int = 10,
        *,
        widths: Sequence[int] = (64, 256, 256),
        activation: ActivationName = "gelu",
        pooling: PoolKind = "max",
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        self.stem = WhiteningStem(activation, rngs=rngs)
        stage_widths = {"stem": STEM_WIDTH}
        in_features = STEM_WIDTH
        for number, width in enumerate(widths, 1):
            block = AirbenchBlock(in_features, width, activation, pooling, rngs=rngs)
            setattr(self, f"stage{number}", block)
            stage_widths[f"stage{number}"] = width
            in_features = width
        self.pool = GlobalMaxPool()
        stage_widths["pool"] = in_features
        super().__init__(stage_widths, num_classes, head_inputs, dropout, rngs)
        if self.head is not None:  # standard deviation 1 / in_features
            bound = 3**0.5 / in_features
            self.head.kernel[...] = _sample_uniform(rngs.params(), self.head.kernel.shape, bound)


def compute_whitening_kernel(
    batches: Iterable[Float[np.ndarray, "_ height width 3"]],
) -> Float[np.ndarray, "2 2 3 24"]:
    """Return the stem's kernel for `batches` of normalized images.

    Its filters are the eigenvectors of the patches' second moment, each divided by
    sqrt(eigenvalue + epsilon), and their negatives. A resumed run computes them again, so they
    are accumulated in float64 and their signs do not depend on the LAPACK build.
    """
    second_moment = np.zeros((PATCH_FEATURES, PATCH_FEATURES))
    patch_count = 0
    for images in batches:
        planes = np.ascontiguousarray(images.transpose(3, 0, 1, 2), np.float64)
        row_count, column_count = (length - PATCH_SIZE + 1 for length in images.shape[1:3])
        taps = [
            planes[:, :, top : top + row_count, left : left + column_count]
            for top, left in product(range(PATCH_SIZE), repeat=2)
        ]
        patches = np.concatenate(taps).reshape(PATCH_FEATURES, -1)
        second_moment += patches @ patches.T
        patch_count += patches.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh(second_moment / patch_count)
    signs = np.where(np.exp(np.arange(PATCH_FEATURES)) @ eigenvectors < 0, -1, 1)
    filters = eigenvectors * signs / np.sqrt(eigenvalues + WHITENING_EPSILON)
    kernel = np.hstack([filters, -filters]).reshape(PATCH_SIZE, PATCH_SIZE, 3, STEM_WIDTH)
    return kernel.astype(np.float32)


def _initialize_identity(
    key: Array, shape: tuple[int, ...]
) -> Float[Array, "3 3 in_features out_features"]:
    """The first filters copy the input channels. The others have PyTorch's default distribution."""
    size, _, in_features, out_features = shape
    identity = jnp.eye(in_features, out_features)[None, None]
    identity = jnp.pad(identity, [(size // 2, size // 2)] * 2 + [(0, 0)] * 2)
    if out_features <= in_features:
        return identity
    random_filters = _sample_uniform(key, shape, (size**2 * in_features) ** -0.5)
    return jnp.where(jnp.arange(out_features) < in_features, identity, random_filters)


def _sample_uniform(key: Array, shape: tuple[int, ...], bound: float) -> Array:
    return jax.random.uniform(key, shape, minval=-bound, maxval=bound)
