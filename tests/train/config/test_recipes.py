"""The recipes that reproduce published training records, and the settings that they use."""

import json
from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import nnx
from helpers import create_photo, read_saved_weights

from exemplax.models import ARCHITECTURES
from exemplax.models.vision.airbench import compute_whitening_kernel
from exemplax.research.explain import explain
from exemplax.train import ExemplaxError, Settings, export, finetune, fit, load
from exemplax.train.api.training import resolve_settings
from exemplax.train.config.parsing import parse_settings
from exemplax.train.config.recipes import load_recipe
from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.tasks.images.preprocessing import override_preprocessing
from exemplax.train.tasks.images.progressive_resizing import get_image_size

IMAGES = np.array([create_photo(index % 3, index)[:16, :16] for index in range(12)])
PAIRS = list(zip(IMAGES, 4 * ["a", "b", "c"], strict=True))
SMALL_RUN = {"image_size": 16, "batch_size": 12, "precision": "float32", "valid_fraction": 0}


@pytest.fixture(scope="module")
def airbench_run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("airbench")
    settings = SMALL_RUN | {"widths": (24, 32), "steps": 2}
    return fit(PAIRS, recipe="cifar10-fast", out=output_directory, **settings)


def test_cifar10_fast_keeps_stem_whitened_on_training_images(airbench_run):
    normalized = (IMAGES / 255 - (0.4914, 0.4822, 0.4465)) / (0.2470, 0.2435, 0.2616)
    weights = read_saved_weights(airbench_run)
    expected = compute_whitening_kernel([normalized])
    np.testing.assert_allclose(weights["stem.kernel"], expected, atol=1e-2)
    assert not weights["head.bias"].any()


def test_cifar10_fast_predicts_from_six_views(airbench_run):
    model = load(airbench_run, precision="float32")
    padded = np.pad(IMAGES, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    views = np.stack([IMAGES, padded[:, :16, :16], padded[:, 2:, 2:]])
    views = np.concatenate([views, views[:, :, :, ::-1]]).reshape(-1, 16, 16, 3)
    preprocessing = model.card.preprocessing
    inputs = np.float32((views / 255 - preprocessing.mean) / preprocessing.std)
    logits = nnx.jit(lambda module, x: module(x))(model.module, inputs).reshape(6, 12, 3)
    expected = jax.nn.softmax(np.average(logits, 0, [2, 1, 1, 2, 1, 1]))
    actual = [prediction.probabilities for prediction in model.predict(list(IMAGES))]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("export_format", ["stablehlo", "onnx"])
def test_export_includes_test_views(airbench_run, tmp_path, export_format):
    """`export` raises unless its result gives the same outputs as `predict`."""
    if export_format == "onnx":
        pytest.importorskip("jax2onnx", reason="needs the extra `onnx`")
    path = tmp_path / f"model.{export_format}"
    assert export(airbench_run, format=export_format, out=path).exists()


@pytest.mark.slow
def test_airbench_supports_finetune_and_explain(airbench_run, tmp_path):
    run = finetune(PAIRS, source=airbench_run, out=tmp_path / "tuned", valid_fraction=0)
    assert load(run).evaluate(PAIRS)["accuracy"] == 1
    arrays = explain(run, list(IMAGES[:1]), out=tmp_path / "page.html").arrays
    assert arrays["filters"].shape == (24, 2, 2, 3)
    assert arrays["grad-cam/0"].shape == (3, 3)


def test_resnet50_mild_uses_binary_loss_and_rejects_safetensors(tmp_path):
    sizes = {
        "resize_size": 16,
        "start_size": 16,
        "end_size": 16,
        "widths": (8, 8),
        "depths": (1, 1),
    }
    settings = SMALL_RUN | sizes | {"steps": 1, "learning_rate": 1e-9, "weight_decay": 0}
    augment = {"crop": 1, "flip": False, "translation": 0}
    run = fit(PAIRS, recipe="resnet50-mild", out=tmp_path / "run", augment=augment, **settings)
    np.testing.assert_allclose(read_saved_weights(run)["head.bias"], -np.log(3), rtol=1e-5)

    model = load(run, precision="float32")
    model.module.train()
    preprocessing = model.card.preprocessing
    inputs = np.float32((IMAGES / 255 - preprocessing.mean) / preprocessing.std)
    logits = np.asarray(nnx.jit(lambda module, x: module(x))(model.module, inputs))
    targets = 0.92 * np.tile(np.eye(3), (4, 1)) + 0.08 / 3
    expected = (np.logaddexp(0, logits) - targets * logits).sum(1).mean()
    log_row = json.loads((run.path / "log.jsonl").read_text().splitlines()[0])
    assert log_row["loss"] == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ExemplaxError, match="blur_pool"):
        export(run, format="safetensors", out=tmp_path / "export")


@pytest.mark.parametrize(
    ("recipe", "step_count", "expected"),
    [
        ("resnet50-fast", 32, {160: 25, 192: 7}),
        ("resnet50-mild", 100, {88: 40, 112: 20, 144: 20, 176: 20}),
        ("resnet50-90", 90, {224: 90}),
    ],
)
def test_image_size_follows_recipe_schedule(recipe, step_count, expected):
    settings = parse_settings(load_recipe(recipe))
    sizes = [get_image_size(settings, 224, step, step_count) for step in range(step_count)]
    assert sizes == list(Counter(expected).elements())


def test_override_preprocessing_changes_only_given_values():
    default = Preprocessing()
    assert override_preprocessing(default, Settings()) == default
    actual = override_preprocessing(default, parse_settings(load_recipe("resnet50-mild")))
    assert actual == replace(default, resize=232, interpolation="bilinear")


@pytest.mark.parametrize(
    ("values", "pattern"),
    [
        ({"resize_size": 200}, "resize_size.*224.*200"),
        ({"test_translation": 224}, "test_translation.*224.*224"),
    ],
)
def test_override_preprocessing_rejects_invalid_size(values, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        override_preprocessing(Preprocessing(), parse_settings(values))


@pytest.mark.slow
def test_simple_vit_explains_attention_and_rejects_safetensors(tmp_path, monkeypatch):
    options = {"depth": 2, "width": 16, "heads": 2}
    name = "simple-vit-small"
    monkeypatch.setitem(ARCHITECTURES, name, replace(ARCHITECTURES[name], options=options))
    settings = SMALL_RUN | {"steps": 1, "augment": {"randaugment": 0}}
    run = fit(PAIRS, recipe="vit-small-90", out=tmp_path / "run", **settings)
    assert load(run).card.preprocessing.std == (0.5, 0.5, 0.5)
    arrays = explain(run, list(IMAGES[:1]), out=tmp_path / "page.html").arrays
    assert arrays["attention/0"].shape == (2, 2, 4, 4)
    np.testing.assert_allclose(arrays["attention/0"].sum((2, 3)), 1, rtol=1e-4)
    with pytest.raises(ExemplaxError, match="SimpleViT"):
        export(run, format="safetensors", out=tmp_path / "export")


@pytest.mark.parametrize(
    ("model", "is_kept"), [(None, True), ("resnet18", True), ("vit-tiny", False), ("my:Net", False)]
)
def test_recipe_omits_resnet_settings_for_other_family(model, is_kept):
    settings = resolve_settings("resnet50-mild", {"model": model} if model else {})
    assert (bool(settings.initialization), bool(settings.blur_pool)) == (is_kept, is_kept)
    assert settings.batch_size == 2048
