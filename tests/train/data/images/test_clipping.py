"""Images outside a model's `intensity_range`, and exports that would drop its `background`."""

from dataclasses import replace

import numpy as np
import pytest

from exemplax.train import ExemplaxError, check, finetune, load
from exemplax.train.data.examples import Example
from exemplax.train.data.images.clipping import report_clipped_images
from exemplax.train.engine.weights import get_weights
from exemplax.train.exporting.image_checkpoints import convert_image_classifier


def create_image(seed, low=1000):
    return np.random.default_rng(seed).integers(low, low + 400, (16, 16)).astype(np.uint16)


PAIRS = [(create_image(seed), "ab"[seed % 2]) for seed in range(20)]


def test_saved_model_reports_clipped_images(checkpoint, tmp_path, capsys):
    model = load(finetune(PAIRS, source=checkpoint, strategy="head", out=tmp_path))
    assert "Clipped" not in capsys.readouterr().err
    images = [create_image(20), create_image(21, low=1200), np.zeros((16, 16), np.uint8)]
    predictions = model.predict(images)
    assert [prediction.status.partition(":")[0] for prediction in predictions] == [
        "ok",
        "clipped",
        "ok",
    ]
    assert predictions[1].label in model.labels
    model.embed(images)
    model.evaluate([(image, "a") for image in images])
    assert capsys.readouterr().err.count("Clipped 1 image") == 3


def test_clipping_that_training_images_share_is_not_reported():
    preprocessing = check(PAIRS, intensity_range=(1000, 1200), image_size=16).images.preprocessing
    examples = [Example("usual", create_image(20)), Example("bright", create_image(21, low=1150))]
    assert report_clipped_images(examples, preprocessing).keys() == {1}


def test_safetensors_export_refuses_other_background(finished):
    model = load(finished)
    preprocessing = replace(model.card.preprocessing, background=(0, 0, 0))
    model.card = replace(model.card, preprocessing=preprocessing)
    with pytest.raises(ExemplaxError, match="background"):
        convert_image_classifier(model, get_weights(model.module))
