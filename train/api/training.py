"""`fit` and `finetune`: validate the arguments, select the task, and hand it to the runner."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...models import ARCHITECTURES, TEXT_MODELS, VECTOR_MODELS
from ..common.allocator import configure_allocator
from ..common.errors import ExemplaxError, create_unknown_name_error
from ..common.progress import record_messages
from ..config.custom_functions import CustomFunctions
from ..config.parsing import flatten_settings, parse_settings, require_applicable_keys
from ..config.settings import Settings
from ..engine.cluster import join_hosts, request_determinism
from ..engine.platforms import restrict_devices
from ..pretrained.sources import resolve_source
from ..tasks.base import DataSources, RunRequest
from ..tasks.registry import TASKS, TaskSpec, get_task_spec, select_task
from .models import load
from .requests import (
    PathLike,
    Recipe,
    create_data_sources,
    require_applicable_settings,
    resolve_settings,
)

if TYPE_CHECKING:
    from ..data.sources.items import Data
    from ..engine.plan import Plan
    from ..tasks.predictor import Predictor

_TEXT_MODEL_NAMES = (*VECTOR_MODELS, *TEXT_MODELS)


@dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever the path of a model is expected.

    Attributes:
        path: The run directory.
        settings: The settings, with every default filled in.
        metrics: The metrics of each split, as in `metrics.json`.
        plan: The measured cost of a dry run, and otherwise None.
    """

    path: Path
    settings: Settings
    metrics: dict[str, dict[str, float]]
    plan: Plan | None = None

    def __post_init__(self) -> None:
        # The settings that a custom optimizer replaces were resolved, but never used.
        unset = {key: getattr(Settings(), key) for key in self.settings.own.unused_settings}
        object.__setattr__(self, "settings", replace(self.settings, **unset))

    @cached_property
    def model(self) -> Predictor:
        """The trained model, which is loaded on first access."""
        return load(self.path, device=self.settings.device, trust_code=True)

    def __fspath__(self) -> str:
        return str(self.path)


def fit(
    data: Data,
    *,
    model: str | Callable[..., Any] | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    out: PathLike | None = None,
    recipe: Recipe | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Run:
    """Train a model from scratch, or resume the same run in `out`.

    Args:
        data: The training data: paths, a table, or examples in memory.
        model: An architecture's name, or an NNX class built as `Class(num_classes, rngs=...)`.
        valid: Validation data. By default it is drawn from `data`.
        test: Data to score once, after training.
        out: The run directory. By default `runs/DATA-MODEL`.
        recipe: A recipe's name, a TOML file, or settings.
        dry_run: Measure the speed and memory of the run, and write nothing.
        **settings: Fields of `Settings`, which override `recipe`. `loss`, `optimizer` and
            `augment` can also be functions, and `task` a class.

    Raises:
        ExemplaxError: If an argument, a setting or the data is invalid.
    """
    if isinstance(settings.get("task"), type):
        task_class = settings.pop("task")
        requested = _prepare_run(recipe, settings | {"model": model})
        request = RunRequest(DataSources(data, valid, test), requested, constructor=task_class)
        return _run_request(request, out, dry_run, TASKS["own"])

    constructor = None if model is None or isinstance(model, str) else model
    if constructor:
        model = f"{constructor.__module__}:{constructor.__qualname__}"
    requested = _prepare_run(recipe, settings | ({"model": model} if model else {}))
    _require_trainable_from_scratch(requested)
    source = resolve_source(requested.source) if requested.source else None
    sources = create_data_sources(data, valid, test, requested)
    return _run_request(RunRequest(sources, requested, source, constructor), out, dry_run)


def finetune(
    data: Data,
    *,
    source: PathLike | None = None,
    valid: Data | None = None,
    test: Data | None = None,
    out: PathLike | None = None,
    recipe: Recipe | None = None,
    dry_run: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Run:
    """Adapt a pretrained checkpoint or an earlier run to new labels or new text.

    Args:
        data: The training data: paths, a table, or examples in memory.
        source: A Hub name, a checkpoint, a file of word vectors or a run. By default, a checkpoint
            that suits `data`.
        valid: Validation data. By default it is drawn from `data`.
        test: Data to score once, after training.
        out: The run directory. By default `runs/DATA-SOURCE`.
        recipe: A recipe's name, a TOML file, or settings.
        dry_run: Measure the speed and memory of the run, and write nothing.
        trust_code: Allow `source` to import the class that it names.
        **settings: Fields of `Settings`, such as `strategy`, which override `recipe`.

    Raises:
        ExemplaxError: If an argument, a setting or the data is invalid.
    """
    if not isinstance(source, str | os.PathLike | None):
        raise ExemplaxError("source must be a run, or the name or path of a model.")
    requested = _prepare_run(recipe, settings | ({"source": os.fspath(source)} if source else {}))
    model_source = resolve_source(requested.source) if requested.source else None
    modality = get_task_spec(model_source.task).modality if model_source else None
    if modality == "custom":
        raise ExemplaxError(f"{source} is for your own task. Load it in that task's build method.")
    if requested.strategy == "head":
        requested.own.require_unset("the strategy head, which takes no steps", *requested.own.names)
    if requested.model and (modality != "text" or requested.model not in _TEXT_MODEL_NAMES):
        raise ExemplaxError("finetune takes its architecture from --from. Drop the setting model.")
    sources = create_data_sources(data, valid, test, requested)
    request = RunRequest(sources, requested, model_source, trust_code=trust_code)
    return _run_request(request, out, dry_run)


def _run_request(
    request: RunRequest, out: PathLike | None, dry_run: bool, task_spec: TaskSpec | None = None
) -> Run:
    with record_messages() as messages:
        task = (task_spec or select_task(request)).create_task()
        require_applicable_settings(task, request.settings)
        inputs = task.read_inputs(request)
        directory = Path(out).expanduser() if out else Path("runs", inputs.run_name)

        from ..runner import run_job

        return Run(directory, *run_job(task, inputs, directory, messages, dry_run=dry_run))


def _require_trainable_from_scratch(settings: Settings) -> None:
    name = settings.model
    if name in TEXT_MODELS:  # some start from word vectors, which their task validates
        return
    if settings.source or settings.strategy != "auto" or settings.head_inputs:
        raise ExemplaxError("The settings source, strategy and head_inputs are for finetune.")
    if not name:
        raise ExemplaxError("Name an architecture with --model. `exemplax models` lists them.")
    if name in ARCHITECTURES or name in VECTOR_MODELS or ":" in name:
        return
    if "/" in name:
        raise ExemplaxError(f"{name} is not an architecture. Did you mean finetune --from?")
    raise create_unknown_name_error("model", name, [*ARCHITECTURES, *_TEXT_MODEL_NAMES])


def _prepare_run(recipe: Recipe | None, keywords: dict[str, Any]) -> Settings:
    """Return the requested settings, after joining the other hosts and checking the device."""
    configure_allocator()
    own = CustomFunctions.pop_from(keywords)
    requested = replace(resolve_settings(recipe, keywords), own=own)
    if own.optimizer is not None:
        applicable = flatten_settings(requested).keys() - own.unused_settings
        require_applicable_keys(parse_settings(keywords), applicable, "your own optimizer")
    restrict_devices(requested.device)
    if requested.deterministic:
        request_determinism()
    join_hosts()
    if requested.device != "auto":
        from ..engine.devices import Runtime

        Runtime.select(requested.device)
    return requested
