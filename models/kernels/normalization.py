"""BatchNorm and LayerNorm with custom gradients that read and store fewer activations."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .arrays import FeatureMaps
from .compute import Compute

PerChannel = Float[Array, "channels"]
BatchNormResult = tuple[FeatureMaps, PerChannel, PerChannel]  # output, batch mean, batch variance
_BatchNormResiduals = tuple[FeatureMaps, PerChannel, PerChannel, PerChannel]
_LayerNormResiduals = tuple[Array, Array, Array, Array]


# Each mean reduces a view with a different shape. With one shared view, XLA would share its cast to
# float32 too, and a CPU would write that cast to memory.
def _compute_mean(compute: Compute, x: FeatureMaps) -> PerChannel:
    return compute.apply_barrier(x.reshape(-1, x.shape[3])).mean(0, dtype=jnp.float32)


def _compute_mean_square(compute: Compute, x: FeatureMaps) -> PerChannel:
    view = compute.apply_barrier(x.reshape(len(x), -1, x.shape[3]))
    if not compute.cpu_kernels:
        view = view.astype(jnp.float32)
    return (view * view).mean((0, 1), dtype=jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(0, 4))
def apply_fused_batch_norm(
    compute: Compute, x: FeatureMaps, scale: PerChannel, bias: PerChannel, epsilon: float
) -> BatchNormResult:
    """Return `x` normalized by its batch statistics, and the mean and variance of each channel.

    Each pass over `x` is one multiply-add with precomputed coefficients. The mean and the variance
    are for the running statistics, and receive no gradient.
    """
    mean = _compute_mean(compute, x)
    variance = jnp.maximum(_compute_mean_square(compute, x) - mean**2, 0)
    gain = scale * jax.lax.rsqrt(variance + epsilon)
    gain, shift = compute.apply_barrier((gain, bias - mean * gain))
    return (x * gain + shift).astype(x.dtype), mean, variance


def _run_batch_norm_forward(
    compute: Compute, x: FeatureMaps, scale: PerChannel, bias: PerChannel, epsilon: float
) -> tuple[BatchNormResult, _BatchNormResiduals]:
    y, mean, variance = apply_fused_batch_norm(compute, x, scale, bias, epsilon)
    return (y, mean, variance), (x, scale, mean, variance)


def _run_batch_norm_backward(
    compute: Compute, epsilon: float, residuals: _BatchNormResiduals, cotangents: BatchNormResult
) -> tuple[FeatureMaps, PerChannel, PerChannel]:
    """dx = gain * (dy - mean(dy) - (x - mean) * mean(dy * (x - mean)) / (variance + epsilon))."""
    x, scale, mean, variance = residuals
    output_grad = compute.apply_barrier(cotangents[0])
    products = ((x - mean) * output_grad).astype(x.dtype if compute.cpu_kernels else jnp.float32)
    grad_mean = _compute_mean(compute, output_grad)
    covariance = _compute_mean(compute, products)
    inverse_std = jax.lax.rsqrt(variance + epsilon)
    gain = scale * inverse_std
    slope = -gain * covariance * inverse_std**2
    gain, slope, shift = compute.apply_barrier((gain, slope, -gain * grad_mean - slope * mean))
    pixel_count = x.size // len(scale)
    x_grad = (output_grad * gain + x * slope + shift).astype(x.dtype)
    return x_grad, pixel_count * covariance * inverse_std, pixel_count * grad_mean


apply_fused_batch_norm.defvjp(_run_batch_norm_forward, _run_batch_norm_backward)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def apply_fused_layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    """Return the float32 LayerNorm of `x`. The gradient stores only `x` and two values per row."""
    return _run_layer_norm_forward(x, scale, bias, epsilon)[0]


def _run_layer_norm_forward(
    x: Array, scale: Array, bias: Array, epsilon: float
) -> tuple[Array, _LayerNormResiduals]:
    mean = x.mean(-1, jnp.float32, keepdims=True)
    inverse_std = jax.lax.rsqrt(((x - mean) ** 2).mean(-1, keepdims=True) + epsilon)
    return (x - mean) * inverse_std * scale + bias, (x, mean, inverse_std, scale)


def _run_layer_norm_backward(
    epsilon: float, residuals: _LayerNormResiduals, output_grad: Array
) -> tuple[Array, Array, Array]:
    """dx = (g - mean(g) - h * mean(g * h)) / sqrt(variance + epsilon), for g = scale * dy."""
    x, mean, inverse_std, scale = residuals
    # The barrier makes XLA recompute the normalized values h instead of storing them in float32.
    normalized = (jax.lax.optimization_barrier(x) - mean) * inverse_std
    scaled_grad = output_grad * scale
    projection = normalized * (scaled_grad * normalized).mean(-1, keepdims=True)
    x_grad = inverse_std * (scaled_grad - scaled_grad.mean(-1, keepdims=True) - projection)
    batch_axes = tuple(range(x.ndim - 1))
    return (
        x_grad.astype(x.dtype),
        (output_grad * normalized).sum(batch_axes),
        output_grad.sum(batch_axes),
    )


apply_fused_layer_norm.defvjp(_run_layer_norm_forward, _run_layer_norm_backward)
