"""The task of `fit(data, task=SomeClass)`."""

from dataclasses import dataclass

from ...common.errors import ExemplaxError, format_count
from ...common.files import compute_hex_digest
from ...config.custom_functions import compute_code_fingerprint
from ...config.settings import RuntimeSettings, Settings, TrainingSettings, ValidationSettings
from ...data.examples import Digests
from ...data.partition import ExampleDigests
from ...engine.devices import Runtime
from ...pretrained.loading import load_module
from ...pretrained.sources import ModelSource
from ...storage.card import import_constructor, parse_card
from ...storage.run_directory import RunDirectory
from ..base import LoadOptions, RunRequest, Task, TaskInputs
from .example_digests import compute_example_digests, require_examples
from .interface import Examples, UserTask
from .job import CustomJob, create_custom_job, format_class_path
from .predictor import CustomCard, CustomPredictor


@dataclass(frozen=True)
class CustomInputs(TaskInputs):
    """The user's class and examples.

    Attributes:
        digests: Of a sample of each split or, with `draw_validation`, of all training examples.
        draw_validation: Whether the validation examples are held out from the training ones.
    """

    task_class: type[UserTask]
    splits: dict[str, Examples]
    digests: dict[str, Digests]
    draw_validation: bool


class CustomTask(Task[CustomInputs]):
    description = "your own task"
    setting_groups = (TrainingSettings, ValidationSettings, RuntimeSettings)

    def read_inputs(self, request: RunRequest) -> CustomInputs:
        task_class, settings, data = request.constructor, request.settings, request.data
        assert isinstance(task_class, type)
        class_path = format_class_path(task_class)
        settings.own.require_unset(class_path, "loss", "augment")
        if not issubclass(task_class, UserTask):
            raise ExemplaxError(
                f"{class_path} needs the methods build(rngs) and scores(module, batch)."
            )
        arguments = {"train": data.train, "valid": data.valid, "test": data.test}
        splits = {
            name: require_examples(argument)
            for name, argument in arguments.items()
            if argument is not None
        }
        draw_validation = "valid" not in splits and settings.valid_fraction != 0
        digests = {
            name: compute_example_digests(examples, sample=name != "train" or not draw_validation)
            for name, examples in splits.items()
        }
        run_name = task_class.__name__
        return CustomInputs(settings, run_name, task_class, splits, digests, draw_validation)

    def compute_fingerprints(self, inputs: CustomInputs) -> dict[str, str]:
        fingerprints = {}
        for name, digests in inputs.digests.items():
            size = format_count(len(inputs.splits[name]), "example")
            fingerprints[f"{name} data"] = f"{size}, {compute_hex_digest(digests.tobytes())}"
        return fingerprints | {"starting point": compute_code_fingerprint(inputs.task_class)}

    def create_job(
        self,
        inputs: CustomInputs,
        settings: Settings,
        runtime: Runtime,
        directory: RunDirectory | None,
    ) -> CustomJob:
        return create_custom_job(
            inputs.task_class,
            inputs.splits,
            inputs.digests,
            settings,
            runtime,
            draw_validation=inputs.draw_validation,
        )

    def load_predictor(self, source: ModelSource, options: LoadOptions) -> CustomPredictor:
        runtime = options.select_runtime()
        card = parse_card(source.path, CustomCard)
        task = import_constructor(card.family, trust_code=options.trust_code)()
        module = load_module(task.build, {}, source.path / "weights")
        return CustomPredictor.create(card, task, module, runtime, ExampleDigests.read(source.path))
