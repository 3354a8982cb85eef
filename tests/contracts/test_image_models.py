"""The contract of every image model in the registry. A new family needs no edit here.

Sizes and shapes are checked at full size. Training uses a shallow, narrow copy, and only one of the
architectures that are then identical, unless EXEMPLAX_FULL_SIZE is set.
"""

import inspect
import os
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import CLASSES, assert_weights_equal, create_photo, read_saved_weights

from exemplax.models import ARCHITECTURES, FAMILIES, build, import_family_class
from exemplax.models.registry import IMAGE_TASKS, Architecture
from exemplax.models.vision import alexnet, googlenet
from exemplax.models.vision.staged import pool_stage_outputs
from exemplax.train import fit, load
from exemplax.train.engine.optimizer import get_trainable_roles
from exemplax.train.engine.weights import ModuleGraph, get_weights

from ..models.utilities import count_parameters, jit_unoptimized

IS_FULL_SIZE = bool(os.environ.get("EXEMPLAX_FULL_SIZE"))
# Independent of the counts in the registry. An architecture need not have one.
REFERENCE_PARAMETER_COUNTS = {
    # torchvision
    "alexnet-torchvision": 61_100_840,
    "googlenet-torchvision": 6_624_904,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "convnext-tiny": 28_589_128,
    "convnext-small": 50_223_688,
    "convnext-base": 88_591_464,
    "convnext-large": 197_767_336,
    # timm
    "vit-tiny": 5_717_416,
    "vit-small": 22_050_664,
    "vit-base": 86_567_656,
    "vit-large": 304_326_632,
    "dinov2-small": 22_441_192,
    "dinov2-base": 87_348_712,
    # Caffe's replications of the papers
    "alexnet": 60_965_224,
    "googlenet": 13_378_280,
    # Counted from the layers
    "airbench": 13 * 24 + 9 * (88 * 64 + 320 * 256 + 512 * 256) + 2 * 576 + 257 * 1000,
    "simple-vit-small": 22_050_664 - 198 * 384 + 385 * 384,  # no token or positions; an MLP head
    "mlp": 3073 * 512 + 513 * 256 + 257 * 1000,
    "lenet": 76 * 6 + 151 * 16 + 401 * 120 + 121 * 84 + 85 * 1000,
    "small-cnn": 9 * (3 * 32 + 32 * 96 + 64 * 192 + 128 * 128) + 4 * 224 + 129 * 1000,
}
# A constructor gets the first of these whose keywords it all accepts.
SMALL_OPTIONS = [
    {"depths": (1, 1), "widths": (16, 32), "stem_width": 8},
    {"depths": (1, 1), "widths": (16, 32)},
    {"depth": 1, "width": 32, "heads": 2},
    {"widths": (24, 32), "image_size": 32},
]
SMALL_OPTIONS_BY_FAMILY = {"AirbenchNet": {"widths": (24, 32)}}  # these take precedence


def list_architectures():
    """Return the named architectures, and the defaults of each image family that has none."""
    named_families = {entry.family for entry in ARCHITECTURES.values()}
    return ARCHITECTURES | {
        family.lower(): Architecture(family, 0)
        for family, spec in FAMILIES.items()
        if spec.tasks == IMAGE_TASKS and family not in named_families
    }


def shrink_architecture(entry):
    keywords = inspect.signature(import_family_class(entry.family).__init__).parameters.keys()
    options = next((options for options in SMALL_OPTIONS if options.keys() <= keywords), {})
    options = SMALL_OPTIONS_BY_FAMILY.get(entry.family, options)
    return replace(entry, options=entry.options | options)


def select_training_architectures():
    if IS_FULL_SIZE:
        return list_architectures()
    by_configuration = {}
    for name, entry in list_architectures().items():
        entry = shrink_architecture(entry)
        by_configuration.setdefault(repr((entry.family, entry.options)), (name, entry))
    return dict(by_configuration.values())


