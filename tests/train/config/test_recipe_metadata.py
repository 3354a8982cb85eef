"""The `about` table of the built-in recipes, and errors in naming a recipe or its keys."""

import re

import pytest

from exemplax.train import ExemplaxError, fit
from exemplax.train.config.parsing import parse_settings, read_recipe
from exemplax.train.config.recipes import RECIPES, load_recipe


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_is_valid_and_states_reproduction_status(name):
    settings = parse_settings(load_recipe(name))
    assert settings.micro_batch_size or not re.match("resnet|small-cnn|airbench", settings.model)
    about = read_recipe(RECIPES[name])["about"]
    assert re.search(r"\d%|(erplexity|BLEU) \d", about["published"])
    assert about["reproduced"].startswith(("Yes", "No"))
    assert about["differences"]
    assert all(difference.endswith(".") for difference in about["differences"])


def test_unknown_recipe_name_suggests_nearest(photos, tmp_path):
    with pytest.raises(ExemplaxError, match="'resnet50-90'"):
        fit(photos, recipe="resnet50-9", out=tmp_path)


def test_unknown_recipe_key_suggests_nearest(photos, tmp_path):
    (tmp_path / "recipe.toml").write_text('model = "mlp"\n[augment]\nmix_up = 0.2')
    with pytest.raises(ExemplaxError, match=r"'augment\.mixup'"):
        fit(photos, recipe=tmp_path / "recipe.toml", out=tmp_path)
