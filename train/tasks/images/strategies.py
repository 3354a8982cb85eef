"""Training an image classifier from scratch, or by transfer learning (`head`, `last`, `all`)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from flax import nnx

from ...common.errors import create_unknown_name_error
from ...common.progress import log_info
from ...config.settings import Settings, with_defaults
from ...data.images.dataset import ImageDataset
from ...engine.hosts import run_on_primary
from ...engine.log import write_stepless_log
from ...engine.loop import train_module
from ...engine.optimizer import get_trainable_roles
from ...engine.weights import get_weights, load_weights
from ...metrics import Metrics
from ...metrics.formatting import format_headline
from ...metrics.selection import get_selection_score
from ...storage.image_card import ImageCard
from ...storage.run_directory import RunDirectory
from ..base import Evaluation, TrainResult
from ..finetuning import resolve_strategy
from ..linear_probe import LinearProbe
from . import defaults
from .evaluation import compute_split_outputs, evaluate_validation_logits
from .objective import ImageObjective
from .predictor import ImageClassifier


class _ProbeResult(NamedTuple):
    """A linear probe on the features of `model`, fitted to the training split."""

    model: ImageClassifier
    probe: LinearProbe
    temperature: float
    validation: Evaluation


def train_classifier(
    model: ImageClassifier, data: ImageDataset, settings: Settings, directory: RunDirectory
) -> TrainResult[ImageClassifier]:
    """Train `model` on `data` by gradient descent, with checkpoints in `directory`."""
    settings = freeze_early_stages(model, settings)
    objective = ImageObjective(model, data, settings)
    trained_model, evaluation = objective.calibrate_model(
        train_module(model.module, objective, settings, model.runtime, directory)
    )
    trained_model.example_digests = model.example_digests | data.get_example_digests(refitted=False)
    return TrainResult(trained_model, evaluation)


def finetune_classifier(
    model: ImageClassifier,
    data: ImageDataset,
    settings: Settings,
    directory: RunDirectory,
    tuning_settings: Sequence[str],
) -> tuple[Settings, TrainResult[ImageClassifier]]:
    """Fit a linear probe to the frozen network, then tune it unless the strategy is `head`.

    Args:
        model: The result of `replace_head`.
        data: The data set.
        settings: The settings, whose strategy may still be `auto`.
        directory: The run directory.
        tuning_settings: The keys that the user set and that a linear probe would ignore.

    Returns:
        `settings` with the resolved strategy, and the model to keep.
    """
    get_trainable_roles(model.module, settings.freeze)  # reject an unknown layer before any work
    frozen = _fit_probe(model, data, settings)
    frozen_metrics = frozen.validation.metrics
    if frozen_metrics:
        log_info(f"Linear probe: validation {format_headline(frozen_metrics)}")
    settings = _resolve_strategy_settings(settings, data, frozen_metrics, tuning_settings)
    run_on_primary(lambda: directory.write_settings(settings))

    if settings.strategy == "head":
        write_stepless_log(directory.path, {"penalty": frozen.probe.head.penalty}, frozen_metrics)
        return settings, _finalize_probe(frozen, data)

    calibrated_head = frozen.probe.head.apply_temperature(frozen.temperature)
    initial_model = frozen.model.with_weights(calibrated_head.weights)
    result = train_classifier(initial_model, data, settings, directory)
    if settings.own.loss:  # refitting the head would use cross-entropy instead
        return settings, result
    tuned = _fit_probe(result.predictor, data, settings)
    tuned_metrics = tuned.validation.metrics
    if tuned_metrics:
        log_info(f"Fine-tuned, with a refitted head: validation {format_headline(tuned_metrics)}")
        if settings.fall_back_to_head and (
            get_selection_score(tuned_metrics, data) <= get_selection_score(frozen_metrics, data)
        ):
            note = "Fine-tuning did not improve on the linear probe, so the linear probe is kept."
            log_info(note)
            return settings, _finalize_probe(frozen, data, [note])
    return settings, _finalize_probe(tuned, data)


def freeze_early_stages(model: ImageClassifier, settings: Settings) -> Settings:
    """Return `settings` with the early stages of `model` frozen, if its strategy is `last`."""
    if settings.strategy != "last":
        return settings
    early_stage_count = max(1, len(model.stages) - model.staged_module.late_stage_count)
    return replace(settings, freeze=(*settings.freeze, *model.stages[:early_stage_count]))


def replace_head(
    source: ImageClassifier, card: ImageCard, head_inputs: Sequence[str]
) -> ImageClassifier:
    """Return the network of `source` with a zero-initialized head for the classes of `card`.

    The head reads the stages `head_inputs`, by default all that it can: early stages retain the
    color and texture to which the last is invariant.
    """
    for stage in head_inputs:
        if stage not in source.stages:
            raise create_unknown_name_error("stage", stage, source.stages)
    options = card.options | {
        "head_inputs": tuple(head_inputs) or source.staged_module.exportable_head_inputs
    }
    if "auxiliary" in options:
        options["auxiliary"] = False
    card = replace(card, options=options)
    abstract_module = nnx.eval_shape(lambda: card.build_module(nnx.Rngs(0), type(source.module)))
    pretrained = get_weights(source.module)
    weights = {
        name: np.zeros(array.shape, array.dtype) if name.startswith("head.") else pretrained[name]
        for name, array in get_weights(abstract_module).items()
    }
    module = load_weights(abstract_module, weights, "The source")
    return ImageClassifier(card, module, source.runtime, source.example_digests)


def _resolve_strategy_settings(
    settings: Settings, data: ImageDataset, probe_metrics: Metrics, tuning_settings: Sequence[str]
) -> Settings:
    """Return `settings` with `strategy` and `fall_back_to_head` decided."""
    if settings.strategy != "auto":
        return with_defaults(settings, fall_back_to_head=False)
    probe_score = get_selection_score(probe_metrics, data)[0] if probe_metrics else None
    automatic, reason = defaults.choose_strategy(len(data.train), len(data.classes), probe_score)
    strategy = resolve_strategy(automatic, reason, tuning_settings)
    # Tuning that only the settings requested is kept, whatever it scores.
    settings = with_defaults(settings, fall_back_to_head=strategy == automatic)
    return replace(settings, strategy=strategy)


def _fit_probe(model: ImageClassifier, data: ImageDataset, settings: Settings) -> _ProbeResult:
    train_indices = data.train[data.is_verified[data.train]]
    if len(train_indices) < len(data.train):
        log_info(
            f"The linear probe is fitted to a sample: {len(train_indices):,} of the "
            f"{len(data.train):,} images."
        )
    indices = np.concatenate([train_indices, data.valid])
    stages = model.staged_module.head_inputs
    probe = LinearProbe(
        compute_split_outputs(model, data, indices, stages, "Computing features"),
        data.targets[indices],
        len(train_indices),
        len(data.classes),
        model.runtime,
        balance=bool(settings.balance_classes),
    )
    temperature, evaluation = evaluate_validation_logits(probe.valid_logits, data)
    return _ProbeResult(model, probe, temperature, evaluation)


def _finalize_probe(
    result: _ProbeResult, data: ImageDataset, notes: Sequence[str] = ()
) -> TrainResult[ImageClassifier]:
    """Return the probe as a model. Its head is refitted with any automatically held-out images."""
    refit = data.valid_was_drawn and data.valid.size > 0
    if refit:
        notes = [*notes, "After validation, the head was refitted with the held-out images too."]
    head = result.probe.fit_final_head(refit)
    model = result.model.with_weights(head.weights, result.temperature)
    model.example_digests |= data.get_example_digests(refitted=refit)
    return TrainResult(model, result.validation, notes)
