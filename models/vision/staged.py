"""The structure that image classifiers share: named stages, global pooling and a linear head."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from ..layers.stack import Layer, apply_stages

Images = Float[Array, "batch height width channels"]
Features = Float[Array, "batch rows columns features"]
Logits = Float[Array, "batch classes"]
StageOutputs = dict[str, Float[Array, "batch _ _ _"]]
PooledOutputs = dict[str, Float[Array, "batch _"]]
StageDefinition = tuple[int, Sequence[Layer]]  # the number of output channels, and the layers


class StagedClassifier(nnx.Module):
    """logits = head(dropout(the concatenated spatial means of the stages in `head_inputs`)).

    A subclass stores each stage as an attribute, usually through `add_stages`, and then calls this
    constructor. The stages run in order. Their names serve fine-tuning, `embed` and `explain`.

    Args:
        widths: The number of output channels of each stage, by attribute name, in order.
        num_classes: The number of logits. With 0, there is no head.
        head_inputs: The names of the stages that the head reads, by default only the last.
        dropout: The dropout rate of the head's input.
    """

    late_stage_count = 2  # how many stages, counted from the end, `strategy="last"` trains

    def __init__(
        self,
        widths: dict[str, int],
        num_classes: int,
        head_inputs: Sequence[str] | None,
        dropout: float,
        rngs: nnx.Rngs,
    ) -> None:
        self.stage_names = tuple(widths)
        self.stage_widths = tuple(widths.values())
        self.head_inputs = tuple(head_inputs or self.stage_names[-1:])
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        in_features = sum(widths[name] for name in self.head_inputs)
        self.head = nnx.Linear(in_features, num_classes, rngs=rngs) if num_classes else None

    @property
    def exportable_head_inputs(self) -> tuple[str, ...]:
        """The stages that a head can read and still be exported to other libraries."""
        return self.stage_names

    def __call__(self, images: Images) -> Logits:
        return self.classify(self.pooled(images))

    def compute_weighted_logits(self, images: Images) -> list[tuple[float, Logits]]:
        """Return the loss weight and the logits for `images` of each head that training scores."""
        return [(1.0, self(images))]

    def activations(self, images: Images) -> StageOutputs:
        """Return each stage's feature maps for `images`, by name. A dense stage's are 1 x 1."""
        outputs = apply_stages(self.get_stages(self.stage_names), images)
        return dict(zip(self.stage_names, outputs, strict=True))

    def get_stage_sizes(self, image_size: int) -> dict[str, int]:
        """Return the height of each stage's feature maps, for square images of `image_size`."""
        shape = (1, image_size, image_size, 3)
        outputs = jax.eval_shape(lambda: self.activations(jnp.zeros(shape)))
        return {name: output.shape[1] for name, output in outputs.items()}

    def pooled(self, images: Images) -> PooledOutputs:
        """Return each stage's feature maps for `images`, averaged over space in float32."""
        return pool_stage_outputs(self.activations(images))

    def classify(self, pooled_outputs: PooledOutputs) -> Logits:
        """Return the head's logits, given the `pooled_outputs` of the stages."""
        if self.head is None:
            raise ValueError("this model has num_classes=0, and so no head; use `activations`")
        features = jnp.concatenate([pooled_outputs[name] for name in self.head_inputs], axis=-1)
        # In a head that was fitted on whitened features, large terms cancel. TF32 is too coarse.
        with jax.default_matmul_precision("highest"):
            return self.head(self.dropout(features))

    def add_stages(self, stages: Mapping[str, StageDefinition]) -> dict[str, int]:
        """Store each of `stages` as an `nnx.Sequential` attribute, and return their widths."""
        for name, (_, layers) in stages.items():
            setattr(self, name, nnx.Sequential(*layers))
        return {name: width for name, (width, _) in stages.items()}

    def get_stages(self, names: Sequence[str]) -> list[Layer]:
        """Return the stages that have these `names`."""
        return [getattr(self, name) for name in names]


def pool_stage_outputs(outputs: StageOutputs) -> PooledOutputs:
    """Return the float32 spatial mean of each of `outputs`."""

    def compute_mean(x: Array) -> Array:
        if x.dtype == jnp.bfloat16:
            # On a CPU, XLA fuses the last convolution with its mean, which gives NaN in bfloat16.
            x = jax.lax.optimization_barrier(x)
        return x.mean((1, 2), dtype=jnp.float32)

    return {name: compute_mean(x) for name, x in outputs.items()}


def flatten_maps(x: Images) -> Float[Array, "batch 1 1 features"]:
    """Flatten `x` in height, width, channel order. PyTorch's order has the channels first."""
    return x.reshape(x.shape[0], 1, 1, -1)
