"""Training a network on plain text: next-token prediction, or pretraining an encoder."""

from collections.abc import Mapping
from typing import cast

from ...config.settings import Settings
from ...engine.devices import Runtime
from ...engine.loop import train_module
from ...engine.plan import Plan, measure_training
from ...metrics import Metrics
from ...storage.run_directory import RunDirectory
from ..base import Evaluation, TrainResult
from .encoder import TextEncoder
from .initialization import initialize_network
from .language_data import prepare_language_data
from .language_model import NeuralLanguageModel
from .language_objectives import NextTokenObjective, PlainTextObjective, PretrainingObjective
from .loading import is_causal_model
from .network import TextNetwork


class LanguageJob:
    """Trains `settings.model`, or else `source`, on the lines in `splits`."""

    def __init__(
        self,
        splits: Mapping[str, list[str]],
        settings: Settings,
        source: TextNetwork | None,
        runtime: Runtime,
    ) -> None:
        self.splits = splits
        data = prepare_language_data(splits, settings, source)

        def create_model[Network: TextNetwork](network_class: type[Network]) -> Network:
            model = initialize_network(
                network_class, data.card, data.lexicon, source, runtime, settings.seed
            )
            model.example_digests |= data.example_digests
            return model

        self.objective: NextTokenObjective | PretrainingObjective
        if is_causal_model(data.card):
            self.objective = NextTokenObjective(create_model(NeuralLanguageModel), data)
        else:
            self.objective = PretrainingObjective(create_model(TextEncoder), data)
        self.settings = self.objective.run_settings

    def train_model(self, directory: RunDirectory) -> TrainResult[TextNetwork]:
        objective, model = self.objective, self.objective.model
        weights = train_module(
            model.module, objective, objective.settings, model.runtime, directory
        )
        return TrainResult(model.with_weights(weights), Evaluation(objective.validate(weights)))

    def evaluate_test_split(self, predictor: TextNetwork) -> Metrics:
        return cast(PlainTextObjective, self.objective).compute_metrics(
            predictor, self.splits["test"]
        )

    def estimate_cost(self) -> Plan:
        return measure_training(
            self.objective.model, self.objective, self.objective.tokens_per_step, "tokens"
        )
