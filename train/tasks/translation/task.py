"""Translation, and the other tasks of encoder-decoders."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ...common.errors import ExemplaxError, format_count
from ...common.progress import log_info
from ...config.settings import Settings, with_defaults
from ...data.sources.description import DataDescription
from ...data.summary import DataSummary, SplitSummary
from ...data.text.pairs import read_pairs
from ...pretrained.sources import ModelSource
from ...storage.run_directory import RunDirectory
from ...storage.text_card import StoredTextModel
from ..base import CheckResult, Job, LoadOptions, RunRequest
from ..text.base_task import BaseTextTask, DefaultSource, TextInputs, sample_texts
from ..text.checking import count_vocabulary
from ..text.reading import HELD_OUT_TITLES, require_supported_task
from . import defaults
from .data import PairData, PairSplits

if TYPE_CHECKING:
    from ...engine.devices import Runtime
    from .predictor import TextTranslator


class TranslationTask(BaseTextTask[PairSplits]):
    """Training on pairs of a source text and a target text."""

    description = "translation"
    default_source_tasks = ("translation",)

    def read_splits(
        self, description: DataDescription, settings: Settings, supported_tasks: tuple[str, ...]
    ) -> tuple[Settings, PairSplits]:
        require_supported_task(settings, supported_tasks)
        description.report_unused()
        splits: PairSplits = {}
        for split, data in description.splits.items():
            pairs = splits[split] = read_pairs(data, description.options)
            title = HELD_OUT_TITLES.get(split, "Translation")
            log_info(f"{title}: {format_count(len(pairs), 'pair')}, from {pairs.origin}.")
            train_languages = splits["train"].languages
            if pairs.languages != train_languages and pairs.languages == train_languages[::-1]:
                raise ExemplaxError(
                    f"{pairs.origin} has the languages of the training data in reverse order. "
                    "Give the source first, and then the target."
                )
        return replace(settings, task="translation"), splits

    def select_default_source(self, splits: PairSplits, settings: Settings) -> DefaultSource:
        pairs = splits["train"]
        return DefaultSource(
            defaults.DEFAULT_SOURCE, sample_texts(pairs.sources), sample_texts(pairs.targets)
        )

    def list_applicable_keys(self, settings: Settings) -> tuple[str, ...]:
        return defaults.list_applicable_keys(settings)

    def compute_split_fingerprints(self, splits: PairSplits) -> dict[str, str]:
        return {split: pairs.compute_fingerprint() for split, pairs in splits.items()}

    def create_job(
        self,
        inputs: TextInputs[PairSplits],
        settings: Settings,
        runtime: Runtime,
        directory: RunDirectory | None,
    ) -> Job:
        from ..text.loading import read_checkpoint_digests
        from .job import TranslationJob

        source = inputs.source
        assert source is None or isinstance(source, StoredTextModel)  # no translator takes vectors
        resumed_digests = read_checkpoint_digests(directory)
        return TranslationJob(
            inputs.splits, settings, source, runtime.without_convolutions, resumed_digests
        )

    def load_predictor(self, source: ModelSource, options: LoadOptions) -> TextTranslator:
        from ..text.loading import read_text_model
        from .loading import load_translator

        runtime = options.select_runtime().without_convolutions
        return load_translator(read_text_model(source), runtime)

    def check_data(self, request: RunRequest, *, thorough: bool) -> CheckResult:
        description = request.data.description
        settings, splits = self.read_splits(description, request.settings, ("translation",))
        # This logs the pairs that training would skip, and any data leakage.
        PairData(splits, with_defaults(settings, model=defaults.DEFAULT_CHECK_MODEL), None)
        summaries = {
            split: SplitSummary(len(pairs), pairs.origins) for split, pairs in splits.items()
        }
        vocabulary = count_vocabulary(splits["train"].sources + splits["train"].targets)
        return CheckResult(vocabulary, DataSummary("translation", "text", "text", summaries))
