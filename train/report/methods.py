"""A run's methods, as a paragraph for a paper."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from ...models.registry import get_model_spec
from ..config.settings import Augment, Settings

type RunRecord = Mapping[str, Any]  # the JSON document in run.json
type LogRows = Sequence[Mapping[str, float]]  # of log.jsonl

_OPTIMIZER_NAMES = {
    "adamw": "AdamW",
    "sgd": "SGD",
    "sgdw": "SGDW",
    "muon": "Muon",
    "normalized-muon": "Muon with normalized kernels",
}
_TRAINED_LAYERS = {"head": "a linear probe on", "last": "the last stages of"}
_REGULARIZER_KEYS = ("dropout", "label_smoothing", "stochastic_depth", "weight_average", "l1", "l2")
# These configure another augmentation, and enable none themselves.
_AUGMENT_MODIFIER_KEYS = frozenset(
    {"alternate_flip", "translation_padding", "randaugment_layers", "randaugment_policy"}
)


def format_methods(settings: Settings, record: RunRecord, log: LogRows) -> str:
    """Return the paragraph for a run, from its resolved `settings`, its `record` and its `log`."""
    sentences = [
        _describe_model(settings, record),
        *_describe_training(settings, record, log),
        *_describe_evaluation(settings, record, log),
        _describe_environment(settings, record),
    ]
    return " ".join(sentences)


def _describe_model(settings: Settings, record: RunRecord) -> str:
    if settings.source and not settings.model:
        model = f"{_TRAINED_LAYERS.get(settings.strategy, 'every layer of')} {settings.source}"
    else:
        initialization = f"starting from {settings.source}" if settings.source else "from scratch"
        model = f"{settings.model or 'a custom model'} {initialization}"
    data_size = record["inputs"]["train data"].rpartition(", ")[0]  # without the digest
    return f"We trained {model} ({record['parameters']:,} parameters in total), given {data_size}."


def _describe_training(settings: Settings, record: RunRecord, log: LogRows) -> Iterator[str]:
    custom_functions = [
        name.removeprefix("own ") for name in record["inputs"] if name.startswith("own ")
    ]
    step_count = max((row["step"] for row in log), default=0)
    epoch_count = max((row.get("epoch", 0) for row in log), default=0)
    duration = f"{step_count:,} steps ({epoch_count:.3g} epochs)"
    if settings.model and "word-vectors" in get_model_spec(settings.model).tasks:
        yield (
            f"SGD ran for {duration}, with a learning rate that decayed linearly from "
            f"{settings.learning_rate:g}."
        )
    elif step_count and "optimizer" in custom_functions:
        yield f"A custom optimizer ran for {duration}, at batch size {settings.batch_size:,}."
    elif step_count:
        batch_unit = " target tokens" if settings.task == "translation" else ""
        yield (
            f"{_OPTIMIZER_NAMES[settings.optimizer]} ran for {duration}, with a batch size of "
            f"{settings.batch_size:,}{batch_unit} and weight decay of {settings.weight_decay:g}. "
            f"The learning rate warmed up to {settings.learning_rate:g} over "
            f"{settings.warmup:.0%} of the steps, and then followed a {settings.schedule} schedule."
        )
    elif settings.strategy == "head":
        yield "The probe was fitted by L2-regularized logistic regression on frozen features."
    techniques = _list_techniques(settings, custom_functions)
    if step_count and techniques:
        yield f"Training used {'; '.join(techniques)}."


def _list_techniques(settings: Settings, custom_functions: Sequence[str]) -> list[str]:
    strengths = {key.replace("_", " "): getattr(settings, key) for key in _REGULARIZER_KEYS}
    techniques = [f"{name} {strength:g}" for name, strength in strengths.items() if strength]
    if settings.binary_cross_entropy:
        techniques.append("binary cross-entropy")
    techniques += [f"a custom {name} function" for name in custom_functions if name != "optimizer"]
    if augmentations := _list_augmentations(settings.augment):
        techniques.append(f"augmentation by {', '.join(augmentations)}")
    return techniques


def _list_augmentations(augment: Augment) -> list[str]:
    values = asdict(augment)
    if augment.crop == 1:  # no random crop
        del values["crop"]
    return [key for key, value in values.items() if value and key not in _AUGMENT_MODIFIER_KEYS]


def _describe_evaluation(settings: Settings, record: RunRecord, log: LogRows) -> Iterator[str]:
    fingerprints = record["inputs"]
    if any("valid/loss" in row for row in log):
        if "valid data" in fingerprints:
            yield "The model was selected on a separate validation set."
        else:
            yield "The model was selected on a held-out part of that data."
    yield from record.get("notes", ())
    if settings.test_flip:
        yield "Logits are averaged over each image and its horizontal flip."
    if settings.test_translation:
        yield (
            "Logits are averaged with those of two diagonal translations by "
            f"{settings.test_translation} px."
        )
    if "test data" in fingerprints:
        yield "The test data was scored once, at the end."


def _describe_environment(settings: Settings, record: RunRecord) -> str:
    versions = record["libraries"]
    return (
        f"With seed {settings.seed}, the run took {timedelta(seconds=round(record['seconds']))} on "
        f"{record['machine']} (Exemplax {versions['exemplax']}, JAX {versions['jax']})."
    )
