"""The objective of a classifier of texts or pairs of texts, and of a tagger of words."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ....models.layers.packing import Packed
from ....models.text.encoder import Encoder
from ...common.errors import format_count
from ...common.progress import log_info
from ...config.settings import Settings
from ...data.labels import Targets
from ...data.sampling import Sampler
from ...data.text.split import TextData
from ...engine.checkpoints import CheckpointContents
from ...engine.defaults import compute_row_batch_sizes
from ...engine.resident import ResidentData
from ...engine.step import Scalar
from ...engine.weights import Weights
from ...metrics import Metrics
from ...metrics.calibration import fit_temperature
from ...metrics.cross_entropy import compute_example_weights
from ...metrics.formatting import format_headline
from ...metrics.selection import get_selection_score
from ...metrics.targets import Logits
from ...report.classifiers import ClassifierPredictions
from ...storage.text_card import TextCard
from ..base import Evaluation
from ..losses import compute_example_losses
from .encoder import TextEncoder
from .packing import RowPacking, WindowedTexts, create_text_windows
from .scoring import compute_text_metrics, encode_text_targets

REPORT_CONTEXT_WORDS = 8  # on each side of a mistagged word


class ClassificationBatch(NamedTuple):
    """Packed rows, with a target and a loss weight for each slot or, in tagging, each token."""

    packed: Packed
    targets: Int[np.ndarray, "rows outputs *classes"]
    weights: Float[np.ndarray, "rows outputs"]  # 0 where there is nothing to predict


class CalibratedModel(NamedTuple):
    model: TextEncoder
    validation: Evaluation


class ClassificationObjective:
    """Cross-entropy of `model` on the training texts of `data`.

    The texts are packed once, and the rows are shuffled. The given `settings.batch_size` counts
    texts, and that of the attribute `settings` counts the rows that hold about as many.
    """

    format_headline = staticmethod(format_headline)

    def __init__(self, model: TextEncoder, data: TextData, settings: Settings) -> None:
        self.model = model
        self.data = data
        texts = data.select_examples(data.train)
        windowed = create_text_windows(model, texts, by_word=model.is_tagger)
        text_indices = windowed.windows.text_indices
        self.packing = RowPacking.for_training(windowed, settings.seed)
        if long_text_count := int((np.bincount(text_indices) > 1).sum()):
            log_info(
                f"{format_count(long_text_count, 'text')} of over {model.card.window} tokens are "
                "read in windows."
            )
        targets, _ = encode_text_targets(model.card, texts)
        self._targets, self._weights = _create_target_tables(
            model, windowed, targets, balance=bool(settings.balance_classes)
        )

        assert settings.batch_size
        row_count = len(self.packing)
        rows_per_batch = min(1, settings.batch_size / len(text_indices)) * row_count
        batch_sizes = compute_row_batch_sizes(settings, rows_per_batch, len(model.runtime.devices))
        self.settings = replace(settings, **batch_sizes)
        self.batch_size = batch_sizes["batch_size"]
        self.steps_per_epoch = -(-row_count // self.batch_size)
        self.texts_per_step = len(texts) * self.batch_size / row_count
        self._sampler = Sampler.create_uniform(row_count, settings.seed)
        self.resident_data = ResidentData.from_rows(row_count, self._take_rows, self._sample_rows)
        self._last_calibration: tuple[Weights, CalibratedModel] | None = None

    def load_batch(self, step: int, rows: np.ndarray) -> ClassificationBatch:
        return self._take_rows(self._sample_rows(step, rows))

    def compute_loss(self, module: Encoder, batch: ClassificationBatch) -> tuple[Scalar, Scalar]:
        encoding = self.model.target_encoding
        smoothing = self.settings.label_smoothing or 0.0
        targets = encoding.smooth_targets(batch.targets, len(self.model.labels), smoothing, jnp)
        losses = compute_example_losses(
            module(batch.packed), targets, encoding, custom_loss=self.settings.own.loss
        )
        # Dividing by a batch's own class weights would scale up each batch without a rare class.
        counts = batch.weights > 0 if self.settings.balance_classes else batch.weights
        return jnp.sum(batch.weights * losses), jnp.sum(counts, dtype=np.float32)

    def validate(self, weights: Weights) -> Metrics:
        return self.calibrate_model(weights).validation.metrics if self.data.valid.size else {}

    def get_selection_score(self, metrics: Metrics) -> tuple[float, ...]:
        return get_selection_score(metrics, self.data)

    def get_model_files(self) -> CheckpointContents:
        return self.model.to_files()

    def calibrate_model(self, weights: Weights) -> CalibratedModel:
        """Return the model with `weights` and a fitted temperature, and its validation scores."""
        if self._last_calibration and self._last_calibration[0] is weights:
            return self._last_calibration[1]
        model = self.model.with_weights(weights)
        validation = Evaluation()
        if self.data.valid.size:
            texts = self.data.select_examples(self.data.valid)
            logits = model.compute_outputs(texts, "logits", "Validating")
            temperature, validation = calibrate_logits(logits, model.card, self.data)
            model.card = replace(model.card, temperature=temperature)
        result = CalibratedModel(model, validation)
        self._last_calibration = weights, result
        return result

    def _sample_rows(self, step: int, rows: np.ndarray) -> np.ndarray:
        return self._sampler.take(step * self.batch_size + rows)

    def _take_rows(self, row_indices: np.ndarray) -> ClassificationBatch:
        rows = self.packing.take(row_indices)
        indices = rows.token_indices if self.model.is_tagger else rows.window_indices
        return ClassificationBatch(rows.packed, self._targets[indices], self._weights[indices])


def calibrate_logits(logits: Logits, card: TextCard, data: TextData) -> tuple[float, Evaluation]:
    """Return the temperature that calibrates `logits`, and the scores at that temperature.

    `logits` are those of the model with `card`, on the validation split of `data`.
    """
    texts = data.select_examples(data.valid)
    if not texts:
        return 1.0, Evaluation()
    targets, class_names = encode_text_targets(card, texts)
    temperature = fit_temperature(logits, targets)
    logits = logits / temperature
    row_stops = np.cumsum([len(text.words) or 1 for text in texts])

    def describe_row(row: int) -> tuple[str, str]:
        """Return the name of the text behind a row of `logits`, and what the report shows of it."""
        text_index = int(row_stops.searchsorted(row, "right"))
        text = texts[text_index]
        if not text.words:
            return text.name, " | ".join(text.texts)
        word_index = row - row_stops[text_index] + len(text.words)
        before = text.words[:word_index][-REPORT_CONTEXT_WORDS:]
        after = text.words[word_index + 1 :][:REPORT_CONTEXT_WORDS]
        return text.name, " ".join([*before, f"[{text.words[word_index]}]", *after])

    metrics = compute_text_metrics(logits, targets, class_names, texts, data.groups[data.valid])
    predictions = ClassifierPredictions(logits, targets, class_names, describe_row)
    return temperature, Evaluation(metrics, partial(predictions.create_sections, metrics))


def _create_target_tables(
    model: TextEncoder, windowed: WindowedTexts, targets: Targets, *, balance: bool
) -> tuple[Targets, Float[np.ndarray, "outputs+1"]]:
    """Return the target and the loss weight of each window or, for a tagger, of each token.

    Both tables end with a zero entry, which the padding index -1 selects.
    """
    windows = windowed.windows
    weights = compute_example_weights(targets, len(model.labels), balance=balance)
    if model.is_tagger:
        output_count = len(windows.tokens.items)
        output_indices = windowed.word_indices
    else:
        output_count = len(windows.text_indices)
        output_indices = np.arange(output_count)
        targets = targets[windows.text_indices]
        weights = weights[windows.text_indices] * windows.weights
    target_table = np.zeros((output_count + 1, *targets.shape[1:]), np.int32)
    target_table[output_indices] = targets
    weight_table = np.zeros(output_count + 1, np.float32)
    weight_table[output_indices] = weights
    if balance:
        weight_table /= weight_table[output_indices].mean()
    return target_table, weight_table
