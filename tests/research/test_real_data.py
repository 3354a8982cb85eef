"""Published checkpoints on real photos."""

import pytest

from exemplax.research.benchmarks.parity import compare_image_checkpoints, write_random_checkpoints
from exemplax.train import finetune, load

pytestmark = pytest.mark.slow


def test_every_family_matches_source_library(real_data, peer_python, tmp_path):
    files = sorted((real_data / "imagenet200" / "images").iterdir())[::70]
    sources = ["timm/resnet18.a1_in1k", "facebook/dinov2-small"]
    sources += write_random_checkpoints(tmp_path, peer_python)
    for source, result in compare_image_checkpoints(dict.fromkeys(sources, files), peer_python):
        assert max(result["outputs"], result["stages"]) < 1e-3, source
        assert result["float32"] == 1, source


@pytest.mark.parametrize(
    ("source", "correct_count"),  # by the checkpoint's own library
    [("timm/resnet18.a1_in1k", 164), ("timm/convnext_tiny.fb_in22k_ft_in1k", 183)],
)
def test_imagenet_labels_match_by_synset(real_data, source, correct_count):
    metrics = load(source, precision="float32").evaluate(real_data / "imagenet200" / "labels.tsv")
    assert metrics["accuracy"] == pytest.approx(correct_count / 200, abs=0.006)


def test_bfloat16_agrees_with_float32(real_data):
    float32, bfloat16 = (
        load("timm/resnet18.a1_in1k", precision=precision).predict(real_data / "imagenet200/images")
        for precision in ("float32", "bfloat16")
    )
    assert sum(a.label == b.label for a, b in zip(float32, bfloat16, strict=True)) >= 194


def test_finetune_reaches_accuracy_on_animals(real_data, tmp_path):
    pairs = [(file, file.parent.name) for file in sorted(real_data.glob("animals4/*/*"))]
    train = [pair for index, pair in enumerate(pairs) if index % 5]
    run = finetune(train, source="timm/resnet18.a1_in1k", test=pairs[::5], out=tmp_path)
    assert run.metrics["test"]["accuracy"] >= 0.988


def test_validation_interval_covers_test_accuracy_on_photo_series(real_data, tmp_path):
    run = finetune(real_data / "fruit16", source="timm/resnet18.a1_in1k", out=tmp_path)
    valid, test = run.metrics["valid"], run.metrics["test"]
    assert test["accuracy"] >= 0.65
    assert valid["accuracy_low"] <= test["accuracy"] <= valid["accuracy_high"]
    assert test["calibration_error"] < 0.12


def test_default_checkpoint_reaches_accuracy_on_fruits(real_data, tmp_path):
    assert finetune(real_data / "fruit16", out=tmp_path).metrics["test"]["accuracy"] >= 0.83
