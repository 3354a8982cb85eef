"""Normalization: over the batch, over a token's features, and over neighboring channels."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

from ..kernels.arrays import FeatureMaps
from ..kernels.compute import TunedLayer
from ..kernels.normalization import (
    BatchNormResult,
    PerChannel,
    apply_fused_batch_norm,
    apply_fused_layer_norm,
)


class BatchNorm(TunedLayer):
    """y = scale * (x - mean) / sqrt(variance + epsilon) + bias (Ioffe and Szegedy, 2015).

    Training uses each channel's statistics over the batch, and evaluation uses their running
    averages. The running variance is biased. PyTorch's is larger by n / (n - 1), for n values per
    channel.

    Args:
        channel_count: The size of the last axis.
        epsilon: The constant that is added to the variance.
        initial_scale: The initial value of each channel's scale.
        decay: The factor of the running statistics at each step, which is 1 - PyTorch's momentum.
        use_scale: Whether the scale is learned. Otherwise it is the constant 1.
    """

    def __init__(
        self,
        channel_count: int,
        epsilon: float = 1e-5,
        initial_scale: float = 1.0,
        *,
        decay: float = 0.9,
        use_scale: bool = True,
    ) -> None:
        self.epsilon = epsilon
        self.decay = decay
        self.use_running_average = False
        scale = jnp.full(channel_count, initial_scale, jnp.float32)
        self.scale = nnx.Param(scale) if use_scale else None
        self.bias = nnx.Param(jnp.zeros(channel_count))
        self.mean = nnx.BatchStat(jnp.zeros(channel_count))
        self.var = nnx.BatchStat(jnp.ones(channel_count))

    def __call__(self, x: FeatureMaps) -> FeatureMaps:
        scale = jnp.ones(self.bias.shape) if self.scale is None else self.scale[...]
        bias = self.bias[...]
        if self.use_running_average:
            gain = scale * jax.lax.rsqrt(self.var[...] + self.epsilon)
            return ((x - self.mean[...]) * gain + bias).astype(x.dtype)
        if self.compute.cpu_kernels or self.compute.dtype == jnp.bfloat16:
            y, mean, variance = apply_fused_batch_norm(self.compute, x, scale, bias, self.epsilon)
        else:
            y, mean, variance = _apply_batch_norm(x, scale, bias, self.epsilon)
        for running, current in ((self.mean, mean), (self.var, variance)):
            current = jax.lax.stop_gradient(current)
            running[...] = self.decay * running[...] + (1 - self.decay) * current
        return y


def _apply_batch_norm(
    x: FeatureMaps, scale: PerChannel, bias: PerChannel, epsilon: float
) -> BatchNormResult:
    x_float32 = x.astype(jnp.float32)
    mean = x_float32.mean((0, 1, 2))
    variance = x_float32.var((0, 1, 2))
    gain = scale * jax.lax.rsqrt(variance + epsilon)
    return ((x_float32 - mean) * gain + bias).astype(x.dtype), mean, variance


class LayerNorm(TunedLayer):
    """y = scale * (x - mean) / sqrt(variance + epsilon) + bias, on the last axis (Ba et al., 2016).

    Args:
        feature_count: The size of the last axis.
        epsilon: The constant that is added to the variance.
        center: Whether to subtract the mean and add a bias. Without it, this is RMSNorm (Zhang and
            Sennrich, 2019): y = scale * x / sqrt(mean(x^2) + epsilon).
    """

    def __init__(self, feature_count: int, epsilon: float = 1e-6, *, center: bool = True) -> None:
        self.epsilon = epsilon
        self.scale = nnx.Param(jnp.ones(feature_count))
        self.bias = nnx.Param(jnp.zeros(feature_count)) if center else None

    def __call__(self, x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        compute = self.compute
        if compute.accelerator and self.bias is not None:
            # Unconstrained, XLA can put the batch axis last, and then transposes in every layer.
            x = with_layout_constraint(x, Layout(tuple(range(x.ndim))))
            y = apply_fused_layer_norm(x, self.scale[...], self.bias[...], self.epsilon)
            return y.astype(compute.dtype)
        x = compute.apply_barrier(x.astype(jnp.float32))
        if self.bias is not None:
            x = x - x.mean(-1, keepdims=True)
        inverse_std = compute.apply_barrier(jax.lax.rsqrt((x**2).mean(-1) + self.epsilon))
        y = x * inverse_std[..., None] * self.scale[...]
        if self.bias is not None:
            y = y + self.bias[...]
        return compute.apply_barrier(y.astype(compute.dtype))


def apply_local_response_norm(
    x: FeatureMaps, size: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75
) -> FeatureMaps:
    """Return y_i = x_i / (`k` + `alpha` * sum of x_j^2 over `size` channels around i) ^ `beta`.

    This is the form of Krizhevsky et al. (2012). PyTorch and Caffe divide `alpha` by `size`.
    """
    squares = jnp.pad(x.astype(jnp.float32) ** 2, [(0, 0)] * 3 + [(size // 2, (size - 1) // 2)])
    window_sums = sum(squares[..., start : start + x.shape[3]] for start in range(size))
    return (x * jnp.exp(-beta * jnp.log(k + alpha * window_sums))).astype(x.dtype)
