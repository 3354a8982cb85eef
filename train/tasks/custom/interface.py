"""What a user supplies for a custom task: a class, and its examples."""

from typing import Protocol, runtime_checkable

from flax import nnx
from jaxtyping import Array, Float, PyTree


@runtime_checkable
class Examples(Protocol):
    """A sequence whose items are trees of numeric arrays, all with one structure and shape."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> PyTree: ...


@runtime_checkable
class UserTask(Protocol):
    """A model and its loss. The class is instantiated with no arguments."""

    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        """Return the module to train, initialized from `rngs`."""
        ...

    def scores(self, module: nnx.Module, batch: PyTree) -> dict[str, Float[Array, "batch"]]:
        """Return named scores of `module`, each with one value for each example in `batch`.

        Training minimizes "loss", and the mean of every score is reported.
        """
        ...
