"""A custom loss, optimizer or augmentation function in the built-in tasks."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import TinyNet, assert_weights_equal, read_saved_weights
from sentences import create_counting_lines, create_numeral_pairs, create_reviews

from exemplax.train import ExemplaxError, finetune, fit
from exemplax.train.config.custom_functions import compute_code_fingerprint

SHORT_RUN = {"steps": 3, "valid_fraction": 0, "precision": "float32"}
PLAIN_SGD = {
    "optimizer": "sgd",
    "momentum": 0,
    "clip_norm": 0,
    "weight_decay": 0,
    "schedule": "constant",
}
IMAGE_MODEL = {"model": TinyNet, "image_size": 8}
RNN_SIZES = {"dim": 8, "hidden": 8, "layers": 1}


def compute_doubled_loss(logits, targets):
    return 2 * optax.softmax_cross_entropy(logits, targets)


@pytest.mark.parametrize("task", ["images", "text", "lm", "translation"])
def test_doubled_loss_with_custom_sgd_equals_doubled_learning_rate(task, photos, tmp_path):
    data, options = {
        "images": (photos, IMAGE_MODEL),
        "text": (create_reviews(), {"model": "text-fasttext", "buckets": 16}),
        "lm": (create_counting_lines(), {"model": "rnn-lm", **RNN_SIZES}),
        "translation": (create_numeral_pairs(), {"model": "seq2seq", **RNN_SIZES}),
    }[task]
    options = options | SHORT_RUN
    built_in = fit(data, out=tmp_path / "built-in", learning_rate=0.2, **PLAIN_SGD, **options)
    functions = {"loss": compute_doubled_loss, "optimizer": optax.sgd(0.1)}
    custom = fit(data, out=tmp_path / "custom", **functions, **options)
    assert_weights_equal(read_saved_weights(custom), read_saved_weights(built_in), 1e-5)
    assert "learning_rate" not in (custom.path / "log.jsonl").read_text()


def test_custom_augment_is_applied_and_identifies_run(photos, tmp_path):
    def train_on_constant_images(run_name, value, learning_rate=0.1):
        return fit(
            photos,
            augment=lambda image, rng: np.full_like(image, value),
            optimizer=optax.sgd(learning_rate),
            out=tmp_path / run_name,
            **IMAGE_MODEL,
            **SHORT_RUN,
        )

    black_mean = read_saved_weights(train_on_constant_images("black", 0))["norm.mean"]
    white_mean = read_saved_weights(train_on_constant_images("white", 255))["norm.mean"]
    assert np.corrcoef(black_mean, white_mean)[0, 1] < -0.9
    train_on_constant_images("black", 0)
    with pytest.raises(ExemplaxError, match="own augment"):  # the key in run.json
        train_on_constant_images("black", 1)
    with pytest.raises(ExemplaxError, match="own optimizer"):
        train_on_constant_images("black", 0, learning_rate=0.2)


@pytest.mark.parametrize(
    "create_function",
    [
        lambda rate: optax.adamw(optax.warmup_cosine_decay_schedule(0, rate, 1, 3)),
        lambda rate: optax.inject_hyperparams(optax.sgd)(rate),
        lambda rate: partial(np.multiply, jnp.array([1, rate])),
    ],
)
def test_code_fingerprint_depends_on_captured_values(create_function):
    fingerprint = compute_code_fingerprint(create_function(0.1))
    assert fingerprint == compute_code_fingerprint(create_function(0.1))
    assert fingerprint != compute_code_fingerprint(create_function(0.2))


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"loss": lambda logits, targets: logits.sum()}, r"loss .*got shape \(\)"),
        ({"augment": lambda image, rng: image / 2}, r"(?s)augment(?=.*uint8)(?=.*float64)"),
        ({"optimizer": lambda schedule: 3}, "optimizer.* 3"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.5}, "learning_rate"),
    ],
)
def test_invalid_custom_function_is_rejected(photos, tmp_path, options, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        fit(photos, out=tmp_path, **IMAGE_MODEL, **SHORT_RUN, **options)


@pytest.mark.parametrize("model", ["skipgram", "ngram-lm", "elmo"])
def test_custom_loss_is_rejected_by_model_that_cannot_use_it(corpus, tmp_path, model):
    with pytest.raises(ExemplaxError, match=r"\bloss\b"):
        fit(corpus, model=model, loss=compute_doubled_loss, out=tmp_path)


def test_custom_loss_excludes_linear_probe(photos, checkpoint, tmp_path):
    options = {"source": checkpoint, "loss": compute_doubled_loss, "out": tmp_path}
    with pytest.raises(ExemplaxError, match=r"loss.*head"):
        finetune(photos, strategy="head", **options)
    assert finetune(photos, steps=1, **options).settings.strategy == "all"
