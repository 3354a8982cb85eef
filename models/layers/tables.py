"""The interface of models whose loss reads few rows of their tables, for sparse updates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from flax import nnx
from jaxtyping import Array, Float, Int

Scalar = Float[Array, ""]
Rows = Mapping[str, Float[Array, "... _width"]]  # the gathered rows of each lookup, by its name

ABSENT_ROW = 2**31 - 1


class Lookup(NamedTuple):
    """The rows of one table that a batch reads."""

    table: str  # the name of a parameter
    ids: Int[Array, "*indices"]
    learning_rate_scale: Float[Array, "*indices"] | float = (
        1.0  # multiplies each row's learning rate
    )
    is_replicated: bool = False  # whether `ids` is the same on every device
    has_padding: bool = (
        False  # whether `ids` may hold ABSENT_ROW, which reads zeros and is not updated
    )

    def gather_from(self, table: Float[Array, "rows width"]) -> Float[Array, "... width"]:
        """Return the rows `ids` of `table`."""
        mode = "fill" if self.has_padding else "promise_in_bounds"
        return table.at[self.ids].get(mode=mode, fill_value=0, wrap_negative_indices=False)


class TableModel(nnx.Module):
    """A model whose parameters are tables, and whose loss is a function of gathered rows.

    The engine differentiates the loss with respect to those rows, and updates only them. Each
    subclass defines the type of its `batch`.
    """

    def get_lookups(self, batch: Any) -> dict[str, Lookup]:
        """Return the lookups that the loss of `batch` needs, by name."""
        raise NotImplementedError

    def compute_loss(self, rows: Rows, batch: Any) -> tuple[Scalar, Scalar]:
        """Return the summed loss of `batch` given its gathered `rows`, and the prediction count."""
        raise NotImplementedError

    def gather_rows(self, tables: Mapping[str, Array], batch: object) -> Rows:
        """Return the rows of `tables` for each lookup of `batch`."""
        lookups = self.get_lookups(batch)
        return {name: lookup.gather_from(tables[lookup.table]) for name, lookup in lookups.items()}

    def __call__(self, batch: object) -> Scalar:
        """Return the mean loss of `batch`."""
        tables = nnx.to_pure_dict(nnx.state(self))
        loss_sum, prediction_count = self.compute_loss(self.gather_rows(tables, batch), batch)
        return loss_sum / prediction_count
