"""The batches, loss and validation of single-label and multi-label image classification."""

from collections.abc import Iterable
from dataclasses import replace

import jax.numpy as jnp

from ....models.vision.staged import StagedClassifier
from ...config.settings import Settings
from ...data.images.dataset import ImageDataset
from ...data.images.store import Indices
from ...engine.checkpoints import CheckpointContents
from ...engine.resident import RowIndices
from ...engine.step import Scalar
from ...engine.weights import Weights
from ...metrics import Metrics
from ...metrics.formatting import format_headline
from ...metrics.selection import get_selection_score
from ...metrics.targets import MULTI_LABEL
from ...storage.card import serialize_card
from ..base import Evaluation
from ..losses import compute_example_losses
from .augmentation import augment_pixels, mix_images
from .batches import Batch, ImageBatches
from .device_crop import crop_and_resize
from .evaluation import compute_split_outputs, evaluate_validation_logits, iter_crop_blocks
from .predictor import Crops, ImageClassifier, ImageNetwork, normalize_pixels

MAX_RESIDENT_VALID_BYTES = 2**30
MAX_VALID_MEMORY_FRACTION = 0.02  # of a device's memory


class ImageObjective:
    """Minimizes the cross-entropy of `model` on augmented batches of `data`."""

    format_headline = staticmethod(format_headline)

    def __init__(self, model: ImageClassifier, data: ImageDataset, settings: Settings) -> None:
        self.model = model
        self.data = data
        self.settings = settings
        self.batches = ImageBatches(data, settings, on_accelerator=not model.runtime.is_cpu)
        self.steps_per_epoch = self.batches.steps_per_epoch
        self.resident_data = self.batches.get_resident_data()
        self._valid_crops: Crops | None = None  # this host's shard, on its accelerators

    def load_batch(self, step: int, rows: RowIndices) -> Batch:
        return self.batches(step, rows)

    def close(self) -> None:
        self.batches.close()

    def compute_loss(self, module: ImageNetwork, batch: Batch) -> tuple[Scalar, Scalar]:
        card, compute = self.model.card, self.model.runtime.compute
        augment, encoding = self.settings.augment, self.model.target_encoding
        smoothing = self.settings.label_smoothing or 0.0
        targets = encoding.smooth_targets(batch.targets, len(card.labels), smoothing, jnp)
        pixels = batch.pixels
        if batch.crop:
            pixels = crop_and_resize(pixels, batch.crop, compute.dtype)
        pixels = compute.apply_barrier(augment_pixels(pixels, batch.parameters, augment))
        images = normalize_pixels(pixels, card.preprocessing, compute.dtype)
        images, targets = mix_images(images, targets, batch.parameters, augment)

        if isinstance(module, StagedClassifier):
            heads = module.compute_weighted_logits(images)
        else:
            heads = [(1.0, module(images))]
        if self.settings.binary_cross_entropy:
            encoding = MULTI_LABEL
        head_losses = [
            weight * compute_example_losses(logits, targets, encoding, self.settings.own.loss).sum()
            for weight, logits in heads
        ]
        return jnp.stack(head_losses).sum(), jnp.float32(len(targets))

    def validate(self, weights: Weights) -> Metrics:
        _, evaluation = self.calibrate_model(weights)
        return evaluation.metrics

    def get_selection_score(self, metrics: Metrics) -> tuple[float, ...]:
        return get_selection_score(metrics, self.data)

    def calibrate_model(self, weights: Weights) -> tuple[ImageClassifier, Evaluation]:
        """Return the model with `weights` and a fitted temperature, and its validation scores."""
        model, data = self.model.with_weights(weights), self.data
        if not data.valid.size:
            return model, Evaluation()
        logits = compute_split_outputs(
            model, data, data.valid, ["logits"], "Validating", self._load_valid_crops
        )
        temperature, evaluation = evaluate_validation_logits(logits, data)
        model.card = replace(model.card, temperature=temperature)
        return model, evaluation

    def get_model_files(self) -> CheckpointContents:
        digests = self.model.example_digests | self.data.get_example_digests(refitted=False)
        return serialize_card(self.model.card, digests)

    def _load_valid_crops(self, indices: Indices) -> Iterable[Crops]:
        """Keep a small validation set on the accelerator between validations."""
        runtime, size = self.model.runtime, self.data.images.preprocessing.size
        max_bytes = min(MAX_RESIDENT_VALID_BYTES, MAX_VALID_MEMORY_FRACTION * runtime.memory_limit)
        if runtime.is_cpu or len(indices) * 3 * size**2 > max_bytes:
            return iter_crop_blocks(self.model, self.data, indices)
        if self._valid_crops is None:
            self._valid_crops = runtime.replicate(self.data.stack_crops(indices))
        return [self._valid_crops]
