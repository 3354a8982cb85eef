"""Standalone copies, refusals, and the replacement of an earlier export."""

import shutil
from pathlib import Path

import pytest
from sentences import create_counting_lines

from exemplax.train import ExemplaxError, export, fit, load
from exemplax.train.pretrained.errors import UnsupportedExportError
from exemplax.train.pretrained.families import bert
from exemplax.train.storage.fingerprints import format_record

SAVED_TRANSLATOR = Path(__file__).parents[1] / "tasks/translation/format-1/transformer"


def test_exemplax_format_is_standalone(exemplax, finished, photos, vector_run):
    ngram_run = fit(create_counting_lines(), model="ngram-lm", out="ngram")
    cases = {
        finished.path: lambda model: model.predict(photos / "ant"),
        vector_run("fasttext").path: lambda model: model.similar("aple"),
        ngram_run.path: lambda model: model.generate("two"),
        SAVED_TRANSLATOR: lambda model: (
            format_record(model.card),
            *model.log_probabilities(["eins"], ["one"]),
        ),
    }
    for index, (source, run_model) in enumerate(cases.items()):
        shutil.copytree(source, "copy")
        exemplax("export", "copy", "--format", "exemplax", "--out", f"out/{index}")
        shutil.rmtree("copy")
        assert run_model(load(f"out/{index}")) == run_model(load(source))


def test_unsupported_model_is_refused_before_writing(
    exemplax, get_image_model, get_text_model, vector_run, tmp_path
):
    cases = [
        (get_image_model("lenet"), "safetensors", "LeNet"),
        (get_image_model("resnet", test_flip=True), "safetensors", "--no-test-flip"),
        (get_image_model("resnet"), "fasttext", "word vectors"),
        (get_text_model("text-cnn"), "safetensors", "TextCNN"),
        (get_text_model("gpt2"), "stablehlo", "classifier"),
        (vector_run("fasttext").path, "onnx", "classifier"),
        (get_image_model("custom"), "stablehlo", "--trust-code"),
    ]
    for model, format, cause in cases:
        assert cause in exemplax("export", model, "--format", format, "--out", "new/x", status=2)
    assert not any(tmp_path.iterdir())


def test_trusted_custom_model_is_exported(exemplax, get_image_model):
    model = get_image_model("custom")
    exemplax("export", model, "--format", "stablehlo", "--out", "new/x", "--trust-code")
    assert Path("new/x/model.stablehlo").exists()


def test_export_with_different_outputs_is_discarded(get_text_model, tmp_path, monkeypatch):
    monkeypatch.setattr(bert, "LOGIT_SCALE", 1.0)  # simulates a defect in a converter
    with pytest.raises(UnsupportedExportError, match="differ"):
        export(get_text_model("bert-mean"), format="safetensors", out=tmp_path / "new/x")
    assert not any(tmp_path.iterdir())


def test_failed_replacement_restores_previous_export(finished, tmp_path, monkeypatch):
    out = export(finished, format="exemplax", out=tmp_path / "out")
    expected_paths = sorted(out.rglob("*"))
    original_move = Path.move

    def move_or_fail(source, target):
        if target.name == "model.safetensors":
            raise OSError("No space left on device")
        original_move(source, target)

    monkeypatch.setattr(Path, "move", move_or_fail)
    with pytest.raises(ExemplaxError, match="No space"):
        export(finished, format="safetensors", out=out, overwrite=True)
    assert sorted(out.rglob("*")) == expected_paths


def test_overwrite_replaces_only_an_export(exemplax, finished, tmp_path):
    shutil.copytree(finished.path, "run")
    command = ["export", "run", "--format", "exemplax", "--out"]
    exemplax(*command, "run/small")
    assert "--overwrite" in exemplax(*command, "run/small", status=2)
    exemplax("export", "run", "--format", "safetensors", "--out", "run/small", "--overwrite")
    assert not (tmp_path / "run/small/model.json").exists()
    (tmp_path / "run/small/notes.txt").write_text("user data")
    assert "notes.txt" in exemplax(*command, "run/small", "--overwrite", status=2)
    (tmp_path / "other/weights").mkdir(parents=True)
    assert "weights" in exemplax(*command, "other", "--overwrite", status=2)
    with pytest.raises(ExemplaxError, match=r"run/checkpoints/best.*--out"):
        export(finished, format="exemplax", out="run/checkpoints/best", overwrite=True)
    for out in ("run", ".", "run/checkpoints/best", "run/config.toml"):
        assert "inputs" in exemplax(*command, out, "--overwrite", status=2)
