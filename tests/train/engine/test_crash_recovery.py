"""Runs that are killed, lose a host or fill the disk, and then resume."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from helpers import start_hosts, start_python, wait_for_exit, wait_until

from exemplax.launch.cli import run_cli
from exemplax.research.benchmarks.faults import read_run_result, run_with_faults
from exemplax.train.engine.cluster import HEARTBEAT_TIMEOUT_SECONDS
from exemplax.train.storage.run_directory import RunDirectory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unoptimized_programs")]

SCRIPT = Path(__file__).with_name("scripts") / "crash_jobs.py"
COMMAND_WITH_FILE_SIZE_LIMIT = """
import resource
from exemplax.launch.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
main()
"""


def copy_runs_at_crash_points(process, directory):
    """Copy the current run each time that `process` stops itself, and return the copies."""
    copies = []
    for line in process.stdout:
        job, point = line.split()
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        try:
            copies.append(shutil.copytree(directory / job / "reference", directory / job / point))
        finally:
            process.send_signal(signal.SIGCONT)
    wait_for_exit(process)
    return copies


def list_checkpoints(run_path):
    return sorted(path.name for path in (run_path / "checkpoints").iterdir())


def test_resume_after_crash_is_bit_identical(photos, checkpoint, tmp_path):
    arguments = [tmp_path, photos, checkpoint]
    copies = copy_runs_at_crash_points(start_python(SCRIPT, "train", *arguments), tmp_path)
    assert len(copies) == 7
    for run_path in copies:
        assert run_path.name == "locked" or any(run_path.glob("checkpoints/*.partial/weights"))

    _, stderr = wait_for_exit(start_python(SCRIPT, "resume", *arguments))
    for run_path, output in zip(copies, stderr.split("== ")[1:], strict=True):
        assert ("Resuming" in output) == (run_path.name not in ("locked", "save-1")), run_path
        reference_path = run_path.with_name("reference")
        assert read_run_result(run_path) == read_run_result(reference_path), run_path
        config_files = [path / "config.toml" for path in (run_path, reference_path)]
        assert config_files[0].read_text() == config_files[1].read_text()
        assert list_checkpoints(run_path) == list_checkpoints(reference_path)
    assert list_checkpoints(tmp_path / "finetune" / "reference") == ["best", "step-12"]


def test_vectors_resume_after_sigkill_and_full_disk(tmp_path):
    results = run_with_faults("vectors", 2, tmp_path)
    assert results.counts_by_fault.total() == 2
    assert results.identical_run_count == results.run_count


@pytest.mark.parametrize("killed_index", [0, 1])
def test_killed_host_stops_other_host(corpus, tmp_path, capsys, killed_index):
    command = ["train", str(corpus), "--model=nnlm", "--dim=4", "--batch-size=2", "--steps=1000"]
    command.append(f"--out={tmp_path}")
    hosts = start_hosts("-m", "exemplax.launch", *command, "--set=save_seconds=0.1", devices=1)
    try:
        wait_until(RunDirectory(tmp_path).find_latest_step, hosts[0])
        hosts[killed_index].kill()
        wait_for_exit(hosts[killed_index], -signal.SIGKILL)
        _, stderr = hosts[1 - killed_index].communicate(timeout=4 * HEARTBEAT_TIMEOUT_SECONDS)
    finally:
        for host in hosts:
            host.kill()
    # JAX itself terminates a host that has lost the coordinator.
    assert "Another host" in stderr or "Terminating process" in stderr
    assert "Traceback" not in stderr
    if killed_index == 1:
        assert run_cli(command) == 0
        assert "Resuming" in capsys.readouterr().err


def test_full_disk_gives_one_error_message(photos, tmp_path):
    arguments = ["train", photos, "--model=small-cnn", "--steps=1", "--set=image_size=8"]
    arguments += ["--set=widths=64", "--set=optimizer=sgd", f"--out={tmp_path}"]
    environment = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    process = start_python("-c", COMMAND_WITH_FILE_SIZE_LIMIT, *arguments, env=environment)
    _, stderr = wait_for_exit(process, 2)
    message = stderr.splitlines()[-1]
    assert message.startswith("Error:")
    assert f"{tmp_path}/checkpoints/step-1" in message
    assert "File too large" in message
    assert "Traceback" not in stderr
    assert not list_checkpoints(tmp_path)
