"""Training a classifier or a tagger: from scratch, as a linear probe, or by fine-tuning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...config.settings import Settings, with_defaults
from ...data.imbalance import resolve_class_balance
from ...data.partition import ExampleDigests
from ...data.text.examples import Text
from ...data.text.lexicon import TokenizerInputs
from ...data.text.unspaced import collect_unspaced_words
from ...engine.devices import Runtime
from ...engine.hosts import run_on_primary
from ...engine.log import write_stepless_log
from ...engine.loop import train_module
from ...engine.plan import Plan, measure_rate, measure_training
from ...metrics import Metrics
from ...storage.run_directory import RunDirectory
from ..base import TrainResult
from ..finetuning import (
    list_tuning_settings,
    report_class_changes,
    report_ignored_settings,
    resolve_strategy,
)
from ..linear_probe import LinearProbe
from . import defaults
from .cards import LabelFields, adapt_card, create_card
from .classification_objective import ClassificationObjective, calibrate_logits
from .encoder import TextEncoder
from .entities import find_word_separators
from .initialization import LoadedSource, initialize_network
from .network import TextNetwork
from .reading import LabeledSplits, partition_examples
from .scoring import encode_text_targets
from .vocabulary import learn_lexicon

EXAMPLES_PER_TAGGED_SENTENCE = 4  # in the choice of a strategy, since a sentence has many tags
DRY_RUN_TEXT_COUNT = 256


class ClassificationJob:
    """Trains a classifier or a tagger.

    Args:
        splits: The labeled texts of each split.
        settings: The settings. With `model`, a new network is built, and otherwise `source` is
            tuned by `strategy`.
        source: The network to tune, or what supplies the embeddings of a new one, if anything.
        runtime: The devices and the precision.
        resumed_digests: The digests in an unfinished run's checkpoint, which fix its split.
    """

    def __init__(
        self,
        splits: LabeledSplits,
        settings: Settings,
        source: LoadedSource | None,
        runtime: Runtime,
        resumed_digests: ExampleDigests | None,
    ) -> None:
        source_network = source if isinstance(source, TextNetwork) else None
        source_digests = source_network.example_digests if source_network else ExampleDigests()
        settings, data = partition_examples(splits, settings, source_digests)
        if resumed_digests:
            data = data.restore_split(resumed_digests)
        self.splits = splits
        self.data = data
        settings = resolve_class_balance(settings, data)
        texts = data.select_examples(data.train)
        label_fields = _create_label_fields(texts, data.classes, splits["train"].separator)

        if settings.model:
            train_inputs = _get_tokenizer_inputs(texts)
            valid_inputs = _get_tokenizer_inputs(data.select_examples(data.valid))
            settings, lexicon = learn_lexicon(settings, train_inputs, valid_inputs, source)
            embedder_card = source_network.card if source_network else None
            settings, card = create_card(settings, lexicon.size, label_fields, embedder_card)
        else:
            assert source_network
            settings = _resolve_strategy(settings, texts, len(data.classes), runtime)
            report_class_changes(source_network.card.labels, data.classes)
            lexicon = source_network.lexicon
            card = adapt_card(settings, source_network.card, label_fields)
        self.model = initialize_network(TextEncoder, card, lexicon, source, runtime, settings.seed)
        is_pretrained = card.spec.is_transformer and not settings.model
        self.settings = defaults.apply_classification_defaults(
            settings, len(texts), card.options, is_pretrained, runtime
        )

    def train_model(self, directory: RunDirectory) -> TrainResult[TextEncoder]:
        run_on_primary(lambda: directory.write_text("split.csv", self.data.format_split_table()))
        if self.settings.strategy == "head":
            return self._fit_linear_probe(directory)
        objective = self._create_objective()
        weights = train_module(
            self.model.module, objective, objective.settings, self.model.runtime, directory
        )
        model, validation = objective.calibrate_model(weights)
        return TrainResult(model, validation)

    def evaluate_test_split(self, predictor: TextEncoder) -> Metrics:
        return predictor.compute_metrics(self.splits["test"])

    def estimate_cost(self) -> Plan:
        if self.settings.strategy != "head":
            objective = self._create_objective()
            return measure_training(self.model, objective, objective.texts_per_step, "texts")
        sample = self.data.select_examples(self.data.train[:DRY_RUN_TEXT_COUNT])

        def compute_features() -> int:
            self.model.compute_outputs(sample, "features", "Measuring")
            return len(sample)

        rate = measure_rate(compute_features)
        return Plan(len(sample), 0, 0, np.inf, rate, len(self.data.examples) / rate, unit="texts")

    def _create_objective(self) -> ClassificationObjective:
        model = self.model
        frozen = self.settings.freeze
        if self.settings.strategy == "last":  # the embeddings and the first third of the blocks
            frozen += model.layers[: 1 + (len(model.layers) - 1) // 3]
        if "elmo" in model.card.options:
            frozen += ("embed.elmo",)
        model.example_digests |= self.data.get_example_digests(refitted=False)
        return ClassificationObjective(model, self.data, replace(self.settings, freeze=frozen))

    def _fit_linear_probe(self, directory: RunDirectory) -> TrainResult[TextEncoder]:
        data, model = self.data, self.model
        texts = data.select_examples(np.append(data.train, data.valid))
        features = model.compute_outputs(texts, "features", "Computing features")
        targets, _ = encode_text_targets(model.card, texts)
        train_row_count = sum(len(text.words) or 1 for text in texts[: len(data.train)])
        balance = bool(self.settings.balance_classes)
        probe = LinearProbe(
            features, targets, train_row_count, len(data.classes), model.runtime, balance=balance
        )
        temperature, validation = calibrate_logits(probe.valid_logits, model.card, data)
        write_stepless_log(directory.path, {"penalty": probe.head.penalty}, validation.metrics)
        includes_valid = data.valid_was_drawn and data.valid.size > 0
        head = probe.fit_final_head(includes_valid)
        model.example_digests |= data.get_example_digests(refitted=includes_valid)
        return TrainResult(model.with_weights(head.weights, temperature=temperature), validation)


def _create_label_fields(
    texts: Sequence[Text], classes: tuple[str, ...], label_separator: str
) -> LabelFields:
    sentences = [text.words for text in texts if text.words]
    return LabelFields(
        labels=classes,
        label_separator=label_separator,
        pairs=len(texts[0].texts) == 2,
        unspaced_words=collect_unspaced_words(word for words in sentences for word in words),
        word_separators=find_word_separators(sentences) if sentences else "",
    )


def _resolve_strategy(
    settings: Settings, texts: Sequence[Text], class_count: int, runtime: Runtime
) -> Settings:
    if settings.own.names:  # a custom loss or optimizer needs gradient steps
        settings = with_defaults(settings, strategy="all")
    report_ignored_settings(settings)
    if settings.strategy != "auto":
        return settings
    example_count = len(texts) * EXAMPLES_PER_TAGGED_SENTENCE if texts[0].words else len(texts)
    strategy, reason = defaults.select_strategy(example_count, class_count, runtime)
    strategy = resolve_strategy(strategy, reason, list_tuning_settings(settings))
    return replace(settings, strategy=strategy)


def _get_tokenizer_inputs(texts: Sequence[Text]) -> TokenizerInputs:
    if texts and texts[0].words:
        return [text.words for text in texts]
    return [part for text in texts for part in text.texts]
