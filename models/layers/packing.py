"""Sequence packing: several texts are concatenated in each row of a batch, to avoid padding."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer, UInt8

from ..kernels.arrays import HostOrDeviceArray

PerToken = Float[Array, "rows length features"]
PerText = Float[Array, "rows slots features"]


class Packed(NamedTuple):
    """A packed batch. Each text of a row has a slot, which indexes the row's per-text outputs."""

    tokens: Int[HostOrDeviceArray, "*rows length"]
    segment_ids: Int[
        HostOrDeviceArray, "*rows length"
    ]  # the slot of each token's text; -1 for padding
    positions: Int[HostOrDeviceArray, "*rows length"]  # the token's index within its text
    token_type_ids: Int[
        HostOrDeviceArray, "*rows length"
    ]  # 1 in the second text of a pair, otherwise 0
    first_indices: Int[HostOrDeviceArray, "*rows slots"]  # the index of each text's first token
    # The UTF-8 bytes of each word, for models that read characters.
    word_bytes: UInt8[HostOrDeviceArray, "*rows length characters"] | None = None

    @classmethod
    def padded(
        cls,
        tokens: HostOrDeviceArray,
        mask: HostOrDeviceArray | bool = True,
        token_type_ids: HostOrDeviceArray | int = 0,
    ) -> "Packed":
        """Return a batch with one text in each row of `tokens`.

        `mask` is false at trailing padding. `token_type_ids` is 1 in the second text of a pair.
        """
        zeros = np.zeros(np.shape(tokens), np.int32)
        positions = zeros + np.arange(tokens.shape[1], dtype=np.int32)
        return cls(tokens, zeros + mask - 1, positions, zeros + token_type_ids, zeros[:, :1])

    def create_attention_mask(self) -> Bool[Array, "rows length length"]:
        """Return whether each pair of tokens is in the same text."""
        slots = jnp.asarray(self.segment_ids)
        return slots[:, None] == slots[..., None]

    def has_neighbor(self, offset: int) -> Bool[Array, "rows length"]:
        """Return whether the token `offset` positions after each token is in the same text."""
        # Adding 2 keeps every slot, and padding, distinct from the zeros that the shift inserts.
        return shift_tokens(self.segment_ids + 2, offset) == self.segment_ids + 2

    def mean(self, values: PerToken) -> PerText:
        """Return the float32 mean of `values` over each text, or 0 for an empty slot."""
        slots = np.arange(self.first_indices.shape[1])
        membership = (jnp.asarray(self.segment_ids)[:, None] == slots[:, None]).astype(jnp.float32)
        sums = jnp.matmul(membership, values.astype(jnp.float32), precision="highest")
        return sums / membership.sum(2, keepdims=True).clip(1)

    def max(self, values: PerToken) -> PerText:
        """Return the float32 maximum of `values` over each text, or 0 for an empty slot."""

        def reduce_row(row_values: Array, slots: HostOrDeviceArray) -> Array:
            return jax.ops.segment_max(row_values, slots, self.first_indices.shape[1])

        maxima = jax.vmap(reduce_row)(values.astype(jnp.float32), self.segment_ids)
        return jnp.where(jnp.isneginf(maxima), 0, maxima)

    def select_token_type(self, token_type: int) -> "Packed":
        """Return the batch with only text `token_type` (0 or 1) of each pair, the other padding."""
        return self._replace(
            segment_ids=jnp.where(self.token_type_ids == token_type, self.segment_ids, -1)
        )


def shift_tokens(values: HostOrDeviceArray, offset: int) -> Array:
    """Return `y` with `y[:, i] = values[:, i + offset]`, and zeros where that is out of bounds."""
    if offset == 0:
        return jnp.asarray(values)
    zeros = jnp.zeros((values.shape[0], abs(offset), *values.shape[2:]), values.dtype)
    padded = jnp.concatenate([values, zeros] if offset > 0 else [zeros, values], 1)
    start = max(0, offset)
    return jax.lax.slice_in_dim(padded, start, start + values.shape[1], axis=1)


def gather_per_row(values: Array, indices: Integer[HostOrDeviceArray, "rows indices"]) -> Array:
    """Return `values[row, indices[row]]` for each row."""
    return jax.vmap(lambda row, row_indices: row[row_indices])(values, indices)
