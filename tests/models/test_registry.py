"""The tables of families and architectures, and the package's lazy attributes."""

import inspect

import pytest

from exemplax import models
from exemplax.models.registry import (
    ARCHITECTURES,
    FAMILIES,
    TEXT_MODELS,
    VECTOR_MODELS,
    ModelSpec,
)
from exemplax.models.vision.staged import StagedClassifier


@pytest.mark.parametrize("family", FAMILIES)
def test_family_is_a_package_attribute(family):
    assert getattr(models, family).__name__ == family
    assert family in dir(models)


def test_registry_row_alone_adds_a_package_attribute(monkeypatch):
    with pytest.raises(AttributeError, match="StagedClassifier"):
        _ = models.StagedClassifier
    monkeypatch.setitem(FAMILIES, "StagedClassifier", ModelSpec(".vision.staged"))
    assert models.StagedClassifier is StagedClassifier


def test_named_architectures_refer_to_registered_families():
    entries = [*ARCHITECTURES.values(), *VECTOR_MODELS.values(), *TEXT_MODELS.values()]
    assert {entry.family for entry in entries} <= FAMILIES.keys()


@pytest.mark.parametrize("family", FAMILIES)
def test_family_documents_its_constructor_parameters(family):
    family_class = getattr(models, family)
    defining_class = next(base for base in family_class.__mro__ if "__init__" in vars(base))
    names = inspect.signature(family_class.__init__).parameters.keys() - {"self", "rngs"}
    assert not [name for name in names if f"{name}:" not in defining_class.__doc__]
