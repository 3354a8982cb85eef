"""The token embedding, and the softmax over the vocabulary."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, Integer

from ..kernels.arrays import HostOrDeviceArray, divide_ceil
from ..kernels.compute import Compute, TunedLayer
from ..kernels.cross_entropy import compute_fused_cross_entropy, select_targets
from ..kernels.products import matmul_float32

# The number of logits that the loss holds in memory at once.
MAX_LOGIT_COUNT = 2**25
MAX_ACCELERATOR_LOGIT_COUNT = 2**30


class Embed(nnx.Module):
    """y = E[ids], for a table E of `row_count` x `dim` that starts normal with `stddev`."""

    def __init__(self, row_count: int, dim: int, stddev: float = 0.02, *, rngs: nnx.Rngs) -> None:
        self.embedding = nnx.Param(stddev * jax.random.normal(rngs.params(), (row_count, dim)))

    def __call__(self, ids: Integer[HostOrDeviceArray, "*batch"]) -> Float[Array, "*batch dim"]:
        return jnp.asarray(self.embedding[...])[ids]


class Softmax(TunedLayer):
    """p(token | h) = softmax(E h + b).

    Args:
        table: The output embeddings E. Passing the model's input embeddings ties the weights
            (Press and Wolf, 2017).
        use_bias: Whether to add b, which starts at zero.
    """

    def __init__(self, table: Embed, *, use_bias: bool = True) -> None:
        self.table = table
        self.bias = nnx.Param(jnp.zeros(table.embedding.shape[0])) if use_bias else None
        self.cast_table: nnx.Param | None = nnx.data(None)

    def __call__(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocabulary"]:
        """Return the logits, always in float32: near 100, bfloat16 has a resolution of 0.5."""
        table, bias = self._get_weights()
        rows = features.reshape(-1, features.shape[-1]).astype(self.compute.dtype)
        return (matmul_float32(rows, table, "right") + bias).reshape(*features.shape[:-1], -1)

    def compute_losses(
        self,
        features: Float[Array, "*batch dim"],
        targets: Int[HostOrDeviceArray, "*batch"],
        smoothing: float = 0.0,
    ) -> Float[Array, "*batch"]:
        """Return -log p(`targets` | `features`), and 0 where the target is -1.

        `smoothing` is the probability mass that label smoothing spreads uniformly over the
        vocabulary (Szegedy et al., 2016).
        """
        rows = features.reshape(-1, features.shape[-1])
        row_targets = jnp.ravel(targets)
        max_count = MAX_ACCELERATOR_LOGIT_COUNT if self.compute.accelerator else MAX_LOGIT_COUNT
        chunk_count = divide_ceil(len(rows) * self.table.embedding.shape[0], max_count)
        if chunk_count == 1:
            return self._compute_chunk_losses(rows, row_targets, smoothing).reshape(targets.shape)
        padding = -len(rows) % chunk_count
        chunks = (
            jnp.pad(rows, [(0, padding), (0, 0)]).reshape(chunk_count, -1, rows.shape[1]),
            jnp.pad(row_targets, (0, padding)).reshape(chunk_count, -1),
        )
        losses = jax.lax.map(
            lambda chunk: self._compute_chunk_losses(chunk[0], chunk[1], smoothing), chunks
        )
        return losses.ravel()[: targets.size].reshape(targets.shape)

    def prepare_for_inference(self) -> None:
        """Store a copy of the table in the compute dtype. A tied input table stays in float32."""
        self.cast_table = nnx.Param(self.table.embedding.get_value().astype(self.compute.dtype))

    def _compute_chunk_losses(self, rows: Array, targets: Array, smoothing: float) -> Array:
        rows = rows.astype(self.compute.dtype)
        clipped_targets = targets.clip(0)
        if self.compute == Compute():
            token_losses = -jax.nn.log_softmax(self(rows))
            target_losses = (1 - smoothing) * select_targets(token_losses, clipped_targets)
            losses = target_losses + smoothing * token_losses.mean(1)
        else:
            table, bias = self._get_weights()
            losses = compute_fused_cross_entropy(smoothing, rows, table, bias, clipped_targets)
        return losses * (targets >= 0)

    def _get_weights(self) -> tuple[Array, Array]:
        embedding = self.table.embedding if self.cast_table is None else self.cast_table
        table = jnp.asarray(embedding[...])
        bias = jnp.zeros(len(table)) if self.bias is None else jnp.asarray(self.bias[...])
        return table, bias
