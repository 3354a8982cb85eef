"""Muon (Jordan et al., 2024): momentum, with each matrix's singular values all brought near 1.

Optax's implementation iterates in float32, which takes a CPU as long as the gradient does.
"""

from collections import defaultdict

import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from ...models.kernels.products import matmul_float32
from .weights import Weights

Matrices = Float[Array, "matrices rows columns"]

MUON_ITERATIONS = 5
NORMALIZED_MUON_ITERATIONS = 3
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
EPSILON = 1e-8
# Scaling to the root mean square of Adam's updates lets one rate suit both (Liu et al., 2025).
ADAM_UPDATE_RMS = 0.2


def scale_by_muon(momentum: float, dtype: DTypeLike) -> optax.GradientTransformation:
    """Return Muon with `momentum` for the hidden kernels, and Adam for the other parameters.

    The matrix products of the orthogonalization are computed in `dtype`.
    """
    orthogonalize = _orthogonalize_updates(MUON_ITERATIONS, dtype, match_adam=True)
    muon = optax.chain(optax.trace(momentum, nesterov=True), orthogonalize)
    adam = optax.scale_by_adam(nesterov=True)
    return optax.partition({True: muon, False: adam}, _label_hidden_kernels)


def create_normalized_muon(
    trace: optax.GradientTransformation,
    decay: optax.GradientTransformation,
    scale: optax.GradientTransformation,
    dtype: DTypeLike,
) -> optax.GradientTransformation:
    """Return cifar10-airbench's Muon for the hidden kernels, and SGD for the other parameters.

    Instead of weight decay, each step first rescales a kernel to the norm sqrt(out_features).

    Args:
        trace: The momentum.
        decay: SGD's weight decay.
        scale: The learning rate.
        dtype: The type of the matrix products of the orthogonalization.
    """

    def add_norm_reset(update: Array, kernel: Array) -> Array:
        factor = kernel.shape[-1] ** 0.5 / (jnp.linalg.norm(kernel) + EPSILON)
        return update + (factor - 1) * kernel

    muon = optax.chain(
        trace,
        _orthogonalize_updates(NORMALIZED_MUON_ITERATIONS, dtype, match_adam=False),
        scale,
        optax.stateless_with_tree_map(add_norm_reset),  # type: ignore
    )
    sgd = optax.chain(decay, trace, scale)
    return optax.partition({True: muon, False: sgd}, _label_hidden_kernels)


def _label_hidden_kernels(params: PyTree) -> PyTree:
    return {name: name.endswith(".kernel") and not name.startswith("head.") for name in params}


def _orthogonalize_updates(
    iteration_count: int, dtype: DTypeLike, *, match_adam: bool
) -> optax.GradientTransformation:
    """With `match_adam`, the results are scaled to the root mean square `ADAM_UPDATE_RMS`."""

    def transform_updates(updates: PyTree, _params: object) -> Weights:
        names_by_shape = defaultdict(list)
        for name, array in updates.items():
            if not isinstance(array, optax.MaskedNode):
                names_by_shape[array.shape].append(name)
        results = dict(updates)
        # Kernels of one shape are stacked, so that there is less to compile.
        for shape, names in names_by_shape.items():
            matrices = jnp.stack([updates[name].reshape(-1, shape[-1]) for name in names])
            matrices = orthogonalize_matrices(matrices, dtype, iteration_count)
            if match_adam:
                matrices *= ADAM_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5
            results.update(zip(names, jnp.unstack(matrices.reshape(-1, *shape)), strict=True))
        return results

    return optax.stateless(transform_updates)


def orthogonalize_matrices(x: Matrices, dtype: DTypeLike, iteration_count: int) -> Matrices:
    """Apply `iteration_count` Newton-Schulz steps to `x`, with products in `dtype`.

    Each step is X = (a I + b X X' + c (X X')^2) X, starting from a Frobenius norm of 1.
    """
    if x.shape[1] > x.shape[2]:
        return orthogonalize_matrices(x.mT, dtype, iteration_count).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = x * (1 / (jnp.linalg.norm(x, axis=(1, 2), keepdims=True) + EPSILON))
    for _ in range(iteration_count):
        x = x.astype(dtype)
        gram = matmul_float32(x, x, "right").astype(dtype)
        factor = a * jnp.eye(x.shape[1]) + b * gram + c * matmul_float32(gram, gram)
        x = matmul_float32(factor.astype(dtype), x)
    return x
