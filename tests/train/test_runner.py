"""What the runner does for every task: locking, reopening, saving and reporting."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import assert_weights_equal, create_photo, read_saved_weights

from exemplax.train import ExemplaxError, finetune, fit, load
from exemplax.train.tasks.images.job import ImageJob


@pytest.fixture
def rerun(finished, photos, checkpoint, tmp_path):
    """Repeats the command of `finished` on a copy of its directory, with any changed arguments."""
    output_directory = shutil.copytree(finished.path, tmp_path / "run")
    arguments = {"source": checkpoint, "strategy": "head", "out": output_directory}
    return lambda data=photos, **changes: finetune(data, **arguments | changes)


def test_run_directory_has_documented_files(finished):
    expected = {"config.toml", "metrics.json", "log.jsonl", "split.csv", "run.json", "checkpoints"}
    assert {path.name for path in finished.path.iterdir()} >= expected


def test_finished_run_is_reopened(rerun, finished, photos, tmp_path, capsys):
    assert rerun().metrics == finished.metrics
    assert rerun(shutil.copytree(photos, tmp_path / "moved")).metrics == finished.metrics
    assert rerun(recipe=finished.path / "config.toml").metrics == finished.metrics
    assert capsys.readouterr().err.count("already finished") == 3


def test_saved_config_reproduces_run(finished, photos, tmp_path):
    run = finetune(photos, recipe=finished.path / "config.toml", out=tmp_path)
    assert_weights_equal(read_saved_weights(run), read_saved_weights(finished))


def test_changed_settings_or_data_are_rejected(rerun, photos, tmp_path):
    with pytest.raises(ExemplaxError, match=r"seed\D+0\D+1"):
        rerun(seed=1)
    edited_photos = shutil.copytree(photos, tmp_path / "edited")
    shutil.copy(edited_photos / "ant" / "000.png", edited_photos / "ant" / "001.png")
    with pytest.raises(ExemplaxError, match=r"train data\D+60 images"):
        rerun(edited_photos)


def test_unrelated_files_are_not_overwritten(rerun, tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated")
    (tmp_path / "metrics.json").write_text("unrelated")
    with pytest.raises(ExemplaxError, match=r"metrics\.json.*--out"):
        rerun(out=tmp_path)
    (tmp_path / "metrics.json").unlink()
    rerun(out=tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "unrelated"


def test_concurrent_run_in_same_directory_is_rejected(rerun, tmp_path, monkeypatch):
    errors = []
    train_model = ImageJob.train_model

    def start_second_run_then_train(job, directory):
        with ThreadPoolExecutor(1) as executor:
            errors.append(executor.submit(rerun, out=tmp_path / "locked").exception())
        return train_model(job, directory)

    monkeypatch.setattr(ImageJob, "train_model", start_second_run_then_train)
    rerun(out=tmp_path / "locked")
    (error,) = errors
    assert isinstance(error, ExemplaxError)
    assert str(tmp_path / "locked") in str(error)


def test_saved_model_is_self_contained(finished, tmp_path):
    moved = shutil.copytree(finished.path / "checkpoints" / "best", tmp_path / "model")
    image = create_photo(0, 100)
    assert load(moved).predict(image) == finished.model.predict(image)
    for path in moved.rglob("*.*"):
        assert path.is_dir() or str(finished.path).encode() not in path.read_bytes()


def test_load_rejects_newer_format(finished, tmp_path):
    moved = shutil.copytree(finished.path / "checkpoints" / "best", tmp_path / "model")
    card = json.loads((moved / "model.json").read_text())
    (moved / "model.json").write_text(json.dumps(card | {"format_version": 99}))
    with pytest.raises(ExemplaxError, match=r"model\.json.* 99"):
        load(moved)


def test_load_rejects_missing_weights(finished, tmp_path):
    moved = shutil.copytree(finished.path / "checkpoints" / "best", tmp_path / "model")
    shutil.rmtree(moved / "weights" / "d")
    with pytest.raises(ExemplaxError, match="weights"):
        load(moved)


def test_report_error_does_not_fail_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("exemplax.train.report.run.format_methods", lambda *_: 1 / 0)
    run = fit(["one two three"] * 9, model="ngram-lm", out=tmp_path)
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert run.model.generate("one", tokens=1, temperature=0) == "one two"
    assert (tmp_path / "metrics.json").exists()
