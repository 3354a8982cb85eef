"""The interfaces between the API, a task and the runner.

    request -> Task.read_inputs -> inputs -> Task.create_job -> Job.train_model -> Predictor

A task's module imports JAX only inside the methods that need it, so that `check` runs without it
and bad data is reported before it loads.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from ..common.errors import UnsupportedOperationError
from ..config.settings import Device, Precision, ReadOptions, Settings

if TYPE_CHECKING:
    from ..data.partition import Partition
    from ..data.sources.description import DataDescription
    from ..data.sources.items import Data
    from ..data.summary import DataSummary
    from ..data.text.corpus import Vocabulary
    from ..engine.devices import Runtime
    from ..engine.plan import Plan
    from ..metrics import Metrics
    from ..pretrained.sources import ModelSource
    from ..report.page import Section
    from ..storage.run_directory import RunDirectory
    from .predictor import Predictor


@dataclass(frozen=True)
class DataSources:
    """The data arguments of a command, as the user gave them."""

    train: Data
    valid: Data | None = None
    test: Data | None = None
    options: ReadOptions = field(default_factory=ReadOptions)

    @cached_property
    def description(self) -> DataDescription:
        """The files and tables of each split."""
        from ..data.sources.description import resolve_data

        return resolve_data(self.train, self.valid, self.test, self.options)


@dataclass(frozen=True)
class RunRequest:
    """What the user asked to train.

    Attributes:
        data: The training, validation and test data.
        settings: The settings as given, before any default is filled in.
        source: What `settings.source` names, if anything.
        constructor: The user's model class or task class, if one was passed from Python.
        trust_code: Whether `source` may import the class that it names.
    """

    data: DataSources
    settings: Settings
    source: ModelSource | None = None
    constructor: Callable[..., Any] | None = None
    trust_code: bool = False


@dataclass(frozen=True)
class TaskInputs:
    """What a task has read for a run. Each task adds its own fields.

    Attributes:
        settings: The requested settings, with the task and the source that the data decided.
        run_name: The name of the directory in `runs/` that is used without `out`.
    """

    settings: Settings
    run_name: str


@dataclass(frozen=True)
class LoadOptions:
    """The keywords of `load`."""

    device: Device = "auto"
    precision: Precision = "auto"
    trust_code: bool = False
    test_flip: bool | None = None

    def select_runtime(self) -> Runtime:
        from ..engine.devices import Runtime

        return Runtime.select(self.device, self.precision)


class CheckResult(NamedTuple):
    data: Partition | Vocabulary
    summary: DataSummary


@dataclass(frozen=True)
class Evaluation:
    """Metrics, and a function that builds the report's sections on the predictions behind them."""

    metrics: Metrics = field(default_factory=dict)
    create_sections: Callable[[], list[Section]] = list


@dataclass(frozen=True)
class TrainResult[P: Predictor]:
    """The model that a run keeps.

    Attributes:
        predictor: The model.
        validation: Its scores on validation data. The metrics are empty if there is none.
        notes: Sentences for the report's methods paragraph.
        train_metrics: Metrics on the training data, for a task that reports any.
        validate_later: Computes `validation` after the model is saved, for a job whose training
            leaves no final checkpoint.
    """

    predictor: P
    validation: Evaluation
    notes: Sequence[str] = ()
    train_metrics: Metrics | None = None
    validate_later: Callable[[], Evaluation] | None = None


class Job[P: Predictor](Protocol):
    """A model and its data, ready to train. `runner.run_job` is the only caller.

    Attributes:
        settings: The settings with their defaults. Planning or training may decide further ones.
    """

    settings: Settings

    def estimate_cost(self) -> Plan:
        """Measure a few steps, for a dry run."""
        ...

    def train_model(self, directory: RunDirectory) -> TrainResult[P]:
        """Train, or resume from the newest checkpoint in `directory`."""
        ...

    def evaluate_test_split(self, predictor: P) -> Metrics:
        """Return the metrics of `predictor` on the test data. It is called only if there is any."""
        ...


class Task[Inputs: TaskInputs](ABC):
    """Everything that differs between kinds of training. `registry.py` lists the subclasses.

    Attributes:
        description: What the task trains on, for error messages.
        setting_groups: The groups of `Settings` that apply. Changing any other key is an error.
        default_precision: What `precision="auto"` means, if not the device's fastest.
    """

    description: ClassVar[str]
    setting_groups: ClassVar[tuple[type, ...]]
    default_precision: ClassVar[Precision] = "auto"

    @abstractmethod
    def read_inputs(self, request: RunRequest) -> Inputs:
        """Validate `request`, and read as much of its data as identifies the run."""

    def migrate_inputs(self, inputs: Inputs, directory: RunDirectory) -> Inputs:
        """Return `inputs` as an earlier format read them, if it wrote the run in `directory`."""
        return inputs

    @abstractmethod
    def compute_fingerprints(self, inputs: Inputs) -> dict[str, str]:
        """Return the digests that `run.json` records: "SPLIT data" and "starting point"."""

    @abstractmethod
    def create_job(
        self, inputs: Inputs, settings: Settings, runtime: Runtime, directory: RunDirectory | None
    ) -> Job:
        """Split the data, fill in the default settings and build the initial model.

        Args:
            inputs: The result of `read_inputs`.
            settings: The requested settings or, for a resumed run, those that it recorded.
            runtime: The devices and the precision.
            directory: The run's directory, which may hold a checkpoint, or None for a dry run.
        """

    @abstractmethod
    def load_predictor(self, source: ModelSource, options: LoadOptions) -> Predictor:
        """Open `source`, whose `task` is one of this class's."""

    def check_data(self, request: RunRequest, *, thorough: bool) -> CheckResult:
        """Read the data as training would, and log what it holds."""
        raise UnsupportedOperationError(f"check does not support {self.description}.")


def format_run_name(data_path: Path, settings: Settings) -> str:
    """Return a directory name such as `photos-resnet18`, from `data_path` and the model."""
    path = Path(os.path.normpath(data_path.absolute()))
    is_train_split = re.fullmatch(r"(?i)train(.images.*)?", path.stem)
    data_name = path.parent.name if is_train_split else path.stem
    if str(data_path).startswith("tfds:"):
        data_name = re.sub(r"[^\w.]+", "-", str(data_path).partition(":")[2].partition("@")[0])
    model = (settings.model or settings.source or "model").rstrip("/")
    return f"{data_name}-{re.split(r'[/:]', model)[-1]}"
