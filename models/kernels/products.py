"""Matrix products."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .compute import Compute, materialize_array

Left = Float[Array, "*batch rows inner"]
Right = Float[Array, "*batch inner columns"]
Product = Float[Array, "*batch rows columns"]
# Both operands, and a scalar that records the original dtype of the right one.
_Residuals = tuple[Array, Array, Array]

_OPERAND_SUBSCRIPTS = {None: "...ik,...kj", "left": "...ki,...kj", "right": "...ik,...jk"}


def matmul(left: Left, right: Right, compute: Compute) -> Product:
    """Return `left @ right`, with `right` cast to the dtype of `left`.

    If `compute` selects the CPU kernels, bfloat16 operands give a float32 result, which is the form
    that CPUs have bfloat16 instructions for.
    """
    if compute.cpu_kernels and not compute.onednn and left.dtype == jnp.bfloat16:
        return _matmul_mixed_precision(left, right)
    return left @ right.astype(left.dtype)


def matmul_float32(
    left: Array, right: Array, transposed: Literal["left", "right"] | None = None
) -> Array:
    """Return `left @ right` in float32, with `right` cast to the dtype of `left`.

    `transposed` names an operand whose last two axes are swapped as it is read. There is no custom
    gradient, so tuned paths call this from their own forward and backward rules.
    """
    result = jnp.einsum(
        f"{_OPERAND_SUBSCRIPTS[transposed]}->...ij",
        materialize_array(left),
        materialize_array(right.astype(left.dtype)),
        preferred_element_type=jnp.float32,
    )
    return jax.lax.optimization_barrier(result)


@jax.custom_vjp  # with autodiff, the backward products would have float32 operands
def _matmul_mixed_precision(left: Left, right: Right) -> Product:
    return matmul_float32(left, right)


def _run_forward(left: Left, right: Right) -> tuple[Product, _Residuals]:
    cast_right = materialize_array(right.astype(left.dtype))
    return matmul_float32(left, cast_right), (left, cast_right, jnp.zeros((), right.dtype))


def _run_backward(residuals: _Residuals, output_grad: Product) -> tuple[Left, Right]:
    left, right, right_dtype_marker = residuals
    output_grad = output_grad.astype(left.dtype)
    left_grad = matmul_float32(output_grad, right, "right")
    right_grad = matmul_float32(left, output_grad, "left")
    return left_grad.astype(left.dtype), right_grad.astype(right_dtype_marker.dtype)


_matmul_mixed_precision.defvjp(_run_forward, _run_backward)
