"""Running benchmark rows within a time limit, and reporting each one as it finishes."""

import json
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...train import ExemplaxError
from ...train.engine.devices import is_out_of_memory
from .peers.rates import READY_MESSAGE
from .processes import JsonObject

ERROR_LINE_COUNT = 12
MAX_PREPARATION_FRACTION = 0.75  # of the remaining time, so that what has compiled is still timed
HEADER = "| Row | Metric | Exemplax | Peer | Speedup |\n| --- | --- | --- | --- | --- |"


class Metric(NamedTuple):
    """One line of a row's report."""

    name: str
    format_spec: str
    ratio_exponent: int = 0  # of ours / peer: 1 for a rate, -1 for a duration, 0 for no ratio


MetricValues = dict[Metric, float]
Measure = Callable[[], MetricValues]
# Writes the inputs, and may start a process that compiles. The result runs on an idle machine.
Prepare = Callable[["Job"], Measure]


@dataclass(frozen=True)
class Row:
    """Rows that have the same `Prepare` object share one measurement."""

    name: str
    sides: Mapping[str, Prepare]  # "ours", "peer" or both
    description: str
    compiles_ahead: bool = False
    is_default: bool = True


@dataclass
class Job:
    """The processes of one side of one row. Each is killed with its children at `deadline`."""

    name: str
    log_directory: Path
    deadline: float  # by time.monotonic
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def start_process(
        self, command: Sequence[object], environment: Mapping[str, str], *, wait_ready: bool = False
    ) -> Callable[[], JsonObject]:
        """Return a function that lets the process finish, and returns its last JSON line.

        With `wait_ready`, first wait until the process calls `wait_for_start`.
        """
        log_file = self.log_directory / f"{self.name}-{len(self.processes)}.log"
        with log_file.open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=environment,
                process_group=0,
            )
        self.processes.append(process)

        def read_lines() -> list[str]:
            return log_file.read_text("utf-8", "replace").splitlines()

        def wait_until(condition: Callable[[], bool]) -> None:
            while process.poll() is None and not condition() and time.monotonic() < self.deadline:
                time.sleep(0.02)
            if process.returncode or (process.returncode is None and not condition()):
                status = process.returncode
                reason = f"exit status {status}" if status else "timed out"
                last_lines = [line[:300] for line in read_lines()[-ERROR_LINE_COUNT:]]
                raise ExemplaxError("\n".join([f"{reason}; log in {log_file}", *last_lines]))

        def finish_process() -> JsonObject:
            assert process.stdin
            process.stdin.close()
            wait_until(lambda: False)
            if "out of memory" in "\n".join(read_lines()).lower():
                # Autotuning and the choice of passes fall back to slower programs without failing.
                print(f"Warning: an allocation failed; see {log_file}.", file=sys.stderr)
            json_lines = [line for line in read_lines() if line.startswith('{"')]
            return json.loads(json_lines[-1]) if json_lines else {}

        if wait_ready:
            wait_until(lambda: any(line.endswith(READY_MESSAGE) for line in read_lines()))
        return finish_process

    def run_process(
        self, command: Sequence[object], environment: Mapping[str, str]
    ) -> tuple[JsonObject, float]:
        """Return the process's last JSON line and its duration in seconds."""
        start_time = time.monotonic()
        return self.start_process(command, environment)(), time.monotonic() - start_time

    def kill_processes(self) -> None:
        for process in self.processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            with process:  # closes the pipe, and waits
                pass


