"""Fault injection: whether killed, signaled and disk-full runs end as uninterrupted ones do."""

import math
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from ...train import ExemplaxError
from ...train.common.progress import log_info
from ...train.engine.checkpoints import read_tree
from ...train.engine.timing import TIMING_KEYS
from ...train.report.run import read_log
from .processes import print_table

Job = Literal["images", "vectors", "lm", "translation"]
Phase = Literal["startup", "training", "saving"]

JOBS: dict[Job, str] = {
    "images": "images --model lenet --set image_size=32 --batch-size 16 --set weight_average=0.9",
    "vectors": "a.txt --model skipgram --dim 16",
    "lm": "a.txt --model lstm-lm --dim 16 --set hidden=16 --set layers=1 --batch-size 4",
    "translation": "a.txt b.txt --model transformer --dim 16 --set layers=1 --batch-size 256",
}
FULL_DISK = "full disk"
# The two cycles have coprime lengths, so every fault is eventually injected in every phase.
PHASE_CYCLE: tuple[Phase, ...] = ("training", "saving", "startup", "training", "saving")
FAULT_CYCLE = ("SIGKILL", FULL_DISK, "SIGKILL", "SIGTERM", "SIGKILL", "SIGUSR1", "SIGKILL")
POLL_INTERVAL_SECONDS = 0.002
EXIT_TIMEOUT_SECONDS = 600


@dataclass
class FaultResults:
    """The faults that stopped a process, and how many runs ended equal to the reference."""

    counts_by_fault: Counter[str] = field(default_factory=Counter)
    counts_by_phase: Counter[str] = field(default_factory=Counter)
    run_count: int = 0
    identical_run_count: int = 0


class RunResult(NamedTuple):
    """Everything in a finished run that must not depend on faults."""

    weights: dict[str, bytes]
    log_rows: list[dict[str, float]]
    metrics: str


def faults(
    *,
    kills: int = 100,
    jobs: tuple[Job, ...] = tuple(JOBS),
    disk: Path | None = None,
    seed: int = 0,
) -> None:
    """Inject faults into small jobs, and compare each result with an uninterrupted run.

    Args:
        kills: The total number of faults, over all jobs.
        jobs: The jobs to run.
        disk: A small file system to run on and to fill. Without it, a file size limit simulates a
            full disk.
        seed: The seed of the fault times.
    """
    fault_names = list(dict.fromkeys(FAULT_CYCLE))
    faults_per_job = math.ceil(kills / len(jobs))
    rows = []
    for job in jobs:
        with tempfile.TemporaryDirectory(dir=disk) as directory:
            results = run_with_faults(
                job, faults_per_job, Path(directory), fills_disk=disk is not None, seed=seed
            )
        counts = [results.counts_by_fault[name] for name in fault_names]
        counts += [
            results.counts_by_phase["saving"],
            results.run_count,
            results.identical_run_count,
        ]
        rows.append([job, *map(str, counts)])
    print_table(["Job", *fault_names, "Of those, in a save", "Runs", "Bit-identical"], rows)


def run_with_faults(
    job: Job, fault_count: int, directory: Path, *, fills_disk: bool = False, seed: int = 0
) -> FaultResults:
    """Run `job` in `directory`, resuming after each fault, until `fault_count` have stopped it.

    With `fills_disk`, a full-disk fault fills the file system of `directory`. `seed` determines
    the fault times.
    """
    _write_datasets(directory)
    rng = random.Random(f"{job} {seed}")
    command = [sys.executable, "-m", "exemplax.launch", "train", *JOBS[job].split()]
    command += [f"--steps={60 + 20 * fault_count}", "--set=save_seconds=0.05"]

    def start_training(run_path: Path) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*command, f"--out={run_path.name}"],
            cwd=directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    reference_path = directory / "reference"
    _wait_for_exit(start_training(reference_path), 0)
    expected = read_run_result(reference_path)
    results = FaultResults()
    phases: Iterator[Phase] = cycle(PHASE_CYCLE)
    fault_names = cycle(FAULT_CYCLE)
    while results.counts_by_fault.total() < fault_count:  # a run may finish before its last fault
        run_path = directory / f"run{results.run_count}"
        metrics_path = run_path / "metrics.json"
        while results.counts_by_fault.total() < fault_count and not metrics_path.exists():
            phase, fault = next(phases), next(fault_names)
            process = start_training(run_path)
            _wait_for_phase(phase, run_path, process, rng)
            if _inject_fault(process, fault, directory if fills_disk else None):
                results.counts_by_fault[fault] += 1
                results.counts_by_phase[phase] += 1
        _wait_for_exit(start_training(run_path), 0)
        results.run_count += 1
        if read_run_result(run_path) == expected:
            results.identical_run_count += 1
        log_info(f"{job}: {results}")
    return results


