"""A run gives the same result on any number of devices and hosts, and can move between them."""

import json
import re
import signal
from pathlib import Path

import every_task
import pytest
from helpers import (
    assert_weights_equal,
    read_saved_weights,
    start_hosts,
    use_devices,
    wait_for_exit,
)

from exemplax.research.benchmarks.faults import read_log_without_timings
from exemplax.train import fit, load
from exemplax.train.common.errors import Interrupted

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unoptimized_programs")]

SCRIPT = Path(__file__).with_name("scripts") / "train_on_hosts.py"


def assert_runs_close(actual_path, expected_path, tolerance=1e-4):
    expected_rows = [
        pytest.approx(row, rel=tolerance) for row in read_log_without_timings(expected_path)
    ]
    assert read_log_without_timings(actual_path) == expected_rows, actual_path
    actual_weights = read_saved_weights(actual_path)
    assert_weights_equal(actual_weights, read_saved_weights(expected_path), tolerance)


def read_validation_metrics(run_path):
    return json.loads((run_path / "metrics.json").read_text())["valid"]


def test_runs_match_across_devices_hosts_and_code_paths(photos, tmp_path, monkeypatch, exemplax):
    """This is one test so that the hosts and the reference runs execute once, in one worker."""
    hosts_path = tmp_path / "hosts"
    hosts = start_hosts(SCRIPT, hosts_path, photos)
    (stdout, stderr), (second_stdout, second_stderr) = map(wait_for_exit, hosts)

    # Only host 0 prints results and progress. Both stop at the same step when host 1 is signaled.
    assert not second_stdout
    assert "Epoch" not in second_stderr
    assert "Resuming" in stderr
    assert "Resuming" not in second_stderr
    (stop_step,) = re.findall(r"Stopped at step (\d+)", stderr)
    assert re.findall(r"Stopped at step (\d+)", second_stderr) == [stop_step]
    assert 8 < int(stop_step) < 30

    evaluations = [json.loads(stdout[stdout.rindex("{") :])]
    for device_count in (4, 1):
        use_devices(monkeypatch, device_count)
        directory = tmp_path / f"devices-{device_count}"
        for name in every_task.TASK_NAMES:
            every_task.train_task(name, directory / name)
        exemplax(*every_task.get_train_command(photos, directory / "uninterrupted"))
        output = exemplax(*every_task.get_evaluate_command(directory / "images", photos))
        evaluations.append(json.loads(output))
    for metrics in evaluations:
        assert metrics["examples"] == 60
        assert metrics["loss"] == pytest.approx(evaluations[-1]["loss"], rel=0.02)

    for name in every_task.TASK_NAMES:
        expected_path = tmp_path / "devices-1" / name
        if name not in ("lm", "masked-lm", "vectors"):  # these count tokens, or do not validate
            assert (
                read_log_without_timings(expected_path)[-1]["valid/examples"]
                == every_task.VALID_COUNT
            )
        for directory in (tmp_path / "devices-4", hosts_path / "cpu", hosts_path / "accelerator"):
            assert_runs_close(directory / name, expected_path)

    # The run that the hosts interrupted resumes in one process with another device count.
    moved_path = hosts_path / "interrupted"
    use_devices(monkeypatch, 8)
    exemplax(*every_task.get_train_command(photos, moved_path))
    assert (moved_path / "log.jsonl").read_text().splitlines()[0] == (
        (hosts_path / "resumed" / "log.jsonl").read_text().splitlines()[0]
    ), "the first row has timings, so a run that restarted would differ"
    expected_path = tmp_path / "devices-1" / "uninterrupted"
    for run_path in (tmp_path / "devices-4" / "uninterrupted", hosts_path / "resumed", moved_path):
        assert_runs_close(run_path, expected_path)
        expected_metrics = pytest.approx(read_validation_metrics(expected_path), rel=1e-4, abs=1e-4)
        assert read_validation_metrics(run_path) == expected_metrics


def test_run_with_carry_moves_from_eight_devices_to_two(corpus, tmp_path, monkeypatch, capsys):
    def train(name, device_count):
        use_devices(monkeypatch, device_count)
        options = {"model": "gru-lm", "precision": "float32", "batch_size": 8, "steps": 30}
        return fit(corpus, out=tmp_path / name, **every_task.SMALL_NETWORK, **options)

    with every_task.raise_signal_at_step(signal.SIGTERM, 12), pytest.raises(Interrupted):
        train("first", 8)
    (tmp_path / "first").rename(tmp_path / "moved")
    train("moved", 2)
    assert "Resuming" in capsys.readouterr().err
    train("reference", 1)
    assert_runs_close(tmp_path / "moved", tmp_path / "reference", 2e-3)
    assert "perplexity" in load(tmp_path / "moved", precision="float32").evaluate(corpus)
