"""A run of a custom task: its split, its settings and its initial model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from flax import nnx
from jaxtyping import Int, PyTree

from ...common.errors import format_count
from ...common.progress import log_info
from ...config.settings import Settings, with_defaults
from ...data.examples import Digests
from ...data.leakage import report_split_overlap
from ...data.partition import ExampleDigests
from ...data.splits import draw_unlabeled_validation
from ...engine.defaults import apply_training_defaults, compute_row_batch_sizes
from ...engine.devices import Runtime
from ...engine.loop import train_module
from ...engine.plan import Plan, measure_training
from ...engine.weights import create_initial_weights, get_weights, load_weights
from ...metrics import Metrics
from ...storage.run_directory import RunDirectory
from ..base import Evaluation, TrainResult
from .example_digests import format_sample_names
from .interface import Examples, UserTask
from .objective import CustomObjective
from .predictor import CustomCard, CustomPredictor

DEFAULT_VALID_FRACTION = 0.1
DEFAULT_BATCH_SIZE = 128


@dataclass
class CustomJob:
    objective: CustomObjective
    settings: Settings
    test_examples: Examples

    def estimate_cost(self) -> Plan:
        model = self.objective.model
        return measure_training(model, self.objective, model.card.batch_size, "examples")

    def train_model(self, directory: RunDirectory) -> TrainResult[CustomPredictor]:
        objective, model = self.objective, self.objective.model
        weights = train_module(
            model.module, objective, objective.settings, model.runtime, directory
        )
        return TrainResult(model.with_weights(weights), Evaluation(objective.validate(weights)))

    def evaluate_test_split(self, predictor: CustomPredictor) -> Metrics:
        return predictor.compute_metrics(self.test_examples)


@dataclass(frozen=True)
class _Subset:
    """A view of `examples` that reads none of them until it is indexed."""

    examples: Examples
    indices: Int[np.ndarray, "examples"]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> PyTree:
        return self.examples[int(self.indices[index])]


def create_custom_job(
    task_class: type[UserTask],
    splits: Mapping[str, Examples],
    digests: Mapping[str, Digests],
    settings: Settings,
    runtime: Runtime,
    *,
    draw_validation: bool,
) -> CustomJob:
    """Split the data, fill in the default settings and build the initial model.

    Args:
        task_class: The user's class.
        splits: The examples of each split.
        digests: The digests of a sample of each split or, with `draw_validation`, of all
            training examples.
        settings: The requested settings.
        runtime: The devices and the precision.
        draw_validation: Whether to hold out part of the training examples.
    """
    class_path = format_class_path(task_class)
    train, valid = splits["train"], splits.get("valid", ())
    log_info(f"{class_path}: {format_count(len(train), 'example')}.")
    if draw_validation:
        settings = with_defaults(settings, valid_fraction=DEFAULT_VALID_FRACTION)
        train, valid = _hold_out_validation(train, digests["train"], settings)
        digests = {**digests, "train": digests["train"][train.indices]}
    names = {split: format_sample_names(len(examples)) for split, examples in splits.items()}
    report_split_overlap(digests, names, "examples")

    settings = apply_training_defaults(
        settings,
        epochs=10,
        batch_size=min(DEFAULT_BATCH_SIZE, len(train)),
        learning_rate=1e-3,
        weight_decay=0.01,
    )
    batch_sizes = compute_row_batch_sizes(settings, settings.batch_size or 1, len(runtime.devices))
    task = task_class()
    abstract_module = nnx.eval_shape(lambda: task.build(nnx.Rngs(0)))
    weights = create_initial_weights(task.build, settings.seed, get_weights(abstract_module))
    model = CustomPredictor.create(
        CustomCard(class_path, batch_sizes["batch_size"]),
        task,
        load_weights(abstract_module, weights, class_path),
        runtime,
        ExampleDigests(np.unique(digests["train"])),
    )
    objective = CustomObjective(model, train, valid, replace(settings, **batch_sizes))
    return CustomJob(objective, settings, splits.get("test", ()))


def format_class_path(task_class: type) -> str:
    """Return the `module:Class` from which `task_class` is imported again."""
    return f"{task_class.__module__}:{task_class.__qualname__}"


def _hold_out_validation(
    examples: Examples, digests: Digests, settings: Settings
) -> tuple[_Subset, _Subset]:
    is_valid = draw_unlabeled_validation(digests, settings.valid_fraction, settings.seed)
    log_info(f"Holding out {format_count(int(is_valid.sum()), 'example')} for validation.")
    return _Subset(examples, np.flatnonzero(~is_valid)), _Subset(examples, np.flatnonzero(is_valid))
