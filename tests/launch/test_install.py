"""The package as users get it, in a directory that has a `train.py` and `models/` of its own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import start_python, wait_for_exit

ROOT = Path(__file__).parents[2]

USER_SCRIPT = """
import sys
import numpy as np
import models
import exemplax.train
from exemplax.launch.cli import run_cli
from exemplax.models import ResNet
from exemplax.train.data.images import imagenet

assert models.MINE and len(imagenet.get_short_names()) == 1000
assert exemplax.train.__file__.startswith(sys.argv[1]), exemplax.train.__file__
assert run_cli(["demo"]) == 0
print(exemplax.train.load("runs/demo/finetuned").predict(np.eye(8))[0].status)
"""


def run_demo_in_project(directory, package):
    (directory / "models").mkdir(parents=True)
    (directory / "models" / "__init__.py").write_text("MINE = True")
    (directory / "train.py").write_text(USER_SCRIPT)
    environment = {"PYTHONPATH": str(package), "HF_HUB_OFFLINE": "1"}
    out, _ = wait_for_exit(start_python("train.py", package, cwd=directory, env=environment))
    assert out.endswith("ok\n")
    for name in ("pretrained", "finetuned"):
        metrics = json.loads((directory / "runs" / "demo" / name / "metrics.json").read_text())
        assert metrics["test"]["accuracy"] > 0.9


@pytest.mark.slow
def test_wheel_has_source_without_benchmarks_and_runs_demo(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", tmp_path / "site", wheel], check=True)

    installed = tmp_path / "site" / "exemplax"
    for directory in ("launch", "models", "research", "train"):
        for file in (source / directory).rglob("*.py"):
            relative_path = file.relative_to(source)
            is_benchmark = relative_path.is_relative_to("research/benchmarks")
            assert (installed / relative_path).exists() != is_benchmark, relative_path
    assert not (tmp_path / "site" / "train").exists()
    run_demo_in_project(tmp_path / "project", tmp_path / "site")
