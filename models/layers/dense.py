"""The fully connected layer."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ..kernels.compute import TunedLayer
from ..kernels.products import matmul
from .initializers import HE_NORMAL, Initializer


class Dense(TunedLayer):
    """y = x W + b, over the last axis.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        kernel_init: The initializer of W.
        use_bias: Whether to add b, which starts at zero.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        kernel_init: Initializer = HE_NORMAL,
        use_bias: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.kernel = nnx.Param(kernel_init(rngs.params(), (in_features, out_features)))
        self.bias = nnx.Param(jnp.zeros(out_features)) if use_bias else None

    def __call__(
        self, x: Float[Array, "*batch in_features"]
    ) -> Float[Array, "*batch out_features"]:
        dtype = self.compute.dtype
        rows = x.reshape(-1, x.shape[-1]).astype(dtype)
        y = matmul(rows, jnp.asarray(self.kernel[...]), self.compute)
        y = y.reshape(*x.shape[:-1], -1)
        if self.bias is not None:
            y = y + self.bias[...]
        return y.astype(dtype)

    def prepare_for_inference(self) -> None:
        """Cast the kernel to the compute dtype."""
        kernel = self.kernel.get_value()
        if not self.compute.accelerator:
            kernel = np.asarray(kernel)  # a NumPy cast needs no compilation
        self.kernel = nnx.Param(kernel.astype(self.compute.dtype))
