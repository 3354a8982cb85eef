import re
import tomllib
from pathlib import Path

import pytest

from exemplax.train import Augment, ExemplaxError, Settings
from exemplax.train.config.parsing import flatten_settings, format_toml, parse_settings
from exemplax.train.config.recipes import load_recipe
from exemplax.train.config.settings import RUNTIME_KEYS, TRAINING_KEYS


def test_parse_settings_reads_strings_and_toml():
    expected = Settings(epochs=3, l2=1e-3, freeze=("a", "b"), augment=Augment(flip=False))
    strings = {"epochs": "3", "l2": "1e-3", "freeze": "a, b", "augment.flip": "false"}
    assert parse_settings(strings) == expected
    assert parse_settings(tomllib.loads(format_toml(expected))) == expected


def test_flatten_includes_defaults_of_partial_augment_table():
    """Resuming compares flattened settings key by key."""
    assert flatten_settings(parse_settings({"augment.flip": True})) == flatten_settings(
        Settings(augment=Augment(flip=True))
    )


def test_later_layer_replaces_run_length():
    assert parse_settings({"steps": 5, "l1": 1}, {"epochs": 2}) == Settings(epochs=2, l1=1)


@pytest.mark.parametrize(
    ("values", "pattern"),
    [
        ({"learningrate": 1}, "'learningrate'.*'learning_rate'"),
        ({"augment": {"rotate": 1}}, "'augment.rotate'.*'augment.rotation'"),
        ({"epochs": 0}, "epochs .* 0"),
        ({"epochs": 2, "steps": 2}, "epochs=2.*steps=2"),
        ({"learning_rate": "nan"}, "learning_rate.*nan"),
        ({"learning_rate": float("nan")}, "learning_rate.*nan"),
        ({"optimizer": "adam"}, "optimizer.*'adam'.*auto, adamw, sgd"),
        ({"decay_roles": "kernels"}, "decay_roles.*'kernels'.*kernel,"),
        ({"augment.crop": 2}, "augment.crop .* 2"),
        ({"parameter_groups": "head"}, "parameter_groups.*got"),
        ({"parameter_groups": [{"momentum": 0.5}]}, "parameter_groups.*got"),
        ({"parameter_groups": [{"patterns": ["head"], "momentun": 0}]}, "'momentun'.*'momentum'"),
        ({"parameter_groups": [{"patterns": ["head"], "momentum": 2}]}, r"momentum\b.* 2"),
        ({"growth_interval": "0.8,0.4"}, r"growth_interval.*0\.8, 0\.4"),
        ({"pixel_std": "1,0,1"}, "pixel_std"),
    ],
)
def test_parse_settings_rejects_invalid_value(values, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        parse_settings(values)


def test_parameter_groups_round_trip_through_toml_and_command_line():
    settings = parse_settings(load_recipe("cifar10-fast"))
    assert parse_settings(tomllib.loads(format_toml(settings))) == settings
    inherited = parse_settings({"parameter_groups": "[{patterns = ['head']}]"})
    assert inherited.parameter_groups[0].patterns == ("head",)
    assert parse_settings(tomllib.loads(format_toml(inherited))) == inherited


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("widths", "8,16", (8, 16)),
        ("kernel_sizes", "[3, 4]", (3, 4)),
        ("intensity_range", "(0, 1.5)", (0, 1.5)),
        ("head_inputs", "stage1", ("stage1",)),
        ("label_separator", ",", ","),
    ],
)
def test_parse_settings_splits_strings_only_for_tuple_settings(key, text, expected):
    assert getattr(parse_settings({key: text}), key) == expected


@pytest.mark.parametrize(
    ("values", "has_training_keys", "has_image_keys"),
    [
        ({"model": "skipgram"}, False, False),
        ({"model": "lstm-lm", "task": "lm", "optimizer": "adamw"}, True, False),
        ({"source": "resnet", "image_size": 224}, True, True),
    ],
)
def test_format_toml_omits_defaults_of_unused_groups(values, has_training_keys, has_image_keys):
    keys = tomllib.loads(format_toml(parse_settings(values))).keys()
    assert keys >= {*values, *RUNTIME_KEYS}
    assert bool(keys & set(TRAINING_KEYS)) == ("momentum" in keys) == has_training_keys
    assert ("augment" in keys) == has_image_keys


def test_manual_lists_every_setting():
    manual = (Path(__file__).parents[3] / "docs/reference/settings.md").read_text()
    listed = {
        name for row in re.findall(r"^\| (`.*?) \|", manual, re.M) for name in row.split(", ")
    }
    assert listed == {f"`{name}`" for name in flatten_settings(Settings())}
