"""The structure that text encoders share: named layers, pooling and a linear head."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from ..layers.dense import Dense
from ..layers.dropout import Dropout
from ..layers.initializers import SMALL_NORMAL
from ..layers.packing import Packed, PerText, PerToken

Activations = dict[str, Float[Array, "rows _indices _features"]]


class Encoder(nnx.Module):
    """logits = head(dropout(h)), where h is the pooled vector of a text or the vector of a token.

    A subclass sets `layer_names` and implements `activations`. The outputs for a text must not
    depend on the other texts that are packed with it.

    Args:
        width: The size of h.
        num_classes: The number of logits. With 0, there is no head.
        per_token: Whether to classify each token instead of each text.
        dropout: The rate of `self.dropout`, which subclasses also apply to their own layers.
    """

    reads_characters = False  # whether a batch must include the bytes of its words
    layer_names: tuple[str, ...]

    def __init__(
        self, width: int, num_classes: int, per_token: bool, dropout: float, rngs: nnx.Rngs
    ) -> None:
        self.width = width
        self.per_token = per_token
        self.dropout = Dropout(dropout, rngs=rngs)
        self.head = (
            Dense(width, num_classes, kernel_init=SMALL_NORMAL, rngs=rngs) if num_classes else None
        )

    def activations(self, packed: Packed) -> Activations:
        """Return a vector for each token of `packed` from each layer, in `layer_names` order."""
        raise NotImplementedError

    def get_layer_width(self, layer: str | None = None) -> int:
        """Return the size of the vectors of `layer`, or of the pooled vector if it is None."""
        return self.width

    def encode_tokens(self, packed: Packed) -> PerToken:
        """Return the last layer's vector for each token of `packed`."""
        return self.activations(packed)[self.layer_names[-1]]

    def pooled(self, packed: Packed) -> PerText:
        """Return one vector for each text of `packed`, by default the mean over its tokens."""
        return packed.mean(self.encode_tokens(packed))

    def features(self, packed: Packed) -> Float[Array, "rows outputs features"]:
        """Return the head's input for each text of `packed`, or for each token if `per_token`."""
        return self.encode_tokens(packed) if self.per_token else self.pooled(packed)

    def __call__(self, packed: Packed) -> Float[Array, "rows outputs classes"]:
        assert self.head is not None
        return self.head(self.dropout(self.features(packed))).astype(jnp.float32)
