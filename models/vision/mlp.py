"""The multilayer perceptron."""

from collections.abc import Sequence
from functools import partial

from flax import nnx

from ..layers.activations import Activation, ActivationName
from ..layers.dense import Dense
from ..layers.pooling import pool_adaptive_average
from ..layers.stack import Layer
from .staged import StagedClassifier, StageDefinition, flatten_maps


class MLP(StagedClassifier):
    """h = activation(h W + b) in each layer, from the flattened pixels (Rumelhart et al., 1986).

    The stages are `dense1`, `dense2`, and so on.

    Args:
        num_classes: The number of logits. With 0, there is no head.
        image_size: The input's height and width. Other sizes are average-pooled to it.
        widths: The number of units of each hidden layer.
        activation: The activation of the hidden layers.
        head_inputs: The stages that the head reads, by default only the last.
        dropout: The dropout rate of each hidden layer's output.
    """

    def __init__(
        self,
        num_classes: int = 10,
        *,
        image_size: int = 32,
        widths: Sequence[int] = (512, 256),
        activation: ActivationName = "relu",
        head_inputs: Sequence[str] | None = None,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        stages: dict[str, StageDefinition] = {}
        in_features = image_size**2 * 3
        for number, width in enumerate(widths, 1):
            layers: list[Layer]
            if number == 1:
                layers = [partial(pool_adaptive_average, size=image_size), flatten_maps]
            else:
                layers = [nnx.Dropout(dropout, rngs=rngs)]
            layers += [Dense(in_features, width, rngs=rngs), Activation(activation, width)]
            stages[f"dense{number}"] = (width, layers)
            in_features = width
        super().__init__(self.add_stages(stages), num_classes, head_inputs, dropout, rngs)
