"""`check` and `train`."""

import io
import shutil
import tomllib
from pathlib import Path

import pytest
from helpers import create_scene, write_photos
from PIL import Image

from exemplax.launch.cli import run_cli


@pytest.fixture
def train_command(corpus):
    return ["train", corpus, "--model", "ngram-lm", "--out", "run"]


def test_check_counts_images_and_names_unreadable_ones(photos, tmp_path, capsys):
    more_photos = write_photos(tmp_path / "more", count_per_class=1, first_seed=100)
    (more_photos / "bee" / "=broken.jpg").write_bytes(b"\xff\xd8\xff")
    assert run_cli(["check", str(photos), str(more_photos)]) == 0
    stdout, stderr = capsys.readouterr()
    assert stdout.splitlines()[-1].split()[:2] == ["(all)", "63"]
    assert "1 unreadable" in stderr
    assert "=broken.jpg" in stderr


def test_header_check_matches_thorough_check(photos, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("exemplax.train.tasks.images.task.MAX_DECODED_FILES", 10)
    directory = shutil.copytree(photos, tmp_path / "photos")
    jpeg = io.BytesIO()
    Image.fromarray(create_scene(1)).save(jpeg, "JPEG")
    png = (directory / "fly" / "000.png").read_bytes()
    for name, content in {
        "trailing-data.jpg": jpeg.getvalue() + b"a video" * 1000,
        "truncated.jpg": jpeg.getvalue()[:-200],
        "truncated.png": png[:-200],
        "empty.png": b"",
        "duplicate.png": png,
    }.items():
        (directory / "bee" / name).write_bytes(content)

    def run_check(*options):
        """Return the class counts, the reported files, and whether --thorough is suggested."""
        assert run_cli(["check", str(directory), *options]) == 0
        stdout, stderr = capsys.readouterr()
        counts = [line.split()[:2] for line in stdout.splitlines()]
        files = [line.split(": ")[0] for line in stderr.splitlines() if str(directory) in line]
        return counts, files, "--thorough" in stderr

    counts, reported_files, suggests_thorough = run_check()
    assert counts[-1] == ["(all)", "62"]
    assert len(reported_files) == 5
    assert suggests_thorough
    assert run_check("--thorough") == (counts, reported_files, False)


def test_dry_run_prints_recipe_and_writes_nothing(exemplax, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("exemplax.train.engine.plan.MEASUREMENT_SECONDS", 0.01)
    recipe = exemplax("train", photos, "--model", "mlp", "--set", "l1=0.5", "--dry-run")
    assert not any(tmp_path.iterdir())
    (tmp_path / "a.toml").write_text(recipe)
    overridden = exemplax("train", photos, "--recipe", "a.toml", "--epochs", 7, "--dry-run")
    assert "l1 = 0.5" in overridden
    assert tomllib.loads(overridden) == tomllib.loads(recipe) | {"epochs": 7}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--model resnet19", "'resnet18'"),
        ("", "--model"),
        ("--model resnet18 --set epoch=3", "'epochs'"),
        ("--model resnet18 --set epochs", "KEY=VALUE"),
        ("--model resnet18 --epoch 3", "--epochs"),
        ("--model resnet18 --recipe none.toml", "none.toml"),
        ("--model resnet18 --test nowhere", "nowhere"),
        ("--model nowhere:Net", "nowhere"),
    ],
)
def test_train_rejects_invalid_arguments(exemplax, photos, tmp_path, options, expected):
    assert expected in exemplax("train", photos, *options.split(), status=2)
    assert not any(tmp_path.iterdir())


def test_damaged_metrics_are_reported_and_recomputed(exemplax, train_command):
    exemplax(*train_command)
    metrics_path = Path("run/metrics.json")
    expected = metrics_path.read_text()
    for content in ("", "{}", "[1]", '{"valid": 1}'):
        metrics_path.write_text(content)
        assert "metrics.json" in exemplax(*train_command, status=2)
        assert "metrics.json" in exemplax("compare", "run", status=2)
    metrics_path.unlink()
    exemplax(*train_command)
    assert metrics_path.read_text() == expected


def test_missing_checkpoints_are_reported_and_retrained(exemplax, train_command, corpus):
    exemplax(*train_command)
    shutil.rmtree("run/checkpoints")
    message = exemplax(*train_command, status=2)
    assert "run/checkpoints/best" in message
    assert exemplax("evaluate", "run", corpus, status=2) == message
    Path("run/metrics.json").unlink()
    exemplax(*train_command)
    assert "Perplexity" in exemplax("evaluate", "run", corpus)
