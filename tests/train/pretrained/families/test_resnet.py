import jax
import numpy as np
import pytest
from helpers import create_scene
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.special import softmax
from text_checkpoints import update_json
from torch_style import create_tiny_reference, write_timm_checkpoint

from exemplax.train import ExemplaxError, load
from exemplax.train.data.images.decode import Preprocessing


@jax.jit
def compute_stage_outputs(module, images):
    return module.activations(images) | {"logits": module(images)}


def assert_matches_reference(module, reference, size):
    images = np.random.default_rng(0).normal(size=(1, *size, 3)).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        actual = compute_stage_outputs(module, images)
    expected = reference(images.astype(float))
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, atol=1e-5 * np.abs(array).max())


@pytest.mark.parametrize("size", [(224, 224), (225, 225), (224, 320)])
def test_transformers_stages_match_reference(checkpoint, size):
    assert_matches_reference(load(checkpoint).module, create_tiny_reference(), size)


def test_timm_import_sets_preprocessing_and_imagenet_labels(tmp_path):
    directory, reference = write_timm_checkpoint(tmp_path / "timm")
    model = load(directory)
    assert_matches_reference(model.module, reference, (65, 96))
    assert model.card.preprocessing == Preprocessing(224, 235)
    assert len(set(model.labels)) == 1000
    assert (model.labels[0], model.labels[134]) == ("tench", "crane (n02012849)")


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
def test_predict_uses_checkpoint_preprocessing_and_labels(checkpoint, precision, tolerance):
    image = Image.fromarray(create_scene(0, (79, 60)))
    pixels = np.asarray(image.resize((47, 36), Image.Resampling.BILINEAR))[2:34, 7:39]
    images = (pixels[None] / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.25, 0.3]
    expected = softmax(create_tiny_reference()(images)["logits"][0])
    (prediction,) = load(checkpoint, precision=precision).predict(image)
    np.testing.assert_allclose(prediction.probabilities, expected, atol=tolerance)
    assert prediction.label == ("north", "east", "south", "west")[expected.argmax()]


def test_backbone_embeds_but_does_not_predict(checkpoint_copy):
    weights_file = checkpoint_copy / "model.safetensors"
    backbone_tensors = {
        name.removeprefix("resnet."): tensor
        for name, tensor in load_file(weights_file).items()
        if name.startswith("resnet.")
    }
    save_file(backbone_tensors, weights_file)
    with pytest.raises(ExemplaxError, match=r"classifier\.1\.bias"):
        load(checkpoint_copy)
    update_json(checkpoint_copy / "config.json", architectures=["ResNetModel"])
    model = load(checkpoint_copy)
    assert model.embed(create_scene(0)).shape == (1, 32)
    with pytest.raises(ExemplaxError, match="embed"):
        model.predict(create_scene(0))


@pytest.mark.parametrize(
    ("file_name", "key", "value"),
    [
        ("config.json", "hidden_act", "gelu"),
        ("config.json", "model_type", "unknown"),
        ("config.json", "downsample_in_bottleneck", True),
        ("preprocessor_config.json", "do_rescale", False),
    ],
)
def test_unsupported_option_is_refused(checkpoint_copy, file_name, key, value):
    update_json(checkpoint_copy / file_name, **{key: value})
    with pytest.raises(ExemplaxError, match=f"{key}={value!r}"):
        load(checkpoint_copy)
