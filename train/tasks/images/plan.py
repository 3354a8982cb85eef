"""The cost of an image run, measured on a few of its own batches."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import partial

import jax
import numpy as np

from ...config.settings import Settings, with_defaults
from ...data.images.dataset import ImageDataset
from ...engine.inference import MIN_FULL_BATCHES
from ...engine.loop import get_validation_interval, run_with_step
from ...engine.plan import Plan, measure_rate, measure_step_rates
from ..finetuning import requests_tuning
from . import defaults
from .batches import ImageBatches
from .objective import ImageObjective
from .predictor import ImageClassifier
from .strategies import freeze_early_stages


def measure_plan(
    model: ImageClassifier, data: ImageDataset, settings: Settings, tuning_settings: Sequence[str]
) -> Plan:
    """Return the memory, throughput and duration of training `model` on `data` with `settings`.

    `tuning_settings` are the keys that the user set and that a linear probe would ignore.
    """

    def estimate_seconds(image_count: float, loader_rate: float, model_rate: float) -> float:
        # A CPU runs the loader and the model in turn, whereas an accelerator overlaps them.
        costs = 1 / loader_rate, 1 / model_rate
        return image_count * (sum(costs) if model.runtime.is_cpu else max(costs))

    verified_indices = data.train[data.is_verified[data.train]]
    batch_indices = np.resize(verified_indices, model.batch_size)
    crops = list(data.iter_crops(batch_indices))
    host_count = jax.process_count()
    read_rate = measure_rate(lambda: len(list(data.iter_crops(batch_indices)))) * host_count
    full_batches = crops * MIN_FULL_BATCHES  # fewer crops would run at a smaller batch size
    forward_rate = measure_rate(lambda: len(model.compute_output(full_batches))) * host_count

    probe_image_count = len(verified_indices) + len(data.valid) if settings.source else 0
    probe_seconds = estimate_seconds(probe_image_count + len(data.test), read_rate, forward_rate)
    is_automatic = _is_automatic(settings, tuning_settings)
    if settings.strategy == "head" or (is_automatic and not _can_tune(data)):
        memory_bytes = model.measure_memory(crops)
        return Plan(len(batch_indices), 0, memory_bytes, read_rate, forward_rate, probe_seconds)

    objective = ImageObjective(model, data, settings)
    step_count, batch_size = objective.batches.step_count, objective.batches.batch_size
    # Measure from the last step, at which progressive resizing has reached its final size.
    measure_rates = partial(measure_step_rates, source=objective, first_step=step_count - 1)
    step_settings = freeze_early_stages(model, settings)
    with closing(objective):
        memory_bytes, *step_rates = run_with_step(
            measure_rates, model.module, objective, step_settings, model.runtime
        )
    loader_rate, model_rate = (batch_size * rate for rate in step_rates)
    mean_model_rate = model_rate / _compute_mean_area_fraction(objective.batches)
    training_seconds = estimate_seconds(step_count * batch_size, loader_rate, mean_model_rate)
    validation_interval = get_validation_interval(step_count, objective.steps_per_epoch)
    validation_count = 1 + step_count / validation_interval
    forward_image_count = probe_image_count + validation_count * len(data.valid)
    forward_seconds = estimate_seconds(forward_image_count, read_rate, forward_rate)
    seconds = probe_seconds + training_seconds + forward_seconds
    plan = Plan(batch_size, step_count, memory_bytes, loader_rate, model_rate, seconds)
    if not is_automatic:
        return plan
    probe_duration = timedelta(seconds=round(probe_seconds))
    note = f" to tune every layer, or {probe_duration} if a linear probe is enough"
    return replace(plan, note=note)


def record_automatic_strategy(
    settings: Settings, data: ImageDataset, tuning_settings: Sequence[str]
) -> Settings:
    """Return `settings` with what `auto` decides from `data` before it fits a linear probe.

    A dry run's settings are a recipe, whose resolved defaults would otherwise request tuning.
    `tuning_settings` is as in `measure_plan`.
    """
    if not _is_automatic(settings, tuning_settings):
        return settings
    if _can_tune(data):
        return with_defaults(settings, fall_back_to_head=True)
    return replace(settings, strategy="head")


def _compute_mean_area_fraction(batches: ImageBatches) -> float:
    """Return the mean area of the training images over the run, relative to the final area."""
    steps = np.linspace(0, batches.step_count - 1, 100, dtype=int)
    sizes = np.array([batches.get_image_size(step) for step in steps])
    return float(np.mean((sizes / sizes[-1]) ** 2))


def _is_automatic(settings: Settings, tuning_settings: Sequence[str]) -> bool:
    is_auto = settings.source is not None and settings.strategy == "auto"
    return is_auto and not requests_tuning(tuning_settings)


def _can_tune(data: ImageDataset) -> bool:
    """Return whether `auto` would tune the network if the linear probe scored badly."""
    probe_score = 0.0 if data.valid.size else None
    strategy, _ = defaults.choose_strategy(len(data.train), len(data.classes), probe_score)
    return strategy != "head"
