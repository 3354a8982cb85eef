"""Named settings. Each file's `[about]` table has its results and deviations from its source."""

from pathlib import Path

from ....models.registry import FAMILIES, get_model_spec
from ...common.errors import create_unknown_name_error
from ...common.files import JsonObject
from ..parsing import read_recipe

RECIPES = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.toml"))}
_SPECIFIC_SETTINGS = {key for spec in FAMILIES.values() for key in spec.specific_settings}


def load_recipe(name: str, model: str | None = None) -> JsonObject:
    """Return the settings in the TOML file `name` or else in the built-in recipe of that name.

    If `model` replaces the recipe's model, settings specific to other families are omitted.
    """
    path = Path(name).expanduser()
    if not path.is_file() and path.name == name and path.suffix.lower() != ".toml":
        if name not in RECIPES:
            raise create_unknown_name_error("recipe", name, RECIPES)
        path = RECIPES[name]
    values = read_recipe(path)
    excluded = {"about"}
    if isinstance(model, str) and model != values.get("model"):
        excluded |= _SPECIFIC_SETTINGS - set(get_model_spec(model).specific_settings)
    return {key: value for key, value in values.items() if key not in excluded}
