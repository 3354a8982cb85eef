"""The batches, loss and validation of a custom task."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import PyTree

from ...common.errors import ExemplaxError
from ...config.settings import Settings
from ...data.sampling import Sampler
from ...engine.checkpoints import CheckpointContents
from ...engine.resident import RowIndices
from ...engine.step import Scalar
from ...engine.weights import Weights
from ...metrics import Metrics
from ...metrics.formatting import format_headline
from ...storage.card import serialize_card
from .interface import Examples
from .predictor import CustomPredictor, compute_scores


class CustomObjective:
    """Minimizes the score "loss" of `model` on `train`, and selects weights by it on `valid`."""

    format_headline = staticmethod(format_headline)

    def __init__(
        self, model: CustomPredictor, train: Examples, valid: Examples, settings: Settings
    ) -> None:
        self.model = model
        self.settings = settings
        self.steps_per_epoch = math.ceil(len(train) / model.card.batch_size)
        self._train_examples = train
        self._valid_examples = valid
        self._sampler = Sampler.create_uniform(len(train), settings.seed)

    def load_batch(self, step: int, rows: RowIndices) -> PyTree:
        indices = self._sampler.take(step * self.model.card.batch_size + rows)
        examples = [self._train_examples[index] for index in indices.tolist()]
        try:
            return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)
        except ValueError as error:
            raise ExemplaxError(
                f"Every example must have the same tree structure and shapes: {error}"
            ) from None

    def compute_loss(self, module: nnx.Module, batch: PyTree) -> tuple[Scalar, Scalar]:
        losses = compute_scores(self.model.card, self.model.task, module, batch)["loss"]
        return losses.sum(), jnp.float32(len(losses))

    def validate(self, weights: Weights) -> Metrics:
        if not len(self._valid_examples):
            return {}
        return self.model.with_weights(weights).compute_metrics(self._valid_examples)

    def get_selection_score(self, metrics: Metrics) -> tuple[float]:
        return (-metrics["loss"],)

    def get_model_files(self) -> CheckpointContents:
        return serialize_card(self.model.card, self.model.example_digests)
