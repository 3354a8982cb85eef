"""word2vec's context windows, with each neighbor given its expected weight instead of sampled."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier
from jaxtyping import Array, Float, Int

LineIds = Int[Array, "segments length"]  # -1 for padding
Vectors = Float[Array, "length segments dim"]


def _compute_distance_weights(
    distance: Int[np.ndarray, "*shape"], window: int, length: int
) -> Float[np.ndarray, "*shape"]:
    """Return the probability that a window of uniform size in 1..`window` includes `distance`.

    It is multiplied by length / (length - distance), to compensate for the word pairs that span two
    segments of `length` words.
    """
    probability = np.where(distance > 0, 1 - (distance - 1) / window, 0).clip(0)
    return (probability * length / (length - distance)).astype(np.float32)


def create_context_matrix(line_ids: LineIds, window: int) -> Float[Array, "segments length length"]:
    """Return the weight of each pair of positions within `window`, or 0 if `line_ids` differ."""
    length = line_ids.shape[1]
    positions = np.arange(length)
    is_same_line = (line_ids[:, None] == line_ids[..., None]) & (line_ids[..., None] >= 0)
    distances = np.abs(positions - positions[:, None])
    return is_same_line * _compute_distance_weights(distances, window, length)


class ContextWindows:
    """`create_context_matrix(line_ids, window)` stored by diagonals, which makes sums faster."""

    def __init__(self, line_ids: LineIds, window: int) -> None:
        offsets = np.array([offset for offset in range(-window, window + 1) if offset != 0])
        # Adding 1 keeps line 0 distinct from the zeros that the shifts insert.
        neighbor_ids = jnp.stack(_shift_within_window(line_ids.T + 1, window))
        is_same_line = (neighbor_ids == line_ids.T + 1) & (line_ids.T >= 0)
        weights = _compute_distance_weights(np.abs(offsets), window, line_ids.shape[1])
        self._diagonals = optimization_barrier(is_same_line * weights[:, None, None])
        self.weight_sums: Float[Array, "length segments"] = self._diagonals.sum(0)

    def sum_neighbors(self, vectors: Vectors) -> Vectors:
        """Return the weighted sum of each position's neighboring `vectors`."""

        def multiply(diagonals: Array, vectors: Array) -> Array:
            shifted = _shift_within_window(vectors, len(diagonals) // 2)
            terms = (
                weights[..., None] * neighbors
                for weights, neighbors in zip(diagonals, shifted, strict=True)
            )
            return optimization_barrier(sum(terms))

        # The matrix is symmetric, so the same function computes the transpose.
        return jax.custom_derivatives.linear_call(multiply, multiply, self._diagonals, vectors)


def _shift_within_window(values: Array, window: int) -> list[Array]:
    """Return `values` shifted along axis 0 by each nonzero offset within `window`, zero-padded."""
    pad_widths = [(window, window)] + [(0, 0)] * (values.ndim - 1)
    padded = optimization_barrier(jnp.pad(values, pad_widths))
    starts = [start for start in range(2 * window + 1) if start != window]
    return [padded[start : start + len(values)] for start in starts]
