"""Training a translator on parallel text."""

from dataclasses import replace

import numpy as np

from ...config.settings import Settings
from ...data.partition import ExampleDigests
from ...engine.devices import Runtime
from ...engine.hosts import run_on_primary
from ...engine.loop import train_module
from ...engine.plan import Plan, measure_training
from ...metrics import Metrics
from ...storage.run_directory import RunDirectory
from ...storage.text_card import StoredTextModel
from ..base import Evaluation, TrainResult
from ..text.initialization import initialize_network, with_unigram_bias
from .data import PairData, PairSplits
from .defaults import apply_translation_defaults
from .encoding import is_translation_task
from .loading import load_translator
from .objective import TranslationObjective
from .packing import PairRows
from .predictor import TextTranslator
from .search_options import SearchOptions

MIN_WINDOW = 64  # tokens of a source, for a new model


class TranslationJob:
    """Trains a translator.

    Args:
        splits: The pairs of each split.
        settings: The settings.
        source: The translator to fine-tune, or None to build `settings.model`.
        runtime: The devices and the precision.
        resumed_digests: The digests in an unfinished run's checkpoint, which fix its split.
    """

    def __init__(
        self,
        splits: PairSplits,
        settings: Settings,
        source: StoredTextModel | None,
        runtime: Runtime,
        resumed_digests: ExampleDigests | None,
    ) -> None:
        source_model = load_translator(source, runtime) if source else None
        self.splits = splits
        data = self.data = PairData(splits, settings, source, resumed_digests)
        lexicon, target_ids = data.lexicon, data.train_tokens.targets.items
        self.settings = apply_translation_defaults(data.settings, len(target_ids), runtime)
        rows = PairRows.for_training(data.train_tokens, lexicon)

        # The window is the length that the model is trained on. Longer lines are split.
        if is_translation_task(data.card, data.card.prefix):
            trained_length = rows.sources.row_length
        else:  # a row holds several sources
            trained_length = int(data.train_tokens.sources.sizes.max())
        window = max(trained_length, source.card.window if source else MIN_WINDOW)
        card = replace(data.card, window=window)
        model = initialize_network(
            TextTranslator, card, lexicon, source_model, runtime, settings.seed
        )
        model.example_digests = data.example_digests
        if not source:  # each target has a start token, and the model predicts an end token
            predicted_ids = np.where(target_ids == lexicon.start, lexicon.end, target_ids)
            model = with_unigram_bias(model, predicted_ids)
        self.objective = TranslationObjective(model, rows, data.valid_pairs, self.settings)

    def train_model(self, directory: RunDirectory) -> TrainResult[TextTranslator]:
        run_on_primary(lambda: directory.write_text("split.csv", self.data.format_split_table()))
        objective, model = self.objective, self.objective.model
        weights = train_module(
            model.module, objective, objective.settings, model.runtime, directory
        )
        model = model.with_weights(weights)
        if not self.data.valid_pairs:
            return TrainResult(model, Evaluation())
        return TrainResult(model, model.evaluate_pairs(self.data.valid_pairs, SearchOptions()))

    def evaluate_test_split(self, predictor: TextTranslator) -> Metrics:
        return predictor.evaluate_pairs(self.splits["test"], SearchOptions()).metrics

    def estimate_cost(self) -> Plan:
        objective = self.objective
        return measure_training(objective.model, objective, objective.tokens_per_step, "tokens")
