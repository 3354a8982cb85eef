"""Building a model to train from scratch, with options or from a custom class."""

import shutil

import pytest
from helpers import CLASSES, TinyNet, create_photo, read_saved_weights

from exemplax.train import ExemplaxError, Settings, finetune, fit, load
from exemplax.train.tasks.images.new_model import get_model_options


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"model": "mlp", "pooling": "min"}, "mlp .*pooling"),
        ({"model": "resnet18", "pooling": "min"}, "ResNet.*pooling"),
        ({"model": "alexnet", "image_size": 64, "start_size": 16}, r"\(2, 16, 16, 3\)"),
        ({"model": "lenet", "activation": "elu"}, "sigmoid, tanh, relu, leaky-relu"),
    ],
)
def test_unsupported_model_option_is_rejected(photos, tmp_path, settings, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        fit(photos, out=tmp_path, **settings)


def test_structural_option_is_rejected_for_pretrained_model(photos, checkpoint, tmp_path):
    with pytest.raises(ExemplaxError, match=r"activation.*'tanh'"):
        finetune(photos, source=checkpoint, activation="tanh", out=tmp_path)


def test_layer_options_are_saved_and_small_images_keep_their_size(tmp_path):
    examples = [
        (create_photo(seed % 3, seed)[:28, :28, 0], CLASSES[seed % 3]) for seed in range(12)
    ]
    run = fit(
        examples, model="lenet", activation="prelu", pooling="cross-channel", steps=2, out=tmp_path
    )
    weights = read_saved_weights(run)
    assert weights["conv1.layers.1.kernel"].shape == (5, 5, 3, 12)
    assert (weights["conv1.layers.2.slope"] != 0.25).any()
    assert (run.settings.image_size, run.settings.augment.flip) == (28, False)
    assert run.model.embed(examples[0][0], layer="conv1").shape == (1, 6)


def test_custom_model_may_have_unresolved_annotations():
    class Network:
        def __init__(self, num_classes, dropout, *, rngs: OnlyForTypeCheckers): ...

    assert get_model_options(Settings(dropout=0.5), Network) == {"dropout": 0.5}


def test_custom_model_must_return_one_logit_per_class(photos, tmp_path):
    with pytest.raises(ExemplaxError, match=r"\(2, 3\); got \(2, 2\)"):
        fit(photos, model=lambda _, rngs: TinyNet(2, rngs=rngs), image_size=8, out=tmp_path)


def test_custom_model_trains_and_loads_only_with_trust_code(photos, tmp_path):
    test_examples = [
        (create_photo(label, seed), name)
        for label, name in enumerate(CLASSES)
        for seed in range(100, 110)
    ]
    options = {"image_size": 32, "learning_rate": 0.05, "test": test_examples, "out": tmp_path}
    run = fit(photos, model=TinyNet, **options)
    assert fit(photos, model=TinyNet, **options) == run
    expected = run.metrics["test"]
    assert expected["accuracy"] >= 0.9
    with pytest.raises(ExemplaxError, match="--trust-code"):
        load(run)
    assert load(run, trust_code=True).evaluate(test_examples) == pytest.approx(expected)

    shutil.rmtree(tmp_path / "checkpoints" / "best")  # as in an interrupted run
    assert load(run, trust_code=True).evaluate(test_examples)["accuracy"] == expected["accuracy"]
