"""Estimating an n-gram language model from counts."""

import time
from collections.abc import Mapping

from ....models.text.ngram import KneserNey
from ...config.settings import Settings
from ...data.text.unlabeled import encode_stream
from ...engine.log import write_stepless_log
from ...engine.plan import Plan
from ...metrics import Metrics
from ...storage.run_directory import RunDirectory
from ..base import Evaluation, TrainResult
from .language_data import prepare_language_data
from .language_model import NgramLanguageModel, replace_unseen_ids


class NgramJob:
    """Counts the n-grams of `splits["train"]` in one pass, with no steps and no checkpoints."""

    def __init__(self, splits: Mapping[str, list[str]], settings: Settings) -> None:
        self.splits = splits
        self.data = prepare_language_data(splits, settings, None)
        self.settings = self.data.settings

    def train_model(self, directory: RunDirectory) -> TrainResult[NgramLanguageModel]:
        model = self._count_ngrams()
        metrics = model.compute_metrics(self.data.valid_lines) if self.data.valid_lines else {}
        write_stepless_log(directory.path, {}, metrics)
        return TrainResult(model, Evaluation(metrics))

    def evaluate_test_split(self, predictor: NgramLanguageModel) -> Metrics:
        return predictor.compute_metrics(self.splits["test"])

    def estimate_cost(self) -> Plan:
        start_time = time.perf_counter()
        memory_bytes = sum(table.nbytes for table in self._count_ngrams().counts.tables.values())
        seconds = time.perf_counter() - start_time
        line_count = len(self.data.train_lines)
        rate = line_count / seconds
        return Plan(line_count, 1, memory_bytes, rate, rate, seconds, unit="lines")

    def _count_ngrams(self) -> NgramLanguageModel:
        data = self.data
        ids = replace_unseen_ids(encode_stream(data.train_lines, data.lexicon).ids, data.lexicon)
        counts = KneserNey.from_tokens(ids, **data.card.options)
        return NgramLanguageModel(data.card, data.lexicon, counts, data.example_digests)
