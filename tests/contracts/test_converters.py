"""What every row of `pretrained/registry.py` guarantees, on each converter's `example_config`."""

import json
import shutil
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pytest
from random_models import create_random_weights, get_builder
from safetensors.numpy import save_file
from text_checkpoints import create_byte_pairs, create_template, write_json

from exemplax.models import ARCHITECTURES, FAMILIES
from exemplax.train import ExemplaxError
from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.engine.weights import get_weights
from exemplax.train.exporting.checkpoints import write_external_checkpoint
from exemplax.train.pretrained.converter import (
    create_converter,
    get_converter,
    list_export_converters,
)
from exemplax.train.pretrained.image_checkpoints import read_image_checkpoint
from exemplax.train.pretrained.loading import load_module
from exemplax.train.pretrained.registry import CONVERTER_SPECS, ENCODER_TASK
from exemplax.train.pretrained.sources import resolve_source
from exemplax.train.pretrained.tensors import import_weights
from exemplax.train.pretrained.text_checkpoints import read_text_checkpoint
from exemplax.train.storage.card import get_full_options
from exemplax.train.storage.image_card import ImageCard

CONVERTERS = [
    create_converter(spec, library) for spec in CONVERTER_SPECS for library in spec.libraries
]
SCHEMES = [converter.scheme for converter in CONVERTERS]
EXPORT_SCHEMES = [converter.scheme for converter in CONVERTERS if converter.can_export]
LABELS = ("ant", "bee", "fly")
MEAN = [0.5, 0.4, 0.3]
STD = [0.2, 0.25, 0.3]


class Example(NamedTuple):
    card: object
    tokenizer: object
    weights: dict


def read_checkpoint(converter, path, **options):
    if converter.spec.is_text:
        return read_text_checkpoint(path, **options)
    return read_image_checkpoint(path)


def write_example_configs(converter, directory):
    config = converter.example_config
    if converter.library == "timm":
        preprocessing = {"input_size": [3, 32, 32], "interpolation": "bilinear"}
        preprocessing |= {"mean": MEAN, "std": STD}
        config = config | {"label_names": LABELS, "pretrained_cfg": preprocessing}
    else:
        config = config | {"model_type": converter.spec.model_type}
        config["id2label"] = dict(enumerate(LABELS))
    write_json(directory / "config.json", config)
    processor = {"size": 32, "crop_size": 32, "image_mean": MEAN, "image_std": STD}
    write_json(directory / "preprocessor_config.json", processor)
    tokenizer = create_byte_pairs(["<s>", "</s>"])
    if converter.spec.task == ENCODER_TASK:
        token_ids = {"<s>": 257, "</s>": 258}
        tokenizer["post_processor"] = create_template("<s> A </s>", "<s> A </s> B </s>", token_ids)
    write_json(directory / "tokenizer.json", tokenizer)


def create_example(converter, directory):
    tokenizer = None
    if converter.library == "torchvision":
        options = ARCHITECTURES[converter.architecture].options | converter.example_config
        card = ImageCard(converter.spec.model_family, options, LABELS, Preprocessing())
    else:
        write_example_configs(converter, directory)
        stored = read_checkpoint(converter, directory, tensor_names=())
        assert stored.naming_scheme == converter.scheme
        card = stored.card
        if converter.spec.is_text:
            tokenizer = stored.lexicon
    return Example(card, tokenizer, create_random_weights(card))


def serialize_card(card):
    """Return `card` as JSON values, with its default options filled in."""
    options = get_full_options(card.family, card.options)
    return json.loads(json.dumps(asdict(card) | {"options": options}))


def assert_weights_equal(actual, expected):
    assert actual.keys() == expected.keys()
    assert [name for name in expected if not np.array_equal(actual[name], expected[name])] == []


def test_schemes_are_unique():
    assert len(set(SCHEMES)) == len(SCHEMES)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_row_matches_converter_and_model_registry(scheme):
    converter = get_converter(scheme)
    assert converter.scheme == scheme
    assert converter.spec.task in FAMILIES[converter.spec.model_family].tasks


@pytest.mark.parametrize("scheme", EXPORT_SCHEMES)
def test_export_then_import_preserves_model(scheme, tmp_path):
    converter = get_converter(scheme)
    card, tokenizer, weights = create_example(converter, tmp_path)
    # The first converter that accepts an imported model must be the one that imported it.
    checkpoints = (
        candidate.export_checkpoint(card, weights, tokenizer)
        for candidate in list_export_converters(card.family)
    )
    write_external_checkpoint(next(filter(None, checkpoints)), tmp_path / "export")

    assert resolve_source(tmp_path / "export").task == converter.spec.task
    stored = read_checkpoint(converter, tmp_path / "export")
    assert stored.naming_scheme == scheme
    assert serialize_card(stored.card) == serialize_card(card)
    if tokenizer:
        assert stored.lexicon.special_tokens == tokenizer.special_tokens
    module = load_module(get_builder(stored.card), stored.card.options, stored.weights_path, scheme)
    assert_weights_equal(get_weights(module), weights)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_import_accounts_for_every_tensor(scheme, tmp_path):
    converter = get_converter(scheme)
    card, _, weights = create_example(converter, tmp_path)
    tensors = converter.export_tensors(weights)
    file = tmp_path / "weights.safetensors"
    save_file(tensors, file, {key: str(value) for key, value in card.options.items()})
    assert_weights_equal(import_weights(file, weights, converter), weights)
    if converter.library == "torchvision":
        stored = read_image_checkpoint(file)
        assert (stored.naming_scheme, stored.card.options) == (scheme, card.options)

    missing_name, *_, resized_name = (
        name for name in tensors if name.endswith((".weight", ".bias"))
    )
    del tensors[missing_name]
    tensors[resized_name] = np.ones(1, np.float32)
    tensors["extra.weight"] = np.ones(1, np.float32)
    save_file(tensors, file)
    with pytest.raises(ExemplaxError) as error:
        import_weights(file, weights, converter)
    for name in (missing_name, resized_name, "extra.weight"):
        assert converter.normalize_tensor_name(name) in str(error.value)
    shutil.rmtree(tmp_path)  # AlexNet's file has 228 MB
