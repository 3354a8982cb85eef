"""Image classification, from scratch or from a pretrained checkpoint."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ....models.registry import SMALL_IMAGE_SIZE
from ...common.errors import ExemplaxError
from ...common.progress import log_info
from ...config import settings as groups
from ...config.settings import Settings, with_defaults
from ...data.diagnostics import report_diagnostics
from ...data.examples import Listing, compute_image_digests
from ...data.images.dataset import load_dataset
from ...data.images.decode import Preprocessing
from ...data.images.digests import compute_name_digest
from ...data.images.discovery import list_splits
from ...data.images.header_check import check_headers
from ...data.partition import ExampleDigests
from ...data.summary import summarize_labeled
from ...pretrained.hub import DEFAULT_SOURCE
from ...pretrained.sources import ModelSource, resolve_source
from ...storage.image_card import StoredImageModel
from ...storage.run_directory import RunDirectory
from ..base import (
    CheckResult,
    DataSources,
    LoadOptions,
    RunRequest,
    Task,
    TaskInputs,
    format_run_name,
)
from . import defaults

if TYPE_CHECKING:
    from ...engine.devices import Runtime
    from .job import ImageJob
    from .new_model import ModelConstructor, NewModel
    from .predictor import ImageClassifier

MAX_DECODED_FILES = 2000  # above this, `check` reads only headers unless it is thorough
_SPLIT_TITLES = {"train": "Image classification", "valid": "Validation", "test": "Test"}


@dataclass(frozen=True)
class ImageInputs(TaskInputs):
    """The listed images, and the model to train.

    Attributes:
        splits: The examples of each split, which are not yet decoded.
        initial_model: The architecture, or the checkpoint to fine-tune.
        constructor: The user's model class, if one was passed from Python.
        trust_code: Whether the checkpoint may import the class that it names.
        is_format_1: Whether the run began before preprocessing was fitted to the data.
    """

    splits: dict[str, Listing]
    initial_model: NewModel | StoredImageModel
    constructor: ModelConstructor | None
    trust_code: bool
    is_format_1: bool = False


class ImageTask(Task[ImageInputs]):
    description = "images"
    setting_groups = (
        groups.ModelSettings,
        groups.TransferSettings,
        groups.NetworkSettings,
        groups.ImageModelSettings,
        groups.TrainingSettings,
        groups.ValidationSettings,
        groups.LabelSettings,
        groups.FileSettings,
        groups.ImageSettings,
        groups.RuntimeSettings,
    )

    def read_inputs(self, request: RunRequest) -> ImageInputs:
        splits = list_image_splits(request.data, request.settings)
        settings = replace(request.settings, task=None)  # it only makes numeric labels classes
        if settings.binary_cross_entropy:
            settings.own.require_unset("a run with binary_cross_entropy", "loss")

        from .loading import read_image_model
        from .new_model import NewModel

        if settings.model:
            typical_side = splits["train"].estimate_typical_side(SMALL_IMAGE_SIZE)
            initial_model = NewModel(settings, request.constructor, typical_side)
        else:
            source = request.source or resolve_source(DEFAULT_SOURCE)
            settings = replace(settings, source=source.name)
            if settings.own.names:
                settings = with_defaults(settings, strategy="all")
            initial_model = read_image_model(source)
        run_name = format_run_name(request.data.description.first_path or Path("images"), settings)
        return ImageInputs(
            settings, run_name, splits, initial_model, request.constructor, request.trust_code
        )

    def migrate_inputs(self, inputs: ImageInputs, directory: RunDirectory) -> ImageInputs:
        if not (directory.record_path.exists() and directory.is_started):
            return inputs
        if directory.read_settings(Settings()).resize_mode is not None:
            return inputs
        settings, train = inputs.settings, inputs.splits["train"]
        if settings.resize_mode == "crop":  # recipes state what was the only mode of format 1
            settings = replace(settings, resize_mode=None)
        if train.is_streamed:
            train.digests = compute_image_digests(train.examples, compute_name_digest)
        return replace(inputs, settings=settings, is_format_1=True)

    def compute_fingerprints(self, inputs: ImageInputs) -> dict[str, str]:
        from ...pretrained.loading import compute_model_fingerprint

        fingerprints = {
            f"{name} data": split.compute_fingerprint() for name, split in inputs.splits.items()
        }
        if isinstance(inputs.initial_model, StoredImageModel):
            fingerprints["starting point"] = compute_model_fingerprint(inputs.initial_model)
        else:
            fingerprints["starting point"] = inputs.initial_model.compute_fingerprint()
        return fingerprints

    def create_job(
        self,
        inputs: ImageInputs,
        settings: Settings,
        runtime: Runtime,
        directory: RunDirectory | None,
    ) -> ImageJob:
        from .job import create_image_job

        return create_image_job(
            inputs.splits,
            inputs.initial_model,
            settings,
            runtime,
            directory,
            constructor=inputs.constructor,
            trust_code=inputs.trust_code,
            is_format_1=inputs.is_format_1,
        )

    def load_predictor(self, source: ModelSource, options: LoadOptions) -> ImageClassifier:
        from .loading import load_image_classifier, read_image_model

        runtime = options.select_runtime()
        stored = read_image_model(source)
        if options.test_flip is not None:
            stored = replace(stored, card=replace(stored.card, test_flip=options.test_flip))
        return load_image_classifier(stored, runtime, trust_code=options.trust_code)

    def check_data(self, request: RunRequest, *, thorough: bool) -> CheckResult:
        settings = request.settings
        splits = list_image_splits(request.data, settings)
        file_count = sum(
            isinstance(example.source, Path)
            for split in splits.values()
            for example in split.examples
        )
        if file_count > MAX_DECODED_FILES and not (thorough or settings.split_from):
            partition = check_headers(splits)
            report_diagnostics(partition, ExampleDigests(), headers_only=True)
            return CheckResult(partition, summarize_labeled(splits, partition))
        settings, preprocessing = defaults.resolve_input_settings(settings, Preprocessing(), splits)
        pinned_digests = ExampleDigests()
        if settings.split_from:
            from .loading import read_image_model

            pinned_digests = read_image_model(settings.split_from).example_digests
        dataset = load_dataset(splits, preprocessing, settings, pinned_digests)
        report_diagnostics(dataset, ExampleDigests())
        return CheckResult(dataset, summarize_labeled(splits, dataset))


def list_image_splits(data: DataSources, settings: Settings) -> dict[str, Listing]:
    """List the labeled images of each split of `data`, and log what was found and skipped.

    `settings` decides whether the training images are streamed.
    """
    if settings.task not in (None, "classification"):
        raise ExemplaxError(f"The setting task does not apply to images; got {settings.task!r}.")
    splits = list_splits(data.description)
    splits["train"].is_streamed = defaults.should_stream(settings, splits["train"])
    for name, listing in splits.items():
        log_info(f"{_SPLIT_TITLES[name]}: {listing.format_summary()}.")
        for omission in listing.format_omissions():
            log_info(omission)
    return splits
