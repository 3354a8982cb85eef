"""A run of image classification: its split, its settings and its initial model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ....models.registry import get_family_spec
from ...config.settings import Settings
from ...data.diagnostics import report_diagnostics
from ...data.examples import Listing
from ...data.images.clipping import report_clipped_images
from ...data.images.dataset import ImageDataset, load_dataset
from ...data.partition import ExampleDigests
from ...engine.devices import Runtime
from ...engine.hosts import run_on_primary
from ...engine.plan import Plan
from ...metrics import Metrics
from ...storage.card import import_constructor
from ...storage.image_card import ImageCard, StoredImageModel
from ...storage.run_directory import RunDirectory
from ..base import TrainResult
from ..finetuning import list_tuning_settings, report_class_changes, report_ignored_settings
from . import defaults
from .evaluation import compute_test_metrics
from .loading import load_image_classifier, read_image_model
from .new_model import ModelConstructor, NewModel, create_abstract_module, get_model_options
from .plan import measure_plan, record_automatic_strategy
from .predictor import ImageClassifier
from .preprocessing import override_preprocessing, record_preprocessing
from .strategies import finetune_classifier, replace_head, train_classifier


@dataclass
class ImageJob:
    """Trains `model` on `data`.

    Attributes:
        tuning_settings: The keys that the user set and that a linear probe would ignore.
        unreadable_test_count: How many test images could not be decoded.
    """

    model: ImageClassifier
    data: ImageDataset
    settings: Settings
    tuning_settings: Sequence[str]
    unreadable_test_count: int

    def estimate_cost(self) -> Plan:
        plan = measure_plan(self.model, self.data, self.settings, self.tuning_settings)
        self.settings = record_automatic_strategy(self.settings, self.data, self.tuning_settings)
        return plan

    def train_model(self, directory: RunDirectory) -> TrainResult[ImageClassifier]:
        run_on_primary(lambda: directory.write_text("split.csv", self.data.format_split_table()))
        if not self.settings.source:
            return train_classifier(self.model, self.data, self.settings, directory)
        self.settings, result = finetune_classifier(
            self.model, self.data, self.settings, directory, self.tuning_settings
        )
        return result

    def evaluate_test_split(self, predictor: ImageClassifier) -> Metrics:
        metrics = compute_test_metrics(predictor, self.data)
        return metrics | {"unreadable": self.unreadable_test_count}


def create_image_job(
    splits: dict[str, Listing],
    initial_model: NewModel | StoredImageModel,
    settings: Settings,
    runtime: Runtime,
    directory: RunDirectory | None,
    *,
    constructor: ModelConstructor | None,
    trust_code: bool,
    is_format_1: bool,
) -> ImageJob:
    """Decode and split the images of `splits`, fill in `settings`, and build the model to train.

    The arguments are those of `ImageTask.create_job` and the fields of `ImageInputs`. The job holds
    no reference to a source checkpoint, so the original head is freed when this returns.
    """
    family = initial_model.card.family
    settings, preprocessing = defaults.resolve_input_settings(
        settings, initial_model.card.preprocessing, splits
    )
    preprocessing = override_preprocessing(preprocessing, settings)
    # This precedes decoding, so that a bad checkpoint is reported at once.
    source = None
    if isinstance(initial_model, StoredImageModel):
        source = load_image_classifier(initial_model, runtime, trust_code=trust_code)
    constructor = constructor or import_constructor(family, trust_code=True)
    options = initial_model.card.options | get_model_options(settings, constructor)

    source_digests = source.example_digests if source else ExampleDigests()
    pinned_digests = source_digests
    if settings.split_from:
        pinned_digests = source_digests | read_image_model(settings.split_from).example_digests
    # Format 1 decoded only a sample of streamed images, and its split has rows for the rest.
    is_sampled = is_format_1 and splits["train"].is_streamed
    data = load_dataset(
        splits,
        preprocessing,
        replace(settings, group_similar=False) if is_sampled else settings,
        pinned_digests,
        split_path=_find_saved_split(directory),
        fit_preprocessing=not is_format_1,
    )
    preprocessing = data.images.preprocessing
    report_diagnostics(data, source_digests)
    report_ignored_settings(settings)
    report_class_changes(initial_model.card.labels, data.classes)
    held_out_examples = [data.examples[index] for index in (*data.valid, *data.test)]
    report_clipped_images(held_out_examples, preprocessing)

    tuning_settings = list_tuning_settings(settings)
    if not is_format_1:
        settings = record_preprocessing(settings, preprocessing)
    settings = defaults.resolve_training_settings(settings, data, runtime, get_family_spec(family))
    card = ImageCard(
        family,
        options,
        data.classes,
        preprocessing,
        label_separator=splits["train"].separator,
        test_flip=bool(settings.test_flip),
        test_translation=settings.test_translation,
        columns=settings.saved_columns,
    )
    training_sizes = [size for size in (settings.start_size, settings.end_size) if size]
    if training_sizes:
        create_abstract_module(card, constructor, training_sizes)  # raises for an invalid size
    if isinstance(initial_model, NewModel):
        model = initial_model.initialize(card, runtime, data)
    else:
        assert source
        model = replace_head(source, card, settings.head_inputs)
    test_count = len(splits["test"].examples) if "test" in splits else 0
    return ImageJob(model, data, settings, tuning_settings, test_count - len(data.test))


def _find_saved_split(directory: RunDirectory | None) -> Path | None:
    """Return the `split.csv` of the run in `directory`, if that run is being resumed."""
    if directory is None or not directory.is_started:
        return None
    path = directory.path / "split.csv"
    return path if path.exists() else None
