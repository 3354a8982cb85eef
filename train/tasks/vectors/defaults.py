"""Default settings for word vectors, which depend on the model and the size of the corpus."""

from dataclasses import replace

from ....models.registry import VECTOR_MODELS, get_model_spec
from ...common.errors import ExemplaxError
from ...config.parsing import flatten_settings
from ...config.settings import OPERATIONAL_KEYS, Settings, with_defaults
from ...data.text.corpus import Corpus
from .tables import SavedSettings, VectorTables

SHARED_KEYS = (
    "model",
    "source",
    "epochs",
    "steps",
    "batch_size",
    "learning_rate",
    "seed",
    "precision",
    *OPERATIONAL_KEYS,
    "text_column",
    "encoding",
    "tokenizer",
    "lowercase",
    "min_count",
    "sample",
)
NGRAM_KEYS = ("min_ngram", "max_ngram", "buckets")

TARGET_TOKEN_COUNT = 25_000_000  # over all epochs
SMALL_CORPUS_TOKEN_COUNT = 100_000
MAX_DEFAULT_EPOCHS = 50


def get_applicable_keys(model: str) -> tuple[str, ...]:
    """Return the names of the settings that affect `model`."""
    options = VECTOR_MODELS[model].options
    model_keys = [key for key in options if key != "documents"]
    ngram_keys = NGRAM_KEYS if "buckets" in options else ()
    return (*SHARED_KEYS, *model_keys, *ngram_keys)


def apply_source_defaults(settings: Settings, source: VectorTables) -> Settings:
    """Return `settings` for continuing to train `source`.

    The settings that determine the shapes of its tables cannot change. Its others are defaults.
    """
    saved = source.card.settings
    fixed: SavedSettings = {"dim": source.inputs.shape[1]}
    if ngrams := source.card.ngrams:
        fixed["min_ngram"] = ngrams.shortest
        fixed["max_ngram"] = ngrams.longest
        fixed["buckets"] = ngrams.buckets
        fixed["model"] = "fasttext"
    fixed |= {key: saved[key] for key in ("model", "concatenate") if key in saved}
    if saved.get("concatenate"):
        fixed["window"] = saved["window"]
    requested = flatten_settings(settings)
    for key, value in fixed.items():
        if requested[key] not in (None, value):
            raise ExemplaxError(
                f"{settings.source} has {key}={value}, which cannot change; got "
                f"{key}={requested[key]}. Remove that setting."
            )
    has_input_vectors = get_model_spec(settings.model or "skipgram").has_input_vectors
    if not has_input_vectors and "model" not in fixed:
        raise ExemplaxError(
            f"model={settings.model} has no input vectors to initialize from the source. "
            "Use doc2vec-dm."
        )
    inherited = {key: saved[key] for key in ("window", "negatives", "sample") if key in saved}
    if source.card.tokenizer.kind != "whitespace":
        inherited["tokenizer"] = source.card.tokenizer.kind
    return with_defaults(
        replace(settings, **fixed), model="skipgram", lowercase=source.is_uncased, **inherited
    )


def apply_corpus_defaults(settings: Settings, corpus: Corpus, on_cpu: bool) -> Settings:
    """Return `settings` with the defaults for `corpus`. `on_cpu` selects a smaller batch."""
    assert settings.model
    spec = get_model_spec(settings.model)
    if spec.has_input_vectors and not corpus.has_multi_word_line:
        raise ExemplaxError(
            "No line has more than one word, so no word has a context to learn from. "
            "Put a sentence or a document on each line."
        )
    is_small = corpus.token_count < SMALL_CORPUS_TOKEN_COUNT
    large_batch_size = 1024 if on_cpu else 4096
    defaults = {
        "dim": 100,
        "window": 5,
        "negatives": 5,
        "concatenate": False,
        "min_count": 2 if is_small else 5,
        # A threshold of 1e-3 would discard nearly all of a tiny corpus.
        "sample": min(1.0, max(1e-3, 10 / corpus.token_count)),
        "min_ngram": 3,
        "max_ngram": 6,
        "buckets": 2_000_000,
        "tokenizer": corpus.tokenizer.kind,
        "lowercase": False,
        "learning_rate": 0.025 * spec.learning_rate_scale,
        "batch_size": 256 if is_small else large_batch_size,
        "precision": "float32",
    }
    if settings.steps is None:
        min_epochs = 10 if "documents" in VECTOR_MODELS[settings.model].options else 5
        # More epochs of fine-tuning would overwrite what the source learned.
        max_epochs = min_epochs if settings.source else MAX_DEFAULT_EPOCHS
        target_epochs = round(TARGET_TOKEN_COUNT / corpus.token_count)
        defaults["epochs"] = min(max_epochs, max(min_epochs, target_epochs))
    applicable_keys = get_applicable_keys(settings.model)
    settings = with_defaults(
        settings, **{key: value for key, value in defaults.items() if key in applicable_keys}
    )
    if (settings.min_ngram or 0) > (settings.max_ngram or 0):
        raise ExemplaxError(
            f"min_ngram={settings.min_ngram} exceeds max_ngram={settings.max_ngram}. Set both."
        )
    return settings


def get_saved_settings(settings: Settings) -> SavedSettings:
    """Return the `settings` that model.json records: no paths, and nothing machine-specific."""
    assert settings.model
    excluded_keys = ("source", "text_column", *OPERATIONAL_KEYS)
    values = flatten_settings(settings)
    keys = [key for key in get_applicable_keys(settings.model) if key not in excluded_keys]
    return {key: values[key] for key in keys if values[key] is not None}
