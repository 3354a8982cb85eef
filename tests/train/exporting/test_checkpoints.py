"""Exports as timm and transformers checkpoints, read back by the importer."""

import json
from dataclasses import replace

import numpy as np
import pytest
from export_cases import CHECKPOINT_TYPES, load_float32, predict_probabilities
from sentences import write_bert
from text_checkpoints import write_json

from exemplax.models import ARCHITECTURES
from exemplax.train import ExemplaxError, export, load
from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.data.text.subwords import Subwords
from exemplax.train.exporting.checkpoints import export_checkpoint
from exemplax.train.exporting.preprocessing_check import check_exported_preprocessing
from exemplax.train.pretrained.converter import get_converter
from exemplax.train.storage.card import get_full_options
from exemplax.train.storage.image_card import ImageCard
from exemplax.train.tasks.text.loading import read_text_model


@pytest.mark.parametrize("name", CHECKPOINT_TYPES)
def test_image_checkpoint_targets_library_with_same_crop(
    get_image_model, image_files, tmp_path, name
):
    source = load_float32(get_image_model(name))
    export_checkpoint(source, tmp_path / "out")
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config.get("architecture", config.get("model_type")) == CHECKPOINT_TYPES[name]
    exported = load_float32(tmp_path / "out")
    assert exported.card.preprocessing == source.card.preprocessing
    actual, expected = (predict_probabilities(model, image_files) for model in (exported, source))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["bert-mean", "distilbert-mean", "gpt2"])
def test_text_checkpoint_passes_verification(get_text_model, tmp_path, name):
    out = export(get_text_model(name), format="safetensors", out=tmp_path / "out")
    assert json.loads((out / "config.json").read_text())["model_type"] == name.split("-")[0]


@pytest.mark.parametrize("format", ["exemplax", "safetensors"])
def test_export_keeps_declared_tokens_and_follows_umask(tmp_path, format):
    source = write_bert(tmp_path / "bert", "ForSequenceClassification")
    vocabulary = (source / "vocab.txt").read_text().split()
    write_json(source / "special_tokens_map.json", {"cls_token": "anna", "mask_token": "chen"})
    lexicon = read_text_model(export(source, format=format, out=tmp_path / "out")).lexicon
    for path in (tmp_path / "out").rglob("*"):
        reference = source if path.is_dir() else source / "vocab.txt"
        assert path.stat().st_mode == reference.stat().st_mode, path
    assert vocabulary[lexicon.start] == "anna"
    assert vocabulary[lexicon.special_tokens.mask] == "chen"


def test_tokenizer_check_detects_wrong_start_token(tmp_path):
    model = load(write_bert(tmp_path / "bert"))
    description = json.loads(model.lexicon.create_standalone_files()["tokenizer.json"])
    model.lexicon = Subwords(description, replace(model.lexicon.special_tokens, start=0))
    with pytest.raises(ExemplaxError, match="tokenizer"):
        export_checkpoint(model, tmp_path / "out")


@pytest.mark.parametrize(
    ("key", "value"), [("resize", 40), ("squash", True), ("interpolation", "bilinear")]
)
def test_preprocessing_check_detects_mismatch(key, value):
    preprocessing = Preprocessing(32, 36)
    card = ImageCard("ResNet", ARCHITECTURES["resnet18"].options, ("a", "b"), preprocessing)
    options = get_full_options(card.family, card.options)
    configs = {"config.json": get_converter("timm/resnet").export_config(card, options)}
    check_exported_preprocessing(preprocessing, configs)
    with pytest.raises(ExemplaxError, match=f"{key}={value!r}"):
        check_exported_preprocessing(replace(preprocessing, **{key: value}), configs)
