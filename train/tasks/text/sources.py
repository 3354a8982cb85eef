"""Opening the model that a text run starts from, and validating it against the request."""

from collections.abc import Sequence

from ....models.registry import LABELED_TASKS, TEXT_MODELS, VECTOR_TASKS, ModelSpec, get_model_spec
from ...common.errors import ExemplaxError
from ...config.settings import Settings
from ...pretrained.sources import ModelSource
from ...storage.text_card import StoredTextModel
from ..registry import get_task_spec
from ..vectors.reading import read_vector_tables
from ..vectors.tables import VectorTables
from .coverage import require_vocabulary_coverage
from .loading import read_text_model

type StoredSource = StoredTextModel | VectorTables


def open_source(source: ModelSource) -> StoredSource:
    """Read the card or the word vectors of `source`. Raises if it is not a model of text."""
    modality = get_task_spec(source.task).modality
    if modality == "images":
        raise ExemplaxError(f"{source.name} is a model of images, and cannot read text.")
    if modality == "custom":
        raise ExemplaxError(f"{source.name} is for your own task, and cannot read text.")
    return (
        read_vector_tables(source.path) if source.task in VECTOR_TASKS else read_text_model(source)
    )


def open_default_source(
    name: str, input_sample: Sequence[str], target_sample: Sequence[str]
) -> StoredTextModel:
    """Read the checkpoint `name`. Raises if its vocabulary does not cover the two samples."""
    stored = read_text_model(name)
    require_vocabulary_coverage(name, stored.lexicon, input_sample, target_sample)
    return stored


def require_embedding_source(model_spec: ModelSpec, source_spec: ModelSpec | None) -> None:
    """Raise `ExemplaxError` unless a new model of `model_spec` can take the source's embeddings.

    `source_spec` is None for word vectors.
    """
    supplies_embeddings = source_spec is None or source_spec.is_bidirectional_lm
    if not (model_spec.accepts_embeddings and supplies_embeddings):
        names = [name for name in TEXT_MODELS if get_model_spec(name).accepts_embeddings]
        raise ExemplaxError(
            f"Only {', '.join(names)} start from another model, and only from word "
            "vectors or ELMo. To train a network further, use finetune with no --model."
        )


def list_finetuning_tasks(source_spec: ModelSpec, settings: Settings) -> tuple[str, ...]:
    """Return the tasks that `settings.source`, whose spec is `source_spec`, can be tuned for."""
    if source_spec.is_count_based:
        raise ExemplaxError(
            f"source={settings.source!r} is an n-gram model and has no trainable parameters. "
            "Run `train --model ngram-lm` on the combined corpus."
        )
    if source_spec.is_bidirectional_lm:
        return (*source_spec.tasks, *LABELED_TASKS)
    return source_spec.tasks


def require_applicable_functions(settings: Settings, spec: ModelSpec | None, subject: str) -> None:
    """Raise `ExemplaxError` if `settings.own` has a function that the run would not call.

    Args:
        settings: The settings, with their task.
        spec: The spec of the model or source that the user named, if any.
        subject: What is trained, for the message.
    """
    settings.own.require_unset(subject, "augment")
    if spec and spec.is_count_based:
        settings.own.require_unset(subject, *settings.own.names)
    is_bidirectional = settings.task == "lm" and spec and spec.is_bidirectional_lm
    if settings.task == "masked-lm" or is_bidirectional:
        settings.own.require_unset(subject, "loss")
