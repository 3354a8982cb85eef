"""Teacher forcing: predicting each target token from the source and the tokens before it."""

from dataclasses import replace

import numpy as np

from ....models.text.translator import Translator
from ...config.settings import Settings
from ...data.sampling import Sampler
from ...data.text.pairs import Pairs
from ...engine.checkpoints import CheckpointContents
from ...engine.defaults import compute_row_batch_sizes
from ...engine.resident import ResidentData
from ...engine.step import Scalar
from ...engine.weights import Weights
from ...metrics import Metrics
from ...metrics.formatting import format_headline
from ..losses import compute_token_losses
from .packing import PackedPairs, PairRows, get_next_tokens
from .predictor import TextTranslator
from .search_options import SearchOptions


class TranslationObjective:
    """Cross-entropy of `model` on the target tokens of `rows`, validated by BLEU on `valid_pairs`.

    The given `settings.batch_size` counts target tokens, and that of the attribute `settings`
    counts rows.
    """

    format_headline = staticmethod(format_headline)

    def __init__(
        self, model: TextTranslator, rows: PairRows, valid_pairs: Pairs, settings: Settings
    ) -> None:
        self.model = model
        self.rows = rows
        self.valid_pairs = valid_pairs
        rows_per_batch = (settings.batch_size or 1) / rows.targets.row_length
        batch_sizes = compute_row_batch_sizes(settings, rows_per_batch, len(model.runtime.devices))
        self.settings = replace(settings, **batch_sizes)
        self.batch_size = batch_sizes["batch_size"]
        self.steps_per_epoch = -(-len(rows) // self.batch_size)
        target_token_count = len(rows.targets.texts.windows.tokens.items)
        self.tokens_per_step = target_token_count * self.batch_size / len(rows)
        self._sampler = Sampler.create_uniform(len(rows), settings.seed)
        self.resident_data = ResidentData.from_rows(len(rows), rows.take, self._sample_rows)

    def load_batch(self, step: int, rows: np.ndarray) -> PackedPairs:
        return self.rows.take(self._sample_rows(step, rows))

    def compute_loss(self, module: Translator, batch: PackedPairs) -> tuple[Scalar, Scalar]:
        targets = get_next_tokens(batch.target, self.model.lexicon.end)
        features = module.features(batch.source, batch.target)
        losses = compute_token_losses(module.softmax, features, targets, self.settings)
        return losses.sum(), (targets >= 0).sum(dtype=np.float32)

    def validate(self, weights: Weights) -> Metrics:
        """Use greedy search, which ranks checkpoints as a beam does in a quarter of the time."""
        if not self.valid_pairs:
            return {}
        model = self.model.with_weights(weights)
        return model.evaluate_pairs(self.valid_pairs, SearchOptions(beam=1), quiet=True).metrics

    def get_selection_score(self, metrics: Metrics) -> tuple[float, float]:
        return metrics["bleu"], -metrics.get("loss", 0)

    def get_model_files(self) -> CheckpointContents:
        return self.model.to_files()

    def _sample_rows(self, step: int, rows: np.ndarray) -> np.ndarray:
        return self._sampler.take(step * self.batch_size + rows)
