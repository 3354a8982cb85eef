"""Exemplax's side of the throughput benchmarks: throughput_jobs.py JOB JSON_ARGUMENTS."""

from dataclasses import replace

import jax
import numpy as np
from flax import nnx

from ...train import check, load
from ...train.config.parsing import parse_settings
from ...train.config.recipes import load_recipe
from ...train.config.settings import Settings
from ...train.data.images.dataset import ImageDataset
from ...train.engine.devices import Runtime, configure_process
from ...train.engine.loop import create_step, get_batch_loader
from ...train.engine.protocols import Objective
from ...train.tasks.images.new_model import NewModel
from ...train.tasks.images.objective import ImageObjective
from ...train.tasks.images.predictor import ImageClassifier
from ...train.tasks.text.language_job import LanguageJob
from ...train.tasks.text.language_objectives import NextTokenObjective
from .peers.rates import WARMUP_CALL_COUNT, measure_rate
from .processes import run_requested_job


def measure_inference(source: str, image_count: int, repeats: int) -> dict[str, float]:
    """Time `source` from uint8 crops to logits, both in host memory, at its default precision."""
    model = load(source).as_type(ImageClassifier)
    crops = np.random.default_rng(0).integers(0, 256, (image_count, 224, 224, 3), np.uint8)
    return measure_rate(lambda _: list(model.iter_outputs(crops)), image_count, repeats)


def measure_image_step(model: str, batch_size: int, repeats: int) -> dict[str, float]:
    """Time the engine's step for `model`. Its pixels are on the device, as the peer's are."""
    overrides = {
        "model": model,
        "batch_size": batch_size,
        "micro_batch_size": batch_size,
        "learning_rate": 0.01,
        "stream": True,
        "valid_fraction": 0,
    }
    settings = parse_settings(load_recipe("resnet50-90"), overrides)
    runtime = Runtime.select()
    pixels = np.random.default_rng(0).integers(0, 256, (batch_size, 256, 256, 3), np.uint8)
    dataset = check([(image, index % 2) for index, image in enumerate(pixels)], recipe=settings)
    assert isinstance(dataset, ImageDataset)
    new_model = NewModel(settings, None)
    card = replace(new_model.card, labels=tuple(map(str, range(1000))))
    classifier = new_model.initialize(card, runtime)
    settings = replace(settings, epochs=None, steps=WARMUP_CALL_COUNT + repeats)
    objective = ImageObjective(classifier, dataset, settings)
    return _measure_step(classifier.module, objective, settings, runtime, batch_size, repeats)


def measure_lstm_step(width: int, repeats: int) -> dict[str, float]:
    """Time the engine's step for an LSTM of `width`, with dropout, carried state and clipping."""
    words = np.random.default_rng(0).permutation(np.arange(100_000) % 9998).astype(str)
    settings = parse_settings(
        {
            "model": "lstm-lm",
            "task": "lm",
            "dim": width,
            "hidden": width,
            "tie_weights": False,
            "optimizer": "sgd",
            "momentum": 0,
            "clip_norm": 0.25,
            "dropout": 0.5,
            "batch_size": 20,
        }
    )
    runtime = Runtime.select().without_convolutions
    objective = LanguageJob({"train": [" ".join(words)]}, settings, None, runtime).objective
    assert isinstance(objective, NextTokenObjective)
    model, token_count = objective.model, objective.tokens_per_step
    return _measure_step(
        model.module, objective, objective.settings, model.runtime, token_count, repeats
    )


def _measure_step(
    module: nnx.Module,
    objective: Objective,
    settings: Settings,
    runtime: Runtime,
    item_count: int,
    repeats: int,
) -> dict[str, float]:
    step = create_step(module, objective, settings, runtime)
    state = runtime.replicate(step.create_initial_state())
    inputs = step.stage_batches([get_batch_loader(step, objective)(0)])

    def run_step(step_index: int) -> None:
        nonlocal state
        state, _ = jax.block_until_ready(step(state, step_index, inputs))

    return measure_rate(run_step, item_count, repeats)


if __name__ == "__main__":
    configure_process()
    run_requested_job(measure_inference, measure_image_step, measure_lstm_step)
