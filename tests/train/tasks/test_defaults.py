"""How tasks resolve the batch size, learning rate and strategy that the settings leave unset."""

from types import SimpleNamespace

import pytest

from exemplax.models.registry import FAMILIES
from exemplax.train import ExemplaxError, Settings, check
from exemplax.train.tasks.images.defaults import choose_strategy, resolve_training_settings
from exemplax.train.tasks.text.defaults import apply_classification_defaults

RESNET = FAMILIES["ResNet"]


@pytest.fixture(scope="module")
def data(photos):
    return check(photos, image_size=32, valid_fraction=0)


def create_runtime(device_count=1, *, is_cpu=True):
    return SimpleNamespace(devices=range(device_count), is_cpu=is_cpu)


def test_batch_size_must_be_multiple_of_device_count(data):
    assert resolve_training_settings(Settings(), data, create_runtime(8), RESNET).batch_size == 56
    with pytest.raises(ExemplaxError, match="--batch-size 32"):
        resolve_training_settings(Settings(batch_size=30), data, create_runtime(4), RESNET)


@pytest.mark.parametrize(
    ("batch_size", "expected"), [(64, 64), (2048, 128), (500, 125), (131, 131)]
)
def test_default_batch_norm_group_allows_accumulation_on_accelerator(data, batch_size, expected):
    requested = Settings(batch_size=batch_size)
    settings = resolve_training_settings(requested, data, create_runtime(is_cpu=False), RESNET)
    assert settings.micro_batch_size == expected


@pytest.mark.parametrize(
    ("example_count", "requested", "batch_size", "rate_scale"),
    [
        (6000, {}, 32, 1),
        (20_000, {}, 128, 2),
        (20_000, {"epochs": 50}, 128, 2),
        (20_000, {"batch_size": 32}, 32, 1),
        (10**6, {}, 256, 8**0.5),
    ],
)
def test_accelerator_scales_default_batch_size(example_count, requested, batch_size, rate_scale):
    on_cpu, on_accelerator = (
        apply_classification_defaults(
            Settings(**requested), example_count, {}, False, create_runtime(is_cpu=is_cpu)
        )
        for is_cpu in (True, False)
    )
    assert (on_cpu.batch_size, on_accelerator.batch_size) == (32, batch_size)
    expected_rate = rate_scale * on_cpu.learning_rate
    assert on_accelerator.learning_rate == pytest.approx(expected_rate, rel=0.01)


@pytest.mark.parametrize(
    ("example_count", "accuracy", "strategy"),
    [
        (200, 0.9, "head"),
        (200, 0.4, "head"),
        (5000, 0.9, "last"),
        (5000, 0.4, "all"),
        (5000, 0.99, "head"),
        (5000, None, "head"),
    ],
)
def test_choose_strategy_depends_on_example_count_and_probe_accuracy(
    example_count, accuracy, strategy
):
    assert choose_strategy(example_count, 10, accuracy)[0] == strategy
