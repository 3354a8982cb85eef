"""How a custom optimizer is recorded in `config.toml` and in `run.settings`."""

import tomllib
from dataclasses import replace
from functools import partial

import optax
import pytest

from exemplax.train.api import Run
from exemplax.train.config.custom_functions import CustomFunctions
from exemplax.train.config.parsing import format_toml
from exemplax.train.config.settings import Settings


@pytest.mark.parametrize(
    ("optimizer", "name", "has_schedule"),
    [
        (optax.lamb, "optax.lamb", True),
        (partial(optax.lamb, weight_decay=0.5), "optax.lamb(weight_decay=0.5)", True),
        (optax.sgd(0.1), "GradientTransformation", False),
    ],
)
def test_config_records_custom_optimizer(optimizer, name, has_schedule):
    settings = Settings(
        model="mlp", image_size=32, optimizer="adamw", weight_decay=0.1, learning_rate=0.1
    )
    text = format_toml(replace(settings, own=CustomFunctions(optimizer=optimizer)))
    config = tomllib.loads(text)
    assert name in text
    assert not config.keys() & {"optimizer", "weight_decay", "momentum"}
    assert ("learning_rate" in config) == has_schedule


def test_run_settings_omit_values_that_custom_optimizer_replaces(tmp_path):
    own = CustomFunctions(optimizer=optax.lamb)
    requested = Settings(optimizer="adamw", weight_decay=0.1, learning_rate=0.1, own=own)
    assert Run(tmp_path, requested, {}).settings == Settings(learning_rate=0.1, own=own)
