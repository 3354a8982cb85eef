"""The scripts in `examples/`, each of which prints one validation metric."""

import runpy
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "minimum", "maximum"),
    [("own_model", 0.9, 1), ("own_training", 0.85, 1), ("own_task", 0, 0.03)],
)
def test_example_reaches_expected_metric(name, minimum, maximum, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"{name}.py"), run_name="__main__")
    assert minimum < float(capsys.readouterr().out) <= maximum
