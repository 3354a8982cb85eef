import math
from dataclasses import astuple, replace

import jax
import pytest

from exemplax.train import ExemplaxError, Settings
from exemplax.train.config.settings import ParameterGroup
from exemplax.train.engine.config import resolve_training_config

SETTINGS = Settings(batch_size=8, micro_batch_size=4, learning_rate=0.1)


def test_resolve_training_config_leaves_no_value_unset():
    settings = replace(SETTINGS, epochs=3, parameter_groups=(ParameterGroup(("head",)),))
    config = resolve_training_config(settings, steps_per_epoch=5)
    assert None not in jax.tree.leaves(astuple(config), is_leaf=lambda value: value is None)
    assert config.loop.step_count == config.schedule.step_count == 15
    assert config.loop.patience == math.inf
    assert config.optimizer.name == "adamw"
    assert config.optimizer.parameter_groups[0].momentum == settings.momentum


@pytest.mark.parametrize("key", ["batch_size", "micro_batch_size", "learning_rate"])
def test_resolve_training_config_requires_task_defaults(key):
    with pytest.raises(ValueError, match=rf"\b{key}=None"):
        resolve_training_config(replace(SETTINGS, **{key: None}), steps_per_epoch=1)


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"optimizer": "muon", "nesterov": True}, "optimizer='muon'.*nesterov"),
        ({"optimizer": "normalized-muon", "source": "runs/a"}, "'normalized-muon'.*'runs/a'"),
    ],
)
def test_resolve_training_config_rejects_conflicting_settings(changes, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        resolve_training_config(replace(SETTINGS, **changes), steps_per_epoch=1)