class Runner:
    """Runs rows for at most `time_limit` seconds, and each side for at most `job_timeout`."""

    def __init__(self, log_directory: Path, time_limit: float, job_timeout: float) -> None:
        self.log_directory = log_directory
        self.job_timeout = job_timeout
        self.deadline = time.monotonic() + time_limit
        self.jobs: list[Job] = []
        self.prepared: dict[Prepare, tuple[Job, Future[Measure]]] = {}
        self.results: dict[Prepare, MetricValues | str] = {}  # a string is an error message

    def run_rows(self, rows: Sequence[Row], *, concurrent: bool = True) -> Generator[str]:
        """Yield each row's report. The first that `compiles_ahead` prepares all that follow it."""
        first_ahead = next((row for row in rows if concurrent and row.compiles_ahead), None)
        pool = ThreadPoolExecutor(1 + 2 * len(rows))
        try:
            for index, row in enumerate(rows):
                if row is first_ahead:
                    self._prepare_rows(rows[index:], pool)
                for side, prepare in row.sides.items():
                    if prepare not in self.results:
                        self.results[prepare] = self._measure_side(f"{row.name}-{side}", prepare)
                yield format_row(
                    row, {side: self.results[prepare] for side, prepare in row.sides.items()}
                )
        finally:
            for job in self.jobs:
                job.deadline = 0
                job.kill_processes()
            pool.shutdown()

    def create_job(self, name: str, time_fraction: float = 1.0) -> Job:
        """Return a job called `name` that may use `time_fraction` of the remaining time."""
        self.jobs.append(Job(name, self.log_directory, self._get_job_deadline(time_fraction)))
        return self.jobs[-1]

    def _get_job_deadline(self, time_fraction: float = 1.0) -> float:
        now = time.monotonic()
        return now + min(self.job_timeout, time_fraction * (self.deadline - now))

    def _prepare_rows(self, rows: Sequence[Row], pool: ThreadPoolExecutor) -> None:
        def prepare_side(prepare: Prepare, job: Job) -> Measure:
            try:
                return prepare(job)
            except Exception:
                job.kill_processes()
                raise

        for row in rows:
            for side, prepare in row.sides.items():
                if prepare not in self.prepared:
                    job = self.create_job(f"{row.name}-{side}", MAX_PREPARATION_FRACTION)
                    self.prepared[prepare] = job, pool.submit(prepare_side, prepare, job)
        wait(future for _, future in self.prepared.values())

    def _release_memory(self) -> None:
        """Kill Exemplax's waiting processes, since JAX keeps the memory that autotuning allocated.

        Each restarts when its row runs, and finds its program in the compilation cache.
        """
        for prepare, (job, _) in list(self.prepared.items()):
            if job.name.endswith("-ours"):
                job.kill_processes()
                del self.prepared[prepare]

    def _measure_side(self, name: str, prepare: Prepare) -> MetricValues | str:
        if time.monotonic() >= self.deadline:
            return "skipped at the time limit"
        job, future = self.prepared.get(prepare) or (self.create_job(name), None)
        job.deadline = self._get_job_deadline()
        try:
            if future:
                try:
                    return future.result()()
                except ExemplaxError as error:
                    if not is_out_of_memory(error):
                        raise
                    job.kill_processes()
                    self._release_memory()
            measure = prepare(job)
            job.deadline = self._get_job_deadline()
            return measure()
        except ExemplaxError as error:
            return str(error)
        except Exception:
            return traceback.format_exc(-3)
        finally:
            job.kill_processes()


def format_row(row: Row, results: Mapping[str, MetricValues | str]) -> str:
    """Return Markdown table lines, one for each metric, and then the sides' errors."""
    measured = {side: result for side, result in results.items() if not isinstance(result, str)}
    ours = measured.get("ours", {})
    peer = measured.get("peer", {})
    lines = []
    for metric in ours | peer:
        cells = [
            format(values[metric], metric.format_spec) if metric in values else ""
            for values in (ours, peer)
        ]
        ratio = ""
        if metric.ratio_exponent and metric in ours and metric in peer:
            ratio = f"{(ours[metric] / peer[metric]) ** metric.ratio_exponent:.2f}"
        lines.append(f"| {' | '.join([row.name, metric.name, *cells, ratio])} |")
    for side, result in results.items():
        if isinstance(result, str):
            lines.append(f"{row.name}, {side}: " + result.rstrip().replace("\n", "\n    "))
    return "\n".join(lines)
