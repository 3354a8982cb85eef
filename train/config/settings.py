"""Every setting of a run. The command line, recipe files and Python use the same keys.

`None` and "auto" are resolved by the task's `defaults.py`, and `config.toml` records the result.
docs/reference/settings.md describes each key.
"""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from .custom_functions import CustomFunctions

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Count = Annotated[int, Meta(ge=1)]
NonNegative = Annotated[float, Meta(ge=0, le=1e30)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Probability = Annotated[float, Meta(ge=0, le=1)]
ImageSize = Annotated[int, Meta(ge=8, le=4096)]
Counts = Annotated[tuple[Count, ...], Meta(min_length=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**31)]
BeamSize = Annotated[int, Meta(ge=1, le=256)]
LengthPenalty = Annotated[float, Meta(ge=0, le=10)]
Strategy = Literal["auto", "head", "last", "all"]
Precision = Literal["auto", "float32", "bfloat16"]
Device = Literal["auto", "cpu", "gpu", "tpu"]
TokenizerKind = Literal["whitespace", "words", "unspaced", "subword"]
TextTaskName = Literal["classification", "tagging", "lm", "masked-lm", "translation"]
DataFormat = Literal["table", "lines", "conll", "text"]
VectorFormat = Literal["word2vec-text", "word2vec-binary", "fasttext"]
Format = Literal["exemplax", "safetensors", "onnx", "stablehlo", VectorFormat]
Optimizer = Literal["auto", "adamw", "sgd", "sgdw", "muon", "normalized-muon"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
ResizeMode = Literal["crop", "squash", "pad"]
Byte = Annotated[int, Meta(ge=0, le=255)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Role = Literal["kernel", "embedding", "bias", "norm", "other"]


@dataclass(frozen=True)
class Augment:
    """Random augmentation of training images."""

    crop: Annotated[float, Meta(gt=0, le=1)] | None = None  # minimum fraction of the area
    flip: bool | None = None
    alternate_flip: bool = False  # with `flip`: each example is mirrored in every second epoch
    rotation: Annotated[float, Meta(ge=0, le=180)] = 0.0  # degrees
    translation: Fraction | None = None  # fraction of the image size
    translation_padding: Literal["edge", "reflect"] = "edge"
    brightness: Fraction = 0.0
    contrast: Fraction = 0.0
    randaugment: Annotated[float, Meta(ge=0, le=10)] = 0.0  # the magnitude
    randaugment_layers: Count = 2
    randaugment_policy: Literal["timm", "big-vision"] = "timm"
    erasing: Probability = 0.0  # the fraction of images that have a box erased
    mixup: NonNegative = 0.0  # alpha of the Beta distribution
    cutmix: NonNegative = 0.0


@dataclass(frozen=True)
class ParameterGroup:
    """Optimizer settings for the parameters that `patterns` match, as those of `freeze` do."""

    patterns: Annotated[tuple[str, ...], Meta(min_length=1)]
    learning_rate_scale: Positive = 1.0
    momentum: Fraction | None = None  # None inherits `Settings.momentum`
    schedule_fraction: Annotated[float, Meta(gt=0, le=1)] = 1.0  # the rate is 0 in later steps


@dataclass(frozen=True)
class ReadOptions:
    """How to read data. A field that is None is inferred from the data.

    A column is given by its name or by its number, counting from 1.

    Attributes:
        path: The column of image paths.
        label: The column of labels.
        group: The column whose equal values must be in the same split.
        separator: The delimiter between the labels in one cell; empty if a cell is one label.
        text: The column of texts.
        pair: The column of the second text of a pair.
        encoding: The character encoding of text files and tables.
        data_format: The layout of a text file.
        task: The text task that the data is for.
        known_labels: The labels of a trained model.
        saved_inputs: A trained model's input columns, which are used if the table has them.
        saved_label: A trained model's label column, which is used if the table has it.
        detects_conll: Whether CoNLL is detected from a file's content, as well as its suffix.
    """

    path: str | None = None
    label: str | None = None
    group: str | None = None
    separator: str | None = None
    text: str | None = None
    pair: str | None = None
    encoding: str | None = None
    data_format: DataFormat | None = None
    task: TextTaskName | None = None
    known_labels: tuple[str, ...] = ()
    saved_inputs: tuple[str, ...] = ()
    saved_label: str | None = None
    detects_conll: bool = True


@dataclass(frozen=True)
class SavedColumns:
    """The columns that were named for training, which a model looks for in later tables."""

    inputs: tuple[str, ...] = ()
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """What is trained, and what it starts from."""

    model: str | None = None
    source: str | None = None
    task: TextTaskName | None = None


@dataclass(frozen=True, kw_only=True)
class TransferSettings:
    """How a pretrained classifier is adapted to new labels."""

    strategy: Strategy = "auto"


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """Regularization of any network that is trained by gradient descent."""

    dropout: Fraction | None = None
    label_smoothing: Fraction | None = None


@dataclass(frozen=True, kw_only=True)
class ImageModelSettings:
    """The structure, loss and transfer of an image classifier."""

    fall_back_to_head: bool | None = None
    head_inputs: tuple[str, ...] = ()
    freeze_norm: bool | None = None
    stochastic_depth: Fraction | None = None
    activation: Literal["sigmoid", "tanh", "relu", "leaky-relu", "prelu", "gelu"] | None = None
    pooling: Literal["max", "average", "min", "cross-channel"] | None = None
    widths: Counts | None = None
    depths: Counts | None = None
    blur_pool: Literal["convolutions", "all"] | None = None
    initialization: Literal["torchvision", "mosaic"] | None = None
    binary_cross_entropy: bool = False  # even for single-label data


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The length of a run, its batches and its optimizer."""

    epochs: Count | None = None
    steps: Count | None = None
    patience: Count | None = None
    batch_size: Count | None = None
    micro_batch_size: Count | None = None
    freeze: tuple[str, ...] = ()
    optimizer: Optimizer = "auto"
    learning_rate: Annotated[float, Meta(gt=0, le=1e38)] | None = None
    momentum: Fraction = 0.9
    nesterov: bool = False
    schedule: Literal["cosine", "linear", "step", "constant"] = "cosine"
    warmup: Fraction = 0.1
    clip_norm: NonNegative | None = None
    weight_decay: NonNegative | None = None
    independent_weight_decay: bool = False  # divide `weight_decay` by the peak learning rate
    l1: NonNegative = 0.0
    l2: NonNegative = 0.0
    decay_roles: tuple[Role, ...] = ("kernel",)
    parameter_groups: tuple[ParameterGroup, ...] = ()
    weight_average: Fraction | None = None


@dataclass(frozen=True, kw_only=True)
class ValidationSettings:
    """The validation split that is drawn where the data has none."""

    valid_fraction: Fraction | None = None


@dataclass(frozen=True, kw_only=True)
class LabelSettings:
    """How labeled examples are read, split and weighted."""

    label_column: str | None = None
    group_column: str | None = None
    label_separator: str | None = None
    split_from: str | None = None
    balance_classes: bool | None = None


@dataclass(frozen=True, kw_only=True)
class FileSettings:
    """How text files and tables are decoded."""

    encoding: str | None = None


@dataclass(frozen=True, kw_only=True)
class ImageSettings:
    """How images are read, preprocessed and augmented."""

    path_column: str | None = None
    group_similar: bool = True
    stream: bool | None = None
    image_size: ImageSize | None = None
    start_size: ImageSize | None = None
    end_size: ImageSize | None = None
    growth_interval: tuple[Probability, Probability] = (0.25, 0.75)  # fractions of the steps
    resize_mode: ResizeMode | None = None
    resize_size: ImageSize | None = None
    interpolation: Interpolation | None = None
    pixel_mean: tuple[Probability, Probability, Probability] | None = None
    pixel_std: tuple[Positive, Positive, Positive] | None = None
    test_flip: bool | None = None
    test_translation: Annotated[int, Meta(ge=0)] = 0  # pixels
    exif_rotation: bool | None = None
    bit_depth: Annotated[int, Meta(ge=8, le=16)] | None = None
    intensity_range: tuple[float, float] | None = None
    background: tuple[Byte, Byte, Byte] | None = None
    augment: Augment = Augment()


@dataclass(frozen=True, kw_only=True)
class TextSettings:
    """How text is read and tokenized, and the size of its embedding tables."""

    text_column: str | None = None
    pair_column: str | None = None
    data_format: DataFormat | None = None
    tokenizer: TokenizerKind | None = None
    lowercase: bool | None = None
    min_count: Count | None = None
    dim: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    buckets: Annotated[int, Meta(ge=1, le=10**9)] | None = None


@dataclass(frozen=True, kw_only=True)
class VectorSettings:
    """The objective of word and document vectors."""

    sample: Probability | None = None
    window: Annotated[int, Meta(ge=1, le=100)] | None = None
    negatives: Annotated[int, Meta(ge=0, le=1000)] | None = None
    min_ngram: Annotated[int, Meta(ge=1, le=20)] | None = None
    max_ngram: Annotated[int, Meta(ge=1, le=20)] | None = None
    concatenate: bool | None = None


@dataclass(frozen=True, kw_only=True)
class TextModelSettings:
    """The structure and pretraining of a network for text."""

    vocabulary_size: Annotated[int, Meta(ge=3, le=10**7)] | None = None
    context: Annotated[int, Meta(ge=8, le=65_536)] | None = None
    order: Annotated[int, Meta(ge=2, le=20)] | None = None
    hidden: Annotated[int, Meta(ge=1, le=65_536)] | None = None
    layers: Annotated[int, Meta(ge=1, le=200)] | None = None
    heads: Count | None = None
    kernel_sizes: (
        Annotated[tuple[Annotated[int, Meta(ge=1, le=16)], ...], Meta(min_length=1)] | None
    ) = None
    filters: Count | None = None
    highways: Annotated[int, Meta(ge=0, le=20)] | None = None
    tie_weights: bool | None = None
    direct_connections: bool | None = None
    mask_fraction: Annotated[float, Meta(gt=0, lt=1)] | None = None
    cell: Literal["lstm", "gru"] | None = None
    attention: Literal["dot", "additive"] | None = None
    norm_first: bool | None = None


@dataclass(frozen=True, kw_only=True)
class DecodingSettings:
    """Beam search. These are saved with a translator."""

    prefix: str | None = None
    beam: BeamSize | None = None
    length_penalty: LengthPenalty | None = None


@dataclass(frozen=True, kw_only=True)
class RuntimeSettings:
    """The seed, the devices, and how often a run saves."""

    seed: Seed = 0
    precision: Precision = "auto"
    device: Device = "auto"
    save_seconds: NonNegative = 60.0
    profile: bool = False
    deterministic: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings(
    # A dataclass takes its fields from its last base first.
    RuntimeSettings,
    DecodingSettings,
    TextModelSettings,
    VectorSettings,
    TextSettings,
    ImageSettings,
    FileSettings,
    LabelSettings,
    ValidationSettings,
    TrainingSettings,
    ImageModelSettings,
    NetworkSettings,
    TransferSettings,
    ModelSettings,
):
    """Every setting of a run, as the flat keys that users write. A task lists its groups."""

    own: CustomFunctions = field(default_factory=CustomFunctions)  # Python only; never saved

    @property
    def saved_columns(self) -> SavedColumns:
        """The column settings that a model card records."""
        inputs = self.path_column, self.text_column, self.pair_column
        return SavedColumns(tuple(filter(None, inputs)), self.label_column)

    @property
    def read_options(self) -> ReadOptions:
        """The settings that control how data is read."""
        return ReadOptions(
            path=self.path_column,
            label=self.label_column,
            group=self.group_column,
            separator=self.label_separator,
            text=self.text_column,
            pair=self.pair_column,
            encoding=self.encoding,
            data_format=self.data_format,
            task=self.task,
        )


def get_setting_names(*groups: type) -> tuple[str, ...]:
    """Return the keys of the dataclasses `groups`, with a nested one as `augment.flip`."""
    names: list[str] = []
    for setting in chain.from_iterable(map(fields, groups)):
        if is_dataclass(setting.default):
            names += [f"{setting.name}.{nested.name}" for nested in fields(setting.default)]
        else:
            names.append(setting.name)
    return tuple(names)


DEFAULT_ANALOGY_WORDS = 30_000  # the most frequent, as in word2vec's own evaluation

# A run is ranked and plotted by the first of these metrics that it has.
HEADLINE_METRICS = (
    "bleu",
    "span_f1",
    "mean_average_precision",
    "accuracy",
    "perplexity",
    "analogy_accuracy",
    "spearman",
)
# These do not define the result, so they may differ when a run resumes.
OPERATIONAL_KEYS = ("device", "save_seconds", "profile", "deterministic")
RUNTIME_KEYS = get_setting_names(RuntimeSettings)
TRAINING_KEYS = get_setting_names(TrainingSettings)
COLUMN_KEYS = ("data_format", "pair_column", "label_column", "group_column", "label_separator")
PAIR_READING_KEYS = ("data_format", "text_column", "pair_column", "encoding")
# These affect a run only through its examples, which have their own fingerprint.
READING_KEYS = (*PAIR_READING_KEYS, "path_column", "label_column")
DECODING_KEYS = get_setting_names(DecodingSettings)


def with_defaults[T: DataclassInstance](settings: T, **defaults: object) -> T:
    """Return `settings` with `defaults` applied to the fields that are None or "auto"."""
    changes = {
        key: value for key, value in defaults.items() if getattr(settings, key) in (None, "auto")
    }
    return replace(settings, **changes)


def get_total_steps(settings: Settings, steps_per_epoch: int) -> int:
    """Return the run's step count: `settings.steps`, or its epochs times `steps_per_epoch`."""
    return settings.steps or (settings.epochs or 1) * steps_per_epoch