ALL_ARCHITECTURES = list_architectures()
TRAINING_ARCHITECTURES = select_training_architectures()


def test_reference_counts_match_registry():
    actual = {name: ARCHITECTURES[name].parameter_count for name in REFERENCE_PARAMETER_COUNTS}
    assert actual == REFERENCE_PARAMETER_COUNTS


@pytest.mark.parametrize("name", ALL_ARCHITECTURES)
def test_parameter_count_roles_and_output_shapes(name, monkeypatch):
    is_registered = name in ARCHITECTURES
    monkeypatch.setitem(ARCHITECTURES, name, ALL_ARCHITECTURES[name])

    def trace_model():
        module = build(name, rngs=nnx.Rngs(0))
        if is_registered:
            assert count_parameters(module) == ARCHITECTURES[name].parameter_count
        weights = get_weights(module)
        for path, role in get_trainable_roles(module, ()).items():
            assert (role == "kernel") == (weights[path].ndim > 1 and path != "stem.positions"), path
            assert role == "norm" or "norm" not in path, path

        outputs = module.activations(jnp.zeros((2, 100, 75, 3)))
        assert tuple(outputs[stage].shape[3] for stage in module.stage_names) == module.stage_widths
        return module.classify(pool_stage_outputs(outputs))

    logits = jax.eval_shape(trace_model)
    assert (logits.shape, logits.dtype) == ((2, 1000), jnp.float32)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINING_ARCHITECTURES)
def test_training_saving_precision_and_dropout(name, monkeypatch, tmp_path):
    monkeypatch.setitem(ARCHITECTURES, name, TRAINING_ARCHITECTURES[name])
    if not IS_FULL_SIZE:  # these sizes are constants, not constructor keywords
        monkeypatch.setattr(alexnet, "DENSE_WIDTH", 128)
        widths = dict.fromkeys(googlenet.AUXILIARY_STAGES, googlenet.InceptionWidths(*[8] * 6))
        monkeypatch.setattr(googlenet, "INCEPTION_WIDTHS", widths)
    images = [create_photo(index % 3, index)[:16, :16] for index in range(6)]
    labels = list(2 * CLASSES)
    run = fit(
        list(zip(images, labels, strict=True)),
        model=name,
        steps=120,
        dropout=0.1,
        valid_fraction=0,
        augment={"flip": False, "translation": 0},
        out=tmp_path,
    )

    model = load(run, precision="float32")
    saved_weights = read_saved_weights(run)
    assert_weights_equal(get_weights(model.module), saved_weights)
    assert {array.dtype.name for array in saved_weights.values()} == {"float32"}
    predictions = model.predict(images)
    assert [prediction.label for prediction in predictions] == labels
    probabilities = [prediction.probabilities for prediction in predictions]
    bfloat16_predictions = load(run, precision="bfloat16").predict(images)
    np.testing.assert_allclose(
        [prediction.probabilities for prediction in bfloat16_predictions], probabilities, atol=0.05
    )

    preprocessing = model.card.preprocessing
    inputs = np.float32((np.array(images) / 255 - preprocessing.mean) / preprocessing.std)
    evaluation_graph = ModuleGraph(model.module)
    model.module.train()
    training_graph = ModuleGraph(model.module)

    @jit_unoptimized
    def run_plain_module(weights, inputs, key):
        return (
            jax.nn.softmax(evaluation_graph.bind(weights)(inputs)),
            training_graph.bind(weights, key)(inputs),
        )

    (plain_probabilities, logits), (_, same_key_logits), (_, other_key_logits) = (
        run_plain_module(saved_weights, inputs, jax.random.key(seed)) for seed in (0, 0, 1)
    )
    np.testing.assert_allclose(plain_probabilities, probabilities, atol=1e-3)
    np.testing.assert_array_equal(same_key_logits, logits)
    assert not np.allclose(other_key_logits, logits)
