"""Text classification, tagging, language modeling and masked language modeling."""

from typing import TYPE_CHECKING

from ....models.registry import LABELED_TASKS, get_model_spec
from ...config.settings import Settings
from ...data.sources.description import DataDescription
from ...data.text.unlabeled import compute_lines_fingerprint
from ...pretrained.sources import ModelSource
from ...storage.run_directory import RunDirectory
from ...storage.text_card import StoredTextModel
from ..base import CheckResult, Job, LoadOptions, RunRequest
from ..predictor import Predictor
from . import defaults, reading
from .base_task import BaseTextTask, DefaultSource, TextInputs, sample_texts
from .checking import check_text
from .defaults import UNLABELED_TASKS
from .reading import TextSplits, is_labeled

if TYPE_CHECKING:
    from ...engine.devices import Runtime


class TextTask(BaseTextTask[TextSplits]):
    """The four tasks share this class, since the data can decide between them."""

    description = "text"
    default_source_tasks = (*LABELED_TASKS, *UNLABELED_TASKS)

    def read_splits(
        self, description: DataDescription, settings: Settings, supported_tasks: tuple[str, ...]
    ) -> tuple[Settings, TextSplits]:
        return reading.read_splits(description, settings, supported_tasks)

    def select_default_source(self, splits: TextSplits, settings: Settings) -> DefaultSource:
        if is_labeled(splits):
            sample = sample_texts(splits["train"].examples.texts[0].to_pylist())
        else:
            sample = sample_texts(splits["train"])
        return DefaultSource(defaults.select_default_source(str(settings.task), sample), sample)

    def list_applicable_keys(self, settings: Settings) -> tuple[str, ...]:
        return defaults.list_applicable_keys(settings)

    def compute_split_fingerprints(self, splits: TextSplits) -> dict[str, str]:
        if is_labeled(splits):
            return {split: listing.compute_fingerprint() for split, listing in splits.items()}
        return {split: compute_lines_fingerprint(lines) for split, lines in splits.items()}

    def create_job(
        self,
        inputs: TextInputs[TextSplits],
        settings: Settings,
        runtime: Runtime,
        directory: RunDirectory | None,
    ) -> Job:
        from .classification_job import ClassificationJob
        from .language_job import LanguageJob
        from .loading import load_network, read_checkpoint_digests
        from .network import TextNetwork
        from .ngram_job import NgramJob

        runtime, source = runtime.without_convolutions, inputs.source
        if isinstance(source, StoredTextModel):
            source = load_network(source, runtime)
        if is_labeled(inputs.splits):
            resumed_digests = read_checkpoint_digests(directory)
            return ClassificationJob(inputs.splits, settings, source, runtime, resumed_digests)
        if settings.model and get_model_spec(settings.model).is_count_based:
            return NgramJob(inputs.splits, settings)
        assert source is None or isinstance(source, TextNetwork)  # only classifiers take vectors
        return LanguageJob(inputs.splits, settings, source, runtime)

    def load_predictor(self, source: ModelSource, options: LoadOptions) -> Predictor:
        from .loading import load_text_model, read_text_model

        runtime = options.select_runtime().without_convolutions
        return load_text_model(read_text_model(source), runtime)

    def check_data(self, request: RunRequest, *, thorough: bool) -> CheckResult:
        return check_text(request.data.description, request.settings)
