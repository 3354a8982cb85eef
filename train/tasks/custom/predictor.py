"""The trained model of a custom task."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, Never

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PyTree

from ...common.errors import ExemplaxError
from ...common.files import FORMAT_VERSION
from ...data.leakage import report_overlap
from ...data.partition import ExampleDigests
from ...engine.checkpoints import CheckpointContents
from ...engine.devices import Runtime
from ...engine.hosts import map_across_hosts
from ...engine.inference import BatchedForward, Outputs, PreparedModule, prepare_for_inference
from ...engine.weights import Weights, get_weights, load_weights
from ...metrics import Metrics
from ...storage.card import serialize_card
from ..predictor import Predictor
from .example_digests import compute_example_digests, format_sample_names, require_examples
from .interface import Examples, UserTask


@dataclass(frozen=True)
class CustomCard:
    """The content of a custom task's `model.json`."""

    family: str  # the task's class, as `module:Class`
    batch_size: int
    task: Literal["own"] = "own"
    format_version: int = FORMAT_VERSION


@dataclass(eq=False, repr=False)
class CustomPredictor(Predictor[Never, Never]):
    """The `module` that `task` built. It can be evaluated, or called directly.

    Attributes:
        forward: Computes the scores in batches. `with_weights` shares it, to compile only once.
    """

    description = "for your own task"

    card: CustomCard
    task: UserTask
    module: nnx.Module
    runtime: Runtime
    example_digests: ExampleDigests
    forward: BatchedForward

    @classmethod
    def create(
        cls,
        card: CustomCard,
        task: UserTask,
        module: nnx.Module,
        runtime: Runtime,
        example_digests: ExampleDigests,
    ) -> CustomPredictor:
        """Return a predictor for `module`, whose scores are not yet compiled."""
        forward = BatchedForward(partial(compute_scores, card, task), runtime, card.batch_size)
        return cls(card, task, module, runtime, example_digests, forward)

    def evaluate(self, examples: Examples) -> Metrics:
        """Return the mean of each score on `examples`, and log any that were trained on."""
        if isinstance(examples, Sized) and not len(examples):
            raise ExemplaxError("There are no examples to evaluate.")
        digests = compute_example_digests(require_examples(examples), sample=True)
        is_trained = np.isin(digests, self.example_digests.trained)
        names = format_sample_names(len(examples))
        report_overlap(is_trained, names, "examples", "the training data")
        return self.compute_metrics(examples)

    def compute_metrics(self, examples: Examples) -> Metrics:
        """Return the mean of each score on `examples`, of which there is at least one."""

        def score_shard(indices: Iterable[int]) -> Iterator[Outputs]:
            return self.forward(self._prepared_module, (examples[index] for index in indices))

        batches = map_across_hosts(score_shard, range(len(examples)))
        metrics: Metrics = {"examples": len(examples)}
        for name in batches[0]:
            total = sum(batch[name].sum(dtype=np.float64) for batch in batches)
            metrics[name] = float(total / len(examples))
        return metrics

    def with_weights(self, weights: Weights) -> CustomPredictor:
        """Return this model with all of its weights replaced by `weights`, without recompiling."""
        return replace(self, module=load_weights(self.module, weights, "The update"))

    def get_contents(self) -> CheckpointContents:
        return {
            **serialize_card(self.card, self.example_digests),
            "weights": get_weights(self.module),
        }

    @cached_property
    def _prepared_module(self) -> PreparedModule:
        return prepare_for_inference(self.module, self.runtime)


def compute_scores(
    card: CustomCard, task: UserTask, module: nnx.Module, batch: PyTree
) -> dict[str, Float[Array, "batch"]]:
    """Return `task.scores(module, batch)` in float32. Raises if a key or shape is invalid."""
    scores = task.scores(module, batch)
    if not isinstance(scores, dict) or "loss" not in scores:
        raise ExemplaxError(f"{card.family}.scores must return a dict with the key 'loss'.")
    expected_shape = (len(jax.tree.leaves(batch)[0]),)
    for name, values in scores.items():
        if jnp.shape(values) != expected_shape:
            raise ExemplaxError(
                f"The score {name!r} must have one value for each example, with shape "
                f"{expected_shape}; got {jnp.shape(values)}."
            )
    return {name: values.astype(jnp.float32) for name, values in scores.items()}
