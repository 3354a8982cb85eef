"""What the tasks of text networks share: choosing a source, and identifying a run."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ....models.registry import LABELED_TASKS, get_model_spec
from ...common.progress import log_info
from ...config import settings as groups
from ...config.parsing import require_applicable_keys
from ...config.settings import Settings, with_defaults
from ...data.sources.description import DataDescription
from ...storage.text_card import StoredTextModel
from ..base import RunRequest, Task, TaskInputs, format_run_name
from .defaults import DEFAULT_MODEL_FOR_EMBEDDINGS

if TYPE_CHECKING:
    from .sources import StoredSource

MAX_SAMPLE_TEXTS = 500  # from which the language of the training data is judged


@dataclass(frozen=True)
class TextInputs[Splits](TaskInputs):
    """The data of a text run, and what it starts from.

    Attributes:
        splits: The data of each split, by name.
        source: The checkpoint or word vectors, or None to train from scratch.
    """

    splits: Splits
    source: StoredSource | None


class DefaultSource(NamedTuple):
    """A checkpoint's name, and samples of the training text that its vocabulary must cover."""

    name: str
    input_sample: Sequence[str]
    target_sample: Sequence[str] = ()


class BaseTextTask[Splits](Task[TextInputs[Splits]]):
    """A task of text networks. A subclass defines the form of its data, `Splits`.

    Attributes:
        default_source_tasks: The tasks that have a default checkpoint.
    """

    default_source_tasks: ClassVar[tuple[str, ...]]
    setting_groups = (
        groups.ModelSettings,
        groups.TransferSettings,
        groups.NetworkSettings,
        groups.TrainingSettings,
        groups.ValidationSettings,
        groups.LabelSettings,
        groups.FileSettings,
        groups.TextSettings,
        groups.TextModelSettings,
        groups.DecodingSettings,
        groups.RuntimeSettings,
    )

    @abstractmethod
    def read_splits(
        self, description: DataDescription, settings: Settings, supported_tasks: tuple[str, ...]
    ) -> tuple[Settings, Splits]:
        """Return `settings` with a task from `supported_tasks`, and the data of `description`."""

    @abstractmethod
    def select_default_source(self, splits: Splits, settings: Settings) -> DefaultSource:
        """Return the checkpoint for `splits`, when `settings` name no model and no source."""

    @abstractmethod
    def list_applicable_keys(self, settings: Settings) -> tuple[str, ...]:
        """Return the keys that apply to the task and the model in `settings`."""

    @abstractmethod
    def compute_split_fingerprints(self, splits: Splits) -> dict[str, str]:
        """Return the digest of each of `splits`, by name."""

    def read_inputs(self, request: RunRequest) -> TextInputs[Splits]:
        from . import sources

        description, settings = request.data.description, request.settings
        source = sources.open_source(request.source) if request.source else None
        source_spec = source.card.spec if isinstance(source, StoredTextModel) else None
        model_spec = get_model_spec(settings.model) if settings.model else None
        if model_spec:
            if source:
                sources.require_embedding_source(model_spec, source_spec)
            supported_tasks = model_spec.tasks
        elif source_spec:
            supported_tasks = sources.list_finetuning_tasks(source_spec, settings)
        else:
            supported_tasks = self.default_source_tasks

        settings, splits = self.read_splits(description, settings, supported_tasks)
        if source_spec and source_spec.is_bidirectional_lm and settings.task in LABELED_TASKS:
            settings = with_defaults(settings, model=DEFAULT_MODEL_FOR_EMBEDDINGS)
        if not (settings.model or source):
            default = self.select_default_source(splits, settings)
            log_info(f"Starting from {default.name}. Choose another with --from.")
            settings = replace(settings, source=default.name)
            source = sources.open_default_source(*default)

        subject = settings.model or f"fine-tuning for {settings.task}"
        require_applicable_keys(settings, self.list_applicable_keys(settings), subject)
        sources.require_applicable_functions(settings, model_spec or source_spec, subject)
        run_name = format_run_name(description.first_path or Path("text"), settings)
        return TextInputs(settings, run_name, splits, source)

    def compute_fingerprints(self, inputs: TextInputs[Splits]) -> dict[str, str]:
        from ...pretrained.loading import compute_model_fingerprint

        digests = self.compute_split_fingerprints(inputs.splits)
        fingerprints = {f"{split} data": digest for split, digest in digests.items()}
        if isinstance(inputs.source, StoredTextModel):
            fingerprints["starting point"] = compute_model_fingerprint(inputs.source)
        else:
            fingerprints["starting point"] = inputs.source.fingerprint if inputs.source else "new"
        return fingerprints


def sample_texts(texts: Sequence[str]) -> Sequence[str]:
    """Return up to `MAX_SAMPLE_TEXTS` of `texts`, evenly spaced."""
    return texts[:: -(-len(texts) // MAX_SAMPLE_TEXTS)]
