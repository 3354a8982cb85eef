"""Weight initializers that several layers share."""

from collections.abc import Callable

from flax import nnx
from jaxtyping import Array

Initializer = Callable[[Array, tuple[int, ...]], Array]  # from a key and a shape

HE_NORMAL: Initializer = nnx.initializers.he_normal()
LECUN_NORMAL: Initializer = nnx.initializers.lecun_normal()
SMALL_NORMAL: Initializer = nnx.initializers.normal(0.02)  # the default of BERT and GPT-2
