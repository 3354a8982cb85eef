"""Parameters that are saved with a model and never trained."""

from flax import nnx


class FrozenParam(nnx.Param):
    """A parameter that the engine excludes from the optimizer, whatever the `freeze` setting."""
