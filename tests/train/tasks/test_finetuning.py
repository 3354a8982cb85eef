"""Settings that request tuning under `strategy=auto`, and the report of changed classes."""

import json

import pytest
from helpers import write_photos
from sentences import create_reviews, write_bert

from exemplax.train import finetune
from exemplax.train.config.parsing import parse_settings
from exemplax.train.tasks.finetuning import list_tuning_settings, resolve_strategy


@pytest.mark.parametrize(
    ("values", "automatic", "expected"),
    [
        ({}, "head", "head"),
        ({"seed": 1, "balance_classes": True, "image_size": 64}, "head", "head"),
        ({"augment.flip": False, "augment.crop": 1, "dropout": 0}, "head", "head"),
        ({"batch_size": 4, "micro_batch_size": 2}, "head", "head"),
        ({"batch_size": 4, "epochs": 50}, "head", "last"),
        ({"epochs": 50}, "head", "last"),
        ({"weight_decay": 0}, "head", "last"),
        ({"augment.mixup": 0.2}, "head", "last"),
        ({"freeze": "stem"}, "head", "all"),
        ({"learning_rate": 0.01}, "all", "all"),
    ],
)
def test_tuning_settings_replace_linear_probe(values, automatic, expected):
    keys = list_tuning_settings(parse_settings(values))
    assert resolve_strategy(automatic, "a reason", keys) == expected


def test_automatic_linear_probe_names_ignored_batch_size(capsys):
    resolve_strategy("head", "a reason", ["batch_size"])
    assert "ignores: batch_size" in capsys.readouterr().err


def test_dry_run_settings_as_recipe_keep_automatic_strategy(
    photos, checkpoint, tmp_path, monkeypatch
):
    monkeypatch.setattr("exemplax.train.engine.plan.MEASUREMENT_SECONDS", 0.01)
    recipe = finetune(photos, source=checkpoint, dry_run=True, out=tmp_path).settings
    assert finetune(photos, recipe=recipe, out=tmp_path).settings.strategy == "head"


def test_image_run_with_tuning_settings_keeps_tuned_model(photos, checkpoint, tmp_path):
    run = finetune(photos, source=checkpoint, steps=1, augment={"translation": 0}, out=tmp_path)
    assert (run.settings.strategy, run.settings.fall_back_to_head) == ("last", False)
    rows = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert max(row["step"] for row in rows) == 1


def test_image_run_names_changed_classes_and_ignored_settings(finished, tmp_path, capsys):
    directory = write_photos(tmp_path / "data", 5, ["ant", "moth"])
    finetune(directory, source=finished, strategy="head", epochs=3, out=tmp_path / "run")
    output = capsys.readouterr().err
    assert "1 class: moth" in output
    assert "2 classes: bee, fly" in output
    assert "ignores: epochs" in output


def test_text_run_tunes_and_names_changed_classes(tmp_path, capsys):
    source = finetune(
        create_reviews(40), source=write_bert(tmp_path / "bert"), out=tmp_path / "first"
    )
    assert source.settings.strategy == "head"
    removed = source.model.labels[0]
    pairs = [(text, "other" if label == removed else label) for text, label in create_reviews(40)]
    run = finetune(pairs, source=source, steps=1, out=tmp_path / "second")
    assert run.settings.strategy == "last"
    output = capsys.readouterr().err
    assert "1 class: other" in output
    assert f"1 class: {removed}" in output
