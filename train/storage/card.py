"""Reading and writing the model card, `model.json`, and importing the class that it names."""

import importlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ...models import FAMILIES, import_family_class
from ..common.errors import ExemplaxError, report_damaged_model
from ..common.files import FORMAT_VERSION, JsonObject
from ..data.partition import ExampleDigests
from .checksums import read_model_record

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def serialize_card(card: DataclassInstance, example_digests: ExampleDigests) -> dict[str, bytes]:
    """Return the files that hold `card` and `example_digests`, by name."""
    record = asdict(card) | {"format_version": FORMAT_VERSION}
    content = msgspec.json.format(msgspec.json.encode(record))
    return {"model.json": content + b"\n", **example_digests.to_files()}


def parse_card[Card](directory: Path, card_type: type[Card]) -> Card:
    """Return the `model.json` in `directory` as a `card_type`, after verifying the checksums."""
    with report_damaged_model(directory):
        return msgspec.convert(read_model_record(directory), card_type)


def get_full_options(family: str, options: JsonObject) -> JsonObject:
    """Return `options` with the defaults of the other constructor keywords of `family`."""
    parameters = inspect.signature(import_family_class(family).__init__).parameters
    defaults = {
        name: parameter.default
        for name, parameter in parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and name != "rngs"
    }
    return defaults | options


def import_constructor(family: str, *, trust_code: bool) -> Callable[..., Any]:
    """Return the class of `family`, which is a built-in family or the user's `module:Class`.

    Raises:
        ExemplaxError: It is the user's class, and `trust_code` is false or the import fails.
    """
    if family in FAMILIES:
        return import_family_class(family)
    if not trust_code:
        raise ExemplaxError(
            f"This model is built by {family}, and loading it would run that code. "
            "If you trust it, pass --trust-code (in Python, trust_code=True)."
        )
    module_name, _, class_name = family.partition(":")
    if "" not in sys.path:  # search the working directory, as `python -m` does
        sys.path.append("")
    try:
        return getattr(importlib.import_module(module_name), class_name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ExemplaxError(f"Cannot import the model {family}: {error}.") from None
