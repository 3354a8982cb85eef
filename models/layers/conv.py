"""Convolution layers: with a bias, and with batch normalization."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from ..kernels import winograd
from ..kernels.arrays import FeatureMaps, HostOrDeviceArray
from ..kernels.compute import Compute, TunedLayer
from ..kernels.convolution import (
    Kernel,
    OutputMaps,
    convolve,
    convolve_forward_on_cpu,
    convolve_on_cpu,
)
from ..kernels.depthwise import convolve_depthwise_on_cpu
from .initializers import HE_NORMAL, Initializer
from .norm import BatchNorm


class Conv(TunedLayer):
    """y(i, j) = b + sum over m, n of x(stride * i + m, stride * j + n) W(m, n), on zero-padded x.

    Args:
        in_features: The number of input channels.
        out_features: The number of output channels.
        kernel_size: The height and width of W.
        stride: The step along both spatial axes.
        padding: The zeros on every side, by default `kernel_size // 2`. XLA's "SAME" differs, since
            it is asymmetric at stride 2.
        group_count: The number of channel groups, each of which has its own filters.
        kernel_init: The initializer of W.
        use_bias: Whether to add b, which starts at zero.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: int,
        stride: int = 1,
        padding: int | None = None,
        *,
        group_count: int = 1,
        kernel_init: Initializer = HE_NORMAL,
        use_bias: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride = stride
        self.padding = kernel_size // 2 if padding is None else padding
        self.group_count = group_count
        kernel_shape = (kernel_size, kernel_size, in_features // group_count, out_features)
        self.kernel = nnx.Param(kernel_init(rngs.params(), kernel_shape))
        self.bias = nnx.Param(jnp.zeros(out_features)) if use_bias else None

    def __call__(self, x: FeatureMaps) -> OutputMaps:
        x = x.astype(self.compute.dtype)
        kernel = self.kernel[...].astype(self.compute.dtype)
        is_depthwise = self.group_count == x.shape[3] == kernel.shape[3]
        if not self.compute.cpu_kernels:
            y = convolve(x, kernel, self.stride, self.padding, group_count=self.group_count)
        elif is_depthwise and self.stride == 1 and self.padding == len(kernel) // 2:
            y = convolve_depthwise_on_cpu(x, kernel)
        else:
            x_groups = jnp.split(x, self.group_count, axis=3)
            kernel_groups = jnp.split(kernel, self.group_count, axis=3)
            outputs = [
                convolve_on_cpu(x_group, kernel_group, self.stride, self.padding, self.compute)
                for x_group, kernel_group in zip(x_groups, kernel_groups, strict=True)
            ]
            y = jnp.concatenate(outputs, axis=3)
        if self.bias is not None:
            y = y + self.bias[...]
        return y.astype(x.dtype)


class ConvNorm(TunedLayer):
    """y = BatchNorm(Conv(x)), with no convolution bias and a padding of `kernel_size // 2`.

    The kernel is He-normal by fan-out (He et al., 2015). In evaluation mode the normalization is
    affine, and is folded into the kernel and a bias.

    Args:
        in_features: The number of input channels.
        out_features: The number of output channels.
        kernel_size: The height and width of the kernel.
        stride: The step along both spatial axes.
        epsilon: The constant that BatchNorm adds to the variance.
        initial_scale: The initial value of BatchNorm's scale.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: int,
        stride: int = 1,
        *,
        epsilon: float = 1e-5,
        initial_scale: float = 1.0,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride = stride
        self.padding = kernel_size // 2
        kernel_init = nnx.initializers.variance_scaling(2.0, "fan_out", "normal")
        kernel_shape = (kernel_size, kernel_size, in_features, out_features)
        self.kernel = nnx.Param(kernel_init(rngs.params(), kernel_shape))
        self.norm = BatchNorm(out_features, epsilon, initial_scale)
        self.folded: _FoldedConv | None = nnx.data(None)

    def __call__(self, x: FeatureMaps) -> OutputMaps:
        x = x.astype(self.compute.dtype)
        if self.folded is not None:
            return self.folded(x, self.compute)
        if self.norm.use_running_average:
            kernel, bias = self._fold_norm(lambda array: array)
            return self._convolve(x, jnp.asarray(kernel)) + bias
        return self.norm(self._convolve(x, self.kernel[...].astype(x.dtype)))

    def prepare_for_inference(self) -> None:
        """Replace the kernel and the normalization with their folded form, on a CPU."""
        if self.compute.accelerator:  # the weights stay on the device, and each call folds them
            return
        # In NumPy, because JAX would compile each of these small operations for each shape.
        kernel, bias = self._fold_norm(np.asarray)
        self.folded = _FoldedConv(kernel, bias, self.stride, self.padding, self.compute)
        del self.kernel, self.norm

    def _convolve(self, x: FeatureMaps, kernel: Kernel) -> OutputMaps:
        if self.compute.cpu_kernels:
            return convolve_on_cpu(x, kernel, self.stride, self.padding, self.compute)
        return convolve(x, kernel, self.stride, self.padding)

    def _fold_norm(
        self, convert: Callable[[Array], HostOrDeviceArray]
    ) -> tuple[HostOrDeviceArray, HostOrDeviceArray]:
        """Return the folded kernel and bias, in the array type that `convert` returns."""
        norm = self.norm
        assert norm.scale is not None
        kernel, scale, bias, mean, variance = (
            convert(variable.get_value())
            for variable in (self.kernel, norm.scale, norm.bias, norm.mean, norm.var)
        )
        gain = scale * (variance + norm.epsilon) ** -0.5
        dtype = self.compute.dtype
        return (kernel * gain).astype(dtype), (bias - mean * gain).astype(dtype)


class _FoldedConv(nnx.Module):
    """A convolution with constant weights, and its Winograd kernel where that applies."""

    def __init__(
        self,
        kernel: HostOrDeviceArray,
        bias: HostOrDeviceArray,
        stride: int,
        padding: int,
        compute: Compute,
    ) -> None:
        self.stride = stride
        self.padding = padding
        self.kernel = nnx.Variable(kernel)
        self.bias = nnx.Variable(bias)
        use_winograd = compute.cpu_kernels and winograd.supports_kernel(kernel, stride, padding)
        self.winograd_kernel = (
            nnx.Variable(winograd.transform_kernel(kernel)) if use_winograd else None
        )

    def __call__(self, x: FeatureMaps, compute: Compute) -> OutputMaps:
        kernel = jnp.asarray(self.kernel[...])
        if not compute.cpu_kernels:
            return convolve(x, kernel, self.stride, self.padding) + self.bias[...]
        winograd_kernel = None
        if self.winograd_kernel is not None:
            winograd_kernel = jnp.asarray(self.winograd_kernel[...])
        y = convolve_forward_on_cpu(x, kernel, self.stride, self.padding, compute, winograd_kernel)
        return y + self.bias[...]
