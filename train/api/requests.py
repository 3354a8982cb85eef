"""From the arguments of the API's functions to a validated `RunRequest`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...models.registry import get_model_spec
from ..config.parsing import parse_settings, require_applicable_keys
from ..config.recipes import load_recipe
from ..config.settings import Settings, get_setting_names
from ..tasks.base import DataSources, Task

if TYPE_CHECKING:
    from ..data.sources.items import Data

PathLike = str | os.PathLike[str]
Recipe = PathLike | Settings | Mapping[str, Any]


def resolve_settings(recipe: Recipe | None, overrides: dict[str, Any]) -> Settings:
    """Return the validated settings of `recipe`, with `overrides` taking precedence."""
    if isinstance(recipe, str | os.PathLike):
        recipe = load_recipe(os.fspath(recipe), overrides.get("model"))
    return parse_settings(recipe or {}, overrides)


def create_data_sources(
    data: Data, valid: Data | None, test: Data | None, settings: Settings
) -> DataSources:
    """Return the data arguments, with the reading options that `settings` give or imply."""
    options = settings.read_options
    model_tasks = get_model_spec(settings.model).tasks if settings.model else ()
    if settings.prefix or model_tasks == ("translation",):
        options = replace(options, task=options.task or "translation")
    return DataSources(data, valid, test, options)


def require_applicable_settings(task: Task, settings: Settings) -> None:
    """Raise `ExemplaxError` if `settings` change a key outside the groups of `task`."""
    require_applicable_keys(settings, get_setting_names(*task.setting_groups), task.description)