def _wait_for_phase(
    phase: Phase, run_path: Path, process: subprocess.Popen[str], rng: random.Random
) -> None:
    """Return at a random time in `phase`, or when `process` exits."""
    initial_row_count, initial_mtime = _read_log_status(run_path)
    delay_seconds = rng.uniform(0, 3)
    min_row_count = initial_row_count + rng.randint(1, 3)
    if phase == "startup":
        deadline = time.monotonic() + delay_seconds
        _wait_until(lambda: time.monotonic() > deadline, process)
        return

    def is_in_phase() -> bool:
        row_count, mtime = _read_log_status(run_path)
        if row_count < min_row_count or mtime == initial_mtime:
            return False
        return phase == "training" or any(run_path.glob("checkpoints/*.partial"))

    _wait_until(is_in_phase, process)
    time.sleep(delay_seconds / 300)  # up to 10 ms, which is less than a save takes


def _read_log_status(run_path: Path) -> tuple[int, int]:
    """Return the log's row count and modification time, or zeros if it does not exist yet."""
    log_path = run_path / "log.jsonl"
    try:
        return log_path.read_bytes().count(b"\n"), log_path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0, 0


def _wait_until(condition: Callable[[], bool], process: subprocess.Popen[str]) -> None:
    while process.poll() is None and not condition():
        time.sleep(POLL_INTERVAL_SECONDS)


def _inject_fault(process: subprocess.Popen[str], fault: str, disk: Path | None) -> bool:
    """Return whether `fault` stopped `process` before it finished."""
    if fault == FULL_DISK:
        with _exhaust_disk_space(process, disk):
            return _wait_for_exit(process, 0, 2) != 0
    signal_number = signal.Signals[fault]
    process.send_signal(signal_number)
    return _wait_for_exit(process, 0, -signal_number, 128 + signal_number) != 0


@contextmanager
def _exhaust_disk_space(process: subprocess.Popen[str], disk: Path | None) -> Iterator[None]:
    """Fill `disk` or, without one, limit the size of the files that `process` writes."""
    if not disk:
        with suppress(ProcessLookupError):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
        yield
        return
    with tempfile.TemporaryFile(dir=disk) as filler_file:
        with suppress(OSError):
            while True:
                os.write(filler_file.fileno(), bytes(2**20))
        yield


def _wait_for_exit(process: subprocess.Popen[str], *expected_statuses: int) -> int:
    _, stderr = process.communicate(timeout=EXIT_TIMEOUT_SECONDS)
    if process.returncode not in expected_statuses:
        raise ExemplaxError(f"{process.args} exited with {process.returncode}:\n{stderr[-3000:]}")
    return process.returncode


def read_log_without_timings(run_path: Path) -> list[dict[str, float]]:
    """Return the log rows of the run in `run_path`, without their timings."""
    return [
        {key: value for key, value in row.items() if key not in TIMING_KEYS}
        for row in read_log(run_path)
    ]


def read_run_result(run_path: Path) -> RunResult:
    """Return the final weights, log and metrics of the run in `run_path`, for exact comparison."""
    arrays = read_tree(run_path / "checkpoints/best/weights")
    weights = {name: array.tobytes() for name, array in arrays.items()}
    return RunResult(
        weights, read_log_without_timings(run_path), (run_path / "metrics.json").read_text()
    )


def _write_datasets(directory: Path) -> None:
    rng = np.random.default_rng(0)
    for index in range(200):
        label = index % 3
        path = directory / "images" / f"class{label}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(100 + 50 * label, size=(32, 32, 3), dtype="u1")
        Image.fromarray(pixels).save(path)
    lines = [rng.zipf(1.5, rng.integers(3, 9)).clip(max=50).tolist() for _ in range(400)]
    for language in "ab":
        text = "".join(" ".join(f"{language}{word}" for word in line) + "\n" for line in lines)
        (directory / f"{language}.txt").write_text(text)
