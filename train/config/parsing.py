"""Validating settings from options, keywords and TOML, and converting them back."""

import json
import math
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Protocol, get_args, get_origin, get_type_hints, runtime_checkable

import msgspec

from ..common.errors import ExemplaxError, create_unknown_name_error
from ..common.files import JsonObject
from ..common.urls import require_local_path
from .custom_functions import format_callable
from .settings import (
    RUNTIME_KEYS,
    TRAINING_KEYS,
    Augment,
    ImageSettings,
    ParameterGroup,
    Settings,
    get_setting_names,
)

_LIST_ITEM = re.compile(r"[^\s,()\[\]\"']+")


@runtime_checkable
class _ArrayScalar(Protocol):
    """A NumPy or JAX scalar."""

    def item(self) -> object: ...


def flatten_settings(values: Settings | Mapping[str, object]) -> JsonObject:
    """Return `values` as JSON values under dotted names, such as `augment.flip`."""
    flat_values = {}
    for key, value in _to_json_object(values).items():
        if isinstance(value, dict):
            flat_values |= {f"{key}.{nested_key}": item for nested_key, item in value.items()}
        else:
            flat_values[key] = value
    return flat_values


def _to_json_object(values: Settings | Mapping[str, object]) -> JsonObject:
    return json.loads(json.dumps(values, default=_encode_value))


def _encode_value(value: object) -> object:
    if isinstance(value, Settings | Augment):
        # Not `vars`: msgspec leaves a field that has its default out of the instance dictionary.
        names = [field.name for field in fields(value) if field.name != "own"]
        return {name: getattr(value, name) for name in names}
    if isinstance(value, ParameterGroup):
        return _remove_nulls(asdict(value))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, _ArrayScalar):
        return value.item()
    return repr(value)


