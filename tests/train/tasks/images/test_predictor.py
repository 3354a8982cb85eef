"""Prediction and evaluation with a loaded image classifier."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, TinyNet, create_photo, create_scene, write_photos
from PIL import Image

from exemplax.train import Settings, finetune, fit, load
from exemplax.train.data.images import imagenet
from exemplax.train.storage.run_directory import RunDirectory

FORMAT_1_RUN = Path(__file__).parents[2] / "format-1"  # from the first release; never regenerate it
EXIF_ORIENTATION_TAG = 0x0112
UNSEEN_EXAMPLES = [
    (create_photo(label, seed), name)
    for label, name in enumerate(CLASSES)
    for seed in range(100, 110)
]


def test_linear_probe_generalizes_and_is_refitted_on_all_images(finished, photos):
    assert finished.model.labels == CLASSES
    metrics = finished.model.evaluate(UNSEEN_EXAMPLES)
    assert metrics["accuracy"] >= 0.9
    assert metrics["trained_on"] == 0
    assert finished.model.evaluate(photos)["trained_on"] == 60
    assert 0 < finished.metrics["valid"]["examples"] < 30


def test_predict_accepts_paths_pil_images_and_arrays(finished, photos):
    path = photos / "bee" / "000.png"
    with Image.open(path) as image:
        predictions = finished.model.predict([path, image, np.zeros((0, 0)), np.asarray(image)])
    assert [prediction.label for prediction in predictions] == ["bee", "bee", None, "bee"]
    assert predictions[0].probability == pytest.approx(predictions[3].probability)
    assert "shape" in predictions[2].status
    assert finished.model.predict([]) == []


@pytest.mark.parametrize(
    ("classes", "expected_accuracy"), [(("bee", "fly"), 1), (("bee", "fly", "moth"), 2 / 3)]
)
def test_validation_classes_match_by_name(
    photos, checkpoint, tmp_path, capsys, classes, expected_accuracy
):
    valid = write_photos(tmp_path / "valid", 5, classes, first_seed=100)
    run = finetune(photos, source=checkpoint, strategy="head", valid=valid, out=tmp_path / "run")
    capsys.readouterr()
    metrics = load(run).evaluate(valid)
    expected = run.metrics["valid"] | {"trained_on": 0, "unreadable": 0}
    assert metrics == pytest.approx(expected, abs=1e-4)
    assert metrics["accuracy"] == pytest.approx(expected_accuracy)
    assert ("errors: moth" in capsys.readouterr().err) == ("moth" in classes)


def test_test_flip_averages_logits_and_is_saved(photos, tmp_path):
    options = {"model": TinyNet, "image_size": 16, "batch_size": 8, "precision": "float32"}
    run = fit(photos, steps=2, start_size=8, test_flip=True, out=tmp_path, **options)
    image = create_scene(0, (16, 16))
    load_options = {"trust_code": True, "precision": "float32"}
    original, flipped = load(run, test_flip=False, **load_options).predict([image, image[:, ::-1]])
    expected = np.sqrt(original.probabilities * flipped.probabilities)
    (actual,) = load(run, **load_options).predict(image)
    np.testing.assert_allclose(actual.probabilities, expected / expected.sum(), 1e-4)
    assert not np.allclose(original.probabilities, flipped.probabilities)


def test_exif_rotation_setting_is_saved_with_model(finished, photos, checkpoint, tmp_path):
    run = finetune(photos, source=checkpoint, strategy="head", exif_rotation=False, out=tmp_path)
    paths = []
    for orientation in (1, 6):  # upright, and rotated by 90 degrees
        exif = Image.Exif()
        exif[EXIF_ORIENTATION_TAG] = orientation
        paths.append(tmp_path / f"orientation-{orientation}.png")
        Image.fromarray(create_photo(0, 1)).save(paths[-1], exif=exif)
    np.testing.assert_array_equal(*load(run).embed(paths))
    assert not np.allclose(*finished.model.embed(paths))


@pytest.mark.parametrize("by_synset", [False, True])
def test_imagenet_subset_is_scored_against_all_classes(finished, tmp_path, by_synset, monkeypatch):
    for class_index in [*range(12), 134, 517]:  # the last two are both named crane
        name = imagenet.load_classes()[class_index][0] if by_synset else str(class_index)
        (tmp_path / name).mkdir()
        for image_index in range(3):
            color = (*divmod(class_index, 256), image_index)
            Image.new("RGB", (32, 32), color).save(tmp_path / name / f"{image_index}.png")

    def iter_outputs(crops):
        """Read the class from a pixel, and rank it second for one image in three."""
        for crop in crops:
            high_byte, low_byte, image_index = crop[0, 0].tolist()
            logits = np.zeros((1, 1000))
            logits[0, 256 * high_byte + low_byte] = 1
            if image_index == 0:
                logits[0, 900] = 2
            yield {"logits": logits}

    model = load(finished)
    model.card = replace(model.card, labels=imagenet.get_short_names())
    monkeypatch.setattr(model, "iter_outputs", iter_outputs)
    metrics = json.loads(json.dumps(model.evaluate(tmp_path)))
    assert (metrics["examples"], metrics["accuracy"], metrics["top5"]) == (42, 2 / 3, 1)


def test_format_1_model_reproduces_its_test_metrics():
    actual = load(FORMAT_1_RUN, precision="float32").evaluate(UNSEEN_EXAMPLES)
    expected = RunDirectory(FORMAT_1_RUN).read_metrics()["test"]
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    assert load(FORMAT_1_RUN / "checkpoints" / "step-2").labels == CLASSES
    assert RunDirectory(FORMAT_1_RUN).read_settings(Settings()).strategy == "last"
