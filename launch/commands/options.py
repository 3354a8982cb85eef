"""The option groups that several commands share. Each field's docstring is its help text."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from ...train import api
from ...train.common.errors import ExemplaxError
from ...train.config.parsing import parse_settings
from ...train.config.settings import DataFormat, Device, Precision, TextTaskName, TokenizerKind
from ...train.pretrained.sources import ModelSource
from ...train.tasks.registry import get_task_spec

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from ...train.tasks.predictor import Predictor

Paths = Annotated[tuple[Path, ...], Parameter(consume_multiple=True)]
RequiredPaths = Annotated[list[Path], Parameter(consume_multiple=True)]
Strings = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]
ColumnNames = Annotated[tuple[str, ...] | None, Parameter(consume_multiple=True)]
# Parameters with the names of these flags would shadow a module and a builtin.
JsonFlag = Annotated[bool, Parameter(name="--json")]
PrintFlag = Annotated[bool, Parameter(name="--print")]


@Parameter(name="*", group="Tables")
@dataclass(frozen=True)
class TableOptions:
    path_column: str | None = None
    "The column of image paths, if it is not `path`."
    label_column: str | None = None
    "The column of labels, by name or number, if it is not `label`; or one-hot columns, as a,b,c."
    group_column: str | None = None
    "Rows with the same value in this column stay on one side of the validation split."
    label_separator: str | None = None
    "The separator between the labels in a cell of multi-label data."
    encoding: str | None = None
    "The encoding of text files, such as windows-1251. By default it is detected."


@Parameter(name="*", group="Text")
@dataclass(frozen=True)
class TextOptions:
    task: TextTaskName | None = None
    "The task, where there is a choice. With classification, any numeric labels are classes."
    data_format: DataFormat | None = None
    "The format of the files. By default it is detected. lines are a label, then a text."
    text_column: ColumnNames = None
    "A table's column of text, if it is not `text`; or two, for pairs."
    tokenizer: TokenizerKind | None = None
    "By default subword for Transformers, words for prose, and whitespace for pretokenized text."
    lowercase: bool | None = None
    "Convert the text to lowercase."
    min_count: int | None = None
    "Drop words with fewer occurrences than this. For vectors 5, or 2 in a small corpus."
    dim: int | None = None
    "The dimension of the word vectors. For vectors 100, and otherwise the model's."
    window: int | None = None
    "The maximum number of context words on each side of a word. By default 5."
    negatives: int | None = None
    "Negative samples per prediction, by default 5; or 0 for the full softmax."


@Parameter(name="*", group="Reading")
@dataclass(frozen=True)
class ReadingOptions:
    path_column: str | None = None
    "A table's column of image paths, if it is not `path`."
    text_column: ColumnNames = None
    "A table's column of text, if it is not `text`; or two, for pairs."
    data_format: DataFormat | None = None
    "The format of text files. By default it is detected. lines are a label, then a text."
    encoding: str | None = None
    "The encoding of text files, such as windows-1251. By default it is detected."


@Parameter(name="*", group="Translation")
@dataclass(frozen=True)
class DecodingOptions:
    beam: int | None = None
    "The beam width; 1 is greedy search. By default 4, or as the model was saved."
    length_penalty: float | None = None
    "Higher favors longer translations, and 0 ranks by probability alone. By default 1."
    prefix: str | None = None
    'The task prefix of a T5, such as "translate English to German:".'


@Parameter(name="*", group="Translation")
@dataclass(frozen=True)
class CandidateOptions:
    n_best: int | None = None
    "Write JSON Lines, with this many translations of each line and their scores."
    alignments: bool | None = None
    "Write JSON Lines, with the source word that each word of a translation attends to most."
    sample: bool | None = None
    "Sample each token by its probability, instead of beam search."
    temperature: float | None = None
    "The sampling temperature. Below 1 favors probable tokens."
    top_k: int | None = None
    "Sample from only this many of the most probable tokens."
    top_p: float | None = None
    "Sample from only the most probable tokens whose probabilities sum to this."
    seed: int | None = None
    "The random seed for sampling. By default 0."


@Parameter(name="*", group="Run")
@dataclass(frozen=True)
class RunOptions:
    valid: Paths = ()
    "Validation data. By default it is split from DATA."
    test: Paths = ()
    "Test data, which is evaluated once, after training."
    out: Path | None = None
    "The run directory. By default runs/DATA-MODEL."
    dry_run: bool = False
    "Print the settings, the measured speed and memory, and the estimated time."


@Parameter(name="*", group="Settings")
@dataclass(frozen=True)
class SettingOptions:
    recipe: str | None = None
    "A name from `exemplax recipes`, or a TOML file of settings. Options override it."
    set: tuple[str, ...] = ()
    "KEY=VALUE for any other setting, such as augment.rotation=10. Can be repeated."
    seed: int | None = None
    "The random seed for the split, the initial weights, shuffling, augmentation and dropout."


@Parameter(name="*", group="Training")
@dataclass(frozen=True)
class TrainingOptions:
    epochs: int | None = None
    "The number of passes over the training data."
    steps: int | None = None
    "The number of optimizer updates, instead of epochs."
    batch_size: int | None = None
    "Examples per update, over all devices. For a translator, target tokens."
    learning_rate: float | None = None
    "The peak learning rate of the schedule."
    precision: Precision | None = None
    "auto is bfloat16 where the hardware supports it, with float32 weights."
    device: Device | None = None
    "auto is the best device type that JAX finds."
    profile: bool | None = None
    "Write a JAX profile of a few steps to the run directory."


@Parameter(name="*", group="Model")
@dataclass(frozen=True)
class RuntimeOptions:
    precision: Precision = "auto"
    "auto is bfloat16 where the hardware supports it."
    device: Device = "auto"
    "auto is the best device type that JAX finds."

    def load_predictor(self, source: ModelSource) -> Predictor:
        """Load `source` with these options. JAX is imported only if its task needs it."""
        task_spec = get_task_spec(source.task)
        if task_spec.modality == "custom":
            raise ExemplaxError(
                f"{source.name} was trained on a custom task. Open it from Python, with load."
            )
        if task_spec.needs_jax:
            from ...train.engine.devices import configure_process

            configure_process()
        return api.load(source, **asdict(self))


@Parameter(name="*", group="Model")
@dataclass(frozen=True)
class LoadingOptions(RuntimeOptions):
    trust_code: bool = False
    "Allow a saved model to import the class that it names."
    test_flip: Annotated[bool | None, Parameter(negative="--no-test-flip")] = None
    "Average over each image and its horizontal flip. By default, as the model was saved."


DEFAULT_TABLE = TableOptions()
DEFAULT_TEXT = TextOptions()
DEFAULT_READING = ReadingOptions()
DEFAULT_DECODING = DecodingOptions()
DEFAULT_CANDIDATES = CandidateOptions()
DEFAULT_RUN = RunOptions()
DEFAULT_SETTINGS = SettingOptions()
DEFAULT_TRAINING = TrainingOptions()
DEFAULT_RUNTIME = RuntimeOptions()
DEFAULT_LOADING = LoadingOptions()


def collect_options(*groups: DataclassInstance, **options: object) -> dict[str, Any]:
    """Return `options` and the fields of `groups` as one dictionary, without the None values."""
    for group in groups:
        options |= asdict(group)
    return {key: value for key, value in options.items() if value is not None}


def create_api_keywords(*groups: DataclassInstance, **options: object) -> dict[str, Any]:
    """Return `groups` and `options` as keywords of the Python API, with `--set` expanded.

    `groups` must include a `SettingOptions`. A named option overrides `--set`.
    """
    keywords = collect_options(*groups, **options)
    assignments = {}
    for assignment in keywords.pop("set"):
        key, separator, value = assignment.partition("=")
        if not separator:
            raise ExemplaxError(f"--set takes KEY=VALUE; got {assignment!r}.")
        assignments[key.strip()] = value.strip()
    parse_settings(assignments)  # rejects `--set out=x`, which is a keyword but not a setting
    return assignments | keywords
