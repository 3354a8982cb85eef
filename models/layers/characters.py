"""Word embeddings that are computed from characters (Kim et al., 2016)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, UInt8

from ..kernels.arrays import HostOrDeviceArray
from ..kernels.compute import TunedLayer
from ..kernels.products import matmul
from .dense import Dense
from .initializers import LECUN_NORMAL
from .packing import shift_tokens
from .vocabulary import Embed

MAX_FILTERS_PER_SIZE = 200


class Highway(nnx.Module):
    """y = t * relu(x W + b) + (1 - t) * x, over `feature_count` features (Srivastava et al., 2015).

    The gate t = sigmoid(x W_t + b_t - 2) starts near 0, so the layer starts near the identity.
    """

    def __init__(self, feature_count: int, *, rngs: nnx.Rngs) -> None:
        # W and W_t, concatenated. The attribute's name is saved with the weights.
        self.both = Dense(feature_count, 2 * feature_count, kernel_init=LECUN_NORMAL, rngs=rngs)

    def __call__(self, x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        transformed, gate = jnp.split(self.both(x).astype(jnp.float32), 2, -1)
        return x + jax.nn.sigmoid(gate - 2) * (jax.nn.relu(transformed) - x)


class CharacterCNN(TunedLayer):
    """y = highways(tanh(max over positions of conv(E[bytes]) + b)) (Kim et al., 2016).

    Args:
        dim: The size of a byte's embedding.
        kernel_sizes: The widths of the convolutions, in bytes.
        filters: A convolution of width w has `filters * w` output channels, up to 200.
        highway_count: The number of highway layers.
    """

    def __init__(
        self,
        dim: int = 15,
        kernel_sizes: Sequence[int] = (1, 2, 3, 4, 5, 6),
        filters: int = 25,
        highway_count: int = 1,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        filter_counts = [min(MAX_FILTERS_PER_SIZE, filters * size) for size in kernel_sizes]
        self.kernel_sizes = tuple(kernel_sizes)
        self.out_features = sum(filter_counts)
        self.letters = Embed(256, dim, 0.3, rngs=rngs)
        self.kernels = nnx.List(
            Dense(size * dim, filter_count, kernel_init=LECUN_NORMAL, rngs=rngs)
            for size, filter_count in zip(kernel_sizes, filter_counts, strict=True)
        )
        self.highways = nnx.Sequential(
            *(Highway(self.out_features, rngs=rngs) for _ in range(highway_count))
        )

    def __call__(
        self, word_bytes: UInt8[HostOrDeviceArray, "*batch characters"]
    ) -> Float[Array, "*batch out_features"]:
        """A window starts at each of `word_bytes`. The byte 0 is padding, and embeds as zeros."""
        words = word_bytes.reshape(-1, word_bytes.shape[-1])
        embedded = (self.letters(words) * (words > 0)[..., None]).astype(self.compute.dtype)
        offsets = range(max(self.kernel_sizes))
        patches = jnp.concatenate([shift_tokens(embedded, offset) for offset in offsets], 2)
        # One matrix product computes every kernel size, with the shorter kernels zero-padded.
        kernels = [jnp.asarray(layer.kernel[...]) for layer in self.kernels]
        stacked_kernel = jnp.hstack(
            [jnp.pad(kernel, [(0, patches.shape[2] - len(kernel)), (0, 0)]) for kernel in kernels]
        )
        responses = matmul(patches.reshape(words.size, -1), stacked_kernel, self.compute)
        responses = responses.astype(jnp.float32).reshape(*words.shape, -1)
        maxima = responses.max(1, where=words[..., None] > 0, initial=-1e30)
        biases = [layer.bias[...] for layer in self.kernels if layer.bias is not None]
        features = jnp.tanh(maxima + jnp.hstack(biases))
        return self.highways(features).reshape(*word_bytes.shape[:-1], -1)