def _remove_nulls(values: JsonObject) -> JsonObject:
    """TOML has no null."""
    return {
        key: _remove_nulls(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None
    }


def parse_settings(*layers: Settings | Mapping[str, object]) -> Settings:
    """Validate and merge `layers`, of which later ones take precedence.

    Numbers, booleans and lists may be strings, as on the command line.

    Raises:
        ExemplaxError: A key is unknown or a value is invalid.
    """
    known_keys = flatten_settings(Settings()).keys()
    merged: JsonObject = {}
    for layer in layers:
        for key, value in _normalize_layer(layer).items():
            if key not in known_keys:
                raise create_unknown_name_error("setting", key, known_keys)
            table_name, _, name = key.rpartition(".")
            table = merged.setdefault(table_name, {}) if table_name else merged
            table[name] = _coerce_value(key, value)
    settings = parse_dataclass(Settings, merged)
    _validate_settings(settings)
    return settings


def _normalize_layer(layer: Settings | Mapping[str, object]) -> JsonObject:
    values = {key.replace("-", "_"): value for key, value in flatten_settings(layer).items()}
    columns = values.get("text_column")
    if isinstance(columns, list) and len(columns) in (1, 2):
        values |= dict(zip(("text_column", "pair_column"), columns, strict=False))
    epochs, steps = values.get("epochs"), values.get("steps")
    if epochs is not None and steps is not None:
        raise ExemplaxError(f"Give epochs or steps, not both; got {epochs=} and {steps=}.")
    if epochs is not None or steps is not None:  # either replaces the length of an earlier layer
        values = {"epochs": None, "steps": None} | values
    return values


def _coerce_value(key: str, value: object) -> object:
    if key == "parameter_groups":
        return _parse_parameter_groups(value)
    if isinstance(value, str) and key in _get_tuple_keys():
        return _LIST_ITEM.findall(value)
    if isinstance(value, int) and key.endswith("_column"):
        return str(value)
    return value


@cache
def _get_tuple_keys() -> frozenset[str]:
    """Return the settings that are annotated as a tuple or an optional tuple."""
    return frozenset(
        key
        for key, annotation in get_type_hints(Settings).items()
        if any(get_origin(member) is tuple for member in (annotation, *get_args(annotation)))
    )


def _parse_parameter_groups(value: object) -> list[ParameterGroup]:
    """Validate a list of tables, which the command line gives in TOML's inline syntax."""
    if isinstance(value, str):
        with suppress(tomllib.TOMLDecodeError):
            value = tomllib.loads(f"groups = {value}")["groups"]
    if not isinstance(value, list) or not all(
        isinstance(table, dict) and "patterns" in table for table in value
    ):
        raise ExemplaxError(
            "parameter_groups must be a list of tables with patterns, such as "
            f"[{{patterns = ['head'], learning_rate_scale = 10}}]; got {value!r}."
        )
    return [parse_dataclass(ParameterGroup, table) for table in value]


def _validate_settings(settings: Settings) -> None:
    """Check the constraints that the annotations cannot express."""
    try:
        b"a".decode(settings.encoding or "utf-8", "ignore")
    except LookupError, ValueError:
        raise ExemplaxError(
            f"encoding must be a text encoding, such as windows-1251; got {settings.encoding!r}."
        ) from None
    if settings.growth_interval[0] > settings.growth_interval[1]:
        raise ExemplaxError(
            f"growth_interval must not end before it starts; got {settings.growth_interval}."
        )
    bounds = settings.intensity_range
    if bounds and not 0 < bounds[1] - bounds[0] < math.inf:
        raise ExemplaxError(f"intensity_range must be finite and increasing; got {bounds}.")


def parse_dataclass[T](dataclass_type: type[T], values: Mapping[str, object]) -> T:
    """Convert `values`, which may be strings, to `dataclass_type`.

    Raises:
        ExemplaxError: A key is not a field, or a value violates its annotation.
    """
    annotations = get_type_hints(dataclass_type)
    for key in values:
        if key not in annotations:
            raise create_unknown_name_error("option", key, annotations)
    try:
        return msgspec.convert(_to_json_object(values), dataclass_type, strict=False)
    except msgspec.ValidationError as error:
        problem, _, error_path = str(error).partition(" - at `$.")
        key = re.split(r"[`\[]", error_path)[0]
        choices = re.findall(r"'([\w-]+)'", str(annotations.get(key, "")))
        remedy = f"Choose from: {', '.join(choices)}" if choices else problem
        raise ExemplaxError(
            f"Setting {key} cannot be {flatten_settings(values)[key]!r}. {remedy}."
        ) from None


def _list_changed_keys(settings: Settings) -> list[str]:
    defaults = flatten_settings(Settings())
    return [key for key, value in flatten_settings(settings).items() if value != defaults[key]]


def require_applicable_keys(settings: Settings, applicable: Collection[str], model: str) -> None:
    """Raise `ExemplaxError`, naming `model`, if `settings` changes a key not in `applicable`."""
    for key in _list_changed_keys(settings):
        if key not in applicable:
            raise ExemplaxError(f"The setting {key} does not apply to {model}. Remove it.")


def read_recipe(path: str | Path) -> JsonObject:
    """Return the content of the TOML file `path`, without validating it as settings."""
    require_local_path(path)
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        reason = error.strerror or str(error)
    except ValueError as error:
        reason = str(error)
    raise ExemplaxError(f"Cannot read the recipe {path} as UTF-8 TOML: {reason}.")


def format_toml(settings: Settings) -> str:
    """Return resolved `settings` as the text of `config.toml`.

    Every run records its runtime settings and the values that differ from the defaults. A run with
    an optimizer also records every training setting, and a run on images every setting.
    """
    values = _to_json_object(settings)
    uses_images = not set(_list_changed_keys(settings)).isdisjoint(get_setting_names(ImageSettings))
    if not uses_images:
        defaults = _to_json_object(Settings())
        required_keys = set(RUNTIME_KEYS)
        if settings.optimizer != "auto":
            required_keys.update(TRAINING_KEYS)
        values = {
            key: value
            for key, value in values.items()
            if key in required_keys or value != defaults[key]
        }
    for key in settings.own.unused_settings:
        values.pop(key, None)
    comments = "".join(
        f"# Given from Python: {name} = {format_callable(function)}\n"
        for name, function in settings.own.get_functions().items()
    )
    return comments + msgspec.toml.encode(_remove_nulls(values)).decode()
