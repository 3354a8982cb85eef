"""One host of the job in test_device_layouts.py: train_on_hosts.py OUTPUT_DIRECTORY PHOTOS."""

import os
import shutil
import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import every_task

from exemplax.launch.cli import run_cli
from exemplax.train.engine.devices import SIMULATE_ACCELERATOR
from exemplax.train.engine.hosts import is_primary, run_on_primary


def train_with_interruption(run_path, photos):
    """Signal only host 1, copy the stopped run, and resume it."""
    command = every_task.get_train_command(photos, run_path)
    with nullcontext() if is_primary() else every_task.raise_signal_at_step(signal.SIGUSR1, 8):
        assert run_cli(command) == 128 + signal.SIGUSR1
    run_on_primary(lambda: shutil.copytree(run_path, run_path.with_name("interrupted")))
    assert run_cli(command) == 0


def main(output_directory, photos):
    for name in every_task.TASK_NAMES:
        every_task.train_task(name, output_directory / "cpu" / name)
        with mock.patch.dict(os.environ, {SIMULATE_ACCELERATOR: "1"}):
            every_task.train_task(name, output_directory / "accelerator" / name)
    train_with_interruption(output_directory / "resumed", photos)
    return run_cli(every_task.get_evaluate_command(output_directory / "cpu" / "images", photos))


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
