"""A command as a SLURM batch job that requeues itself at its time limit."""

import re
import shlex
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ...train.common.errors import ExemplaxError
from .remote_command import EXEMPLAX_COMMAND

MAX_WARNING_SECONDS = 120  # between SIGUSR1 and the time limit
MIN_TIME_LIMIT_SECONDS = 120
MAX_REQUEUE_COUNT = 100
DEFAULT_CPUS_PER_GPU = 4


@Parameter(name="*", group="SLURM")
@dataclass(frozen=True)
class SlurmOptions:
    nodes: int = 1
    "By default 1."
    gpus_per_node: int = 0
    "By default none."
    time: str | None = None
    "The time limit of one allocation, as minutes, H:MM:SS or D-H. A longer run is requeued."
    partition: str | None = None
    "By default, the cluster's."
    tasks_per_node: int = 1
    "The number of processes that share each node's GPUs. By default 1."
    cpus_per_task: int | None = None
    "By default 4 per GPU or, without GPUs, the whole node."
    sbatch: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()
    "Any other option of sbatch, as in --sbatch account=lab. Can be repeated."

    def create_script(
        self, arguments: Sequence[str], job_name: str = "exemplax", log_path: Path | None = None
    ) -> str:
        """Return a batch script that runs the command on every task.

        Args:
            arguments: The command line after `exemplax`.
            job_name: The name of the job in the queue.
            log_path: The file for its output. By default, SLURM's.
        """
        self._validate()
        gpu_cpu_count = DEFAULT_CPUS_PER_GPU * self.gpus_per_node // self.tasks_per_node
        cpu_count = self.cpus_per_task or gpu_cpu_count
        options = self._list_sbatch_options(job_name, cpu_count, log_path)
        srun_command = ["srun", "--kill-on-bad-exit=0"]
        if cpu_count:
            srun_command.append(f"--cpus-per-task={cpu_count}")
        directives = "\n".join(map(_format_directive, options))
        return f"""#!/bin/bash
{directives}

cd {shlex.quote(str(Path.cwd()))} || exit
# On preemption SLURM requeues the job itself. This shell must outlive the tasks while they save.
trap : TERM
{shlex.join([*srun_command, *EXEMPLAX_COMMAND, *arguments])}
status=$?
# SLURM sends SIGUSR1 shortly before the time limit.
if ((status == {128 + signal.SIGUSR1} && SLURM_RESTART_COUNT < {MAX_REQUEUE_COUNT})); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""

    def _validate(self) -> None:
        for option, value, minimum in (
            ("--nodes", self.nodes, 1),
            ("--tasks-per-node", self.tasks_per_node, 1),
            ("--gpus-per-node", self.gpus_per_node, 0),
        ):
            if value < minimum:
                raise ExemplaxError(f"{option} must be at least {minimum}; got {value}.")
        if self.gpus_per_node % self.tasks_per_node:
            raise ExemplaxError(
                f"--gpus-per-node={self.gpus_per_node} must be a multiple of "
                f"--tasks-per-node={self.tasks_per_node}."
            )

    def _list_sbatch_options(
        self, job_name: str, cpu_count: int, log_path: Path | None
    ) -> list[str]:
        options = [
            f"job-name={job_name}",
            f"nodes={self.nodes}",
            f"ntasks-per-node={self.tasks_per_node}",
        ]
        if self.gpus_per_node:
            options.append(f"gres=gpu:{self.gpus_per_node}")
        options.append(f"cpus-per-task={cpu_count}" if cpu_count else "exclusive")
        options.append(f"time={self.time}")
        if self.partition:
            options.append(f"partition={self.partition}")
        warning_seconds = min(MAX_WARNING_SECONDS, parse_time_limit(self.time) // 4)
        options += [f"signal=USR1@{warning_seconds}", "requeue", "open-mode=append"]
        if log_path:
            options.append(f"output={str(log_path).replace('%', '%%')}")
        return options + [option.removeprefix("--") for option in self.sbatch]


DEFAULT_SLURM_OPTIONS = SlurmOptions()


def parse_time_limit(time_limit: str | None) -> int:
    """Return `time_limit` in seconds. It is M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, as in SLURM."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time_limit or "")
    if not match:
        raise ExemplaxError(f"--time must be minutes, H:MM:SS or D-H; got {time_limit or 'none'}.")
    days, clock = match.groups()
    fields = [int(field) for field in clock.split(":")]
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    seconds = 86_400 * int(days or 0)
    seconds += sum(field * unit for field, unit in zip(fields, units, strict=False))
    if seconds < MIN_TIME_LIMIT_SECONDS:
        raise ExemplaxError(
            "--time must be at least 2 minutes, because SLURM can signal the limit a minute "
            f"early; got {time_limit}."
        )
    return seconds


def submit_script(script: str) -> str:
    """Submit the batch `script` with sbatch, and return the job ID."""
    try:
        process = subprocess.run(
            ["sbatch", "--parsable"], input=script, text=True, capture_output=True
        )
    except FileNotFoundError:
        raise ExemplaxError("sbatch was not found. Use a login node, or pass --print.") from None
    if process.returncode:
        raise ExemplaxError(f"SLURM rejected the job: {' '.join(process.stderr.split())}")
    return process.stdout.strip().partition(";")[0]


def _format_directive(option: str) -> str:
    name, separator, value = option.partition("=")
    if not re.fullmatch(r"[a-z][a-z-]+", name) or re.search(r'["\\\x00-\x1f]', value):
        raise ExemplaxError(f"{option!r} is not a valid sbatch option, such as account=lab.")
    if re.search(r"[\s#']", value):
        value = f'"{value}"'
    return f"#SBATCH --{name}{separator}{value}"
