"""The card of the model that a run trains: a new architecture, or a source adapted to a task."""

from dataclasses import dataclass, replace

from ....models.registry import FAMILIES, LABELED_TASKS, TEXT_MODELS, ModelSpec
from ...common.errors import ExemplaxError
from ...config.settings import Settings, with_defaults
from ...storage.text_card import TextCard

DEFAULT_WINDOW = 512
DEFAULT_STATEFUL_WINDOW = 1024  # tokens that a recurrent language model is scored on at once

type ModelOptions = dict[str, object]


@dataclass(frozen=True)
class LabelFields:
    """The fields of a `TextCard` that labeled training data decides."""

    labels: tuple[str, ...]
    label_separator: str
    pairs: bool
    unspaced_words: tuple[str, ...]
    word_separators: str


def create_card(
    settings: Settings,
    vocabulary_size: int,
    label_fields: LabelFields | None = None,
    embedder_card: TextCard | None = None,
) -> tuple[Settings, TextCard]:
    """Return `settings` with the defaults of `settings.model`, and the card of a new model.

    Args:
        settings: The settings, with a model and a task.
        vocabulary_size: The number of token IDs.
        label_fields: What the labels decide, for a classifier or a tagger.
        embedder_card: The card of a bidirectional language model that supplies the embeddings.
    """
    assert settings.model and settings.task
    architecture, task = TEXT_MODELS[settings.model], settings.task
    spec = FAMILIES[architecture.family]
    settings = with_defaults(settings, **architecture.options)
    options = {
        key: getattr(settings, key) for key in architecture.options
    } | architecture.fixed_options
    options |= {"vocabulary": vocabulary_size} | _get_head_options(spec, task, label_fields)
    if embedder_card:
        options["elmo"] = _get_embedder_options(embedder_card)

    predicts_next_token = task == "lm" and not spec.is_bidirectional_lm
    window = DEFAULT_STATEFUL_WINDOW if predicts_next_token else DEFAULT_WINDOW
    if label_fields and settings.context:
        window = settings.context
    window = options.get("context", window)
    card = TextCard(architecture.family, options, task, window, columns=settings.saved_columns)
    return settings, _add_label_fields(card, label_fields)


def adapt_card(
    settings: Settings, source: TextCard, label_fields: LabelFields | None = None
) -> TextCard:
    """Return the card of `source` with a head for `settings.task` and for `label_fields`."""
    assert settings.task
    task = settings.task
    options = adapt_options(settings, source, _get_head_options(source.spec, task, label_fields))
    if "masked-lm" in source.spec.tasks:
        # Until it is tuned, the first token says less about a text than the mean does.
        tunes_classifier = task == "classification" and settings.strategy != "head"
        if source.task != task or not tunes_classifier:
            options["pooling"] = "first" if tunes_classifier and not source.unit_length else "mean"
        options["pooler"] = options.get("pooler") if options["pooling"] == "first" else None
    window = settings.context if label_fields and settings.context else source.window
    card = TextCard(source.family, options, task, window, columns=settings.saved_columns)
    return _add_label_fields(card, label_fields)


def adapt_options(settings: Settings, source: TextCard, head_options: ModelOptions) -> ModelOptions:
    """Return the constructor keywords of `source`, with `head_options` and `settings.dropout`.

    Raises `ExemplaxError` if `settings.context` exceeds the source's position embeddings.
    """
    max_context = source.options.get("context")
    if max_context is not None and (settings.context or 0) > max_context:
        raise ExemplaxError(
            f"{settings.source} reads at most {max_context} tokens; got context={settings.context}."
        )
    options = source.options | head_options
    if settings.dropout is not None:
        options["dropout"] = settings.dropout
    return options


def _get_head_options(spec: ModelSpec, task: str, label_fields: LabelFields | None) -> ModelOptions:
    if task not in (*LABELED_TASKS, "masked-lm"):
        return {}
    class_count = len(label_fields.labels) if label_fields else 0
    options: ModelOptions = {"num_classes": class_count, "per_token": task == "tagging"}
    if "masked-lm" in spec.tasks:
        return options | {"pretraining": task == "masked-lm"}
    return options | {"pairs": bool(label_fields and label_fields.pairs)}


def _get_embedder_options(card: TextCard) -> ModelOptions:
    """Return the keywords of `card` that determine its shapes."""
    architecture = next(entry for entry in TEXT_MODELS.values() if entry.family == card.family)
    keys = architecture.options.keys() - {"dropout"}
    return {key: value for key, value in card.options.items() if key in keys}


def _add_label_fields(card: TextCard, label_fields: LabelFields | None) -> TextCard:
    return replace(card, **vars(label_fields)) if label_fields else card
