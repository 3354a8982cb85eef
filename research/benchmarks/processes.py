"""Timing child processes that run Exemplax or a peer, which is the library it is compared with."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from cyclopts import Parameter

from ...train import ExemplaxError
from ...train.common.progress import log_info

type JsonObject = dict[str, Any]

PeerPython = Annotated[Path, Parameter(help="A Python with torchvision, timm and transformers.")]
Pythons = Annotated[tuple[Path, ...], Parameter(help="Pythons with Exemplax. Can be repeated.")]

CURRENT_PYTHON = Path(sys.executable)
DEFAULT_PYTHONS = (CURRENT_PYTHON,)
ERROR_LINE_COUNT = 20
# The allocator settings that the Exemplax command line applies to itself, for both sides.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}
MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

# A child inherits its parent's peak memory, so this small program spawns the measured command.
_TIMER_PROGRAM = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{os.waitstatus_to_exitcode(status)}", time.perf_counter() - start, usage.ru_maxrss)
"""


class TimedRun(NamedTuple):
    """The result, wall time and peak resident memory of a process."""

    result: JsonObject
    seconds: float
    peak_gigabytes: float


def limit_cores(command: Sequence[object], core_count: int) -> list[object]:
    """Return `command` pinned to the first `core_count` cores that this process may use."""
    core_list = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    return ["taskset", "--cpu-list", core_list, *command]


def get_inherited_environment() -> dict[str, str]:
    """Return the environment variables that a measured process inherits."""
    # Some machines set these to work around old OpenBLAS builds, and they slow current ones.
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


def get_cli_command(python: Path, *arguments: object) -> list[object]:
    """Return the command that runs `exemplax` with `arguments` under `python`."""
    return [python, "-m", "exemplax.launch", *arguments]


def get_peer_command(python: Path, job: str, arguments: JsonObject) -> list[object]:
    """Return the command that calls `job`, a `module.function` in `peers/`, with `arguments`."""
    runner = Path(__file__).with_name("peers") / "run.py"
    return [python, runner, job, json.dumps(arguments, default=str)]


def format_settings(settings: Mapping[str, object]) -> list[str]:
    """Return `settings` as `--set` options."""
    return [f"--set={name}={value}" for name, value in settings.items()]


def time_process(
    command: Sequence[object],
    *,
    core_count: int | None = None,
    expected_status: int = 0,
    environment: Mapping[str, str] | None = None,
) -> TimedRun:
    """Run `command`. The result is the last JSON object that it prints on a line, if any.

    Args:
        command: The program and its arguments, which are converted to strings.
        core_count: The number of cores to pin it to. By default it may use all of them.
        expected_status: Any other exit status raises `ExemplaxError`.
        environment: Variables to add to the inherited ones.
    """
    if core_count:
        command = limit_cores(command, core_count)
    process = subprocess.run(
        [sys.executable, "-IS", "-c", _TIMER_PROGRAM, *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**get_inherited_environment(), **(environment or {})},
        check=True,
    )
    *lines, timer_line = process.stdout.splitlines()
    status, seconds, max_rss = map(float, timer_line.split())
    if status != expected_status:
        summary = f"{command[:3]} exited with status {status:g}; expected {expected_status}."
        raise ExemplaxError("\n".join([summary, *lines[-ERROR_LINE_COUNT:]]))
    result = next((json.loads(line) for line in reversed(lines) if line.startswith("{")), {})
    return TimedRun(result, seconds, max_rss * MAX_RSS_UNIT_BYTES / 1e9)


def time_cli(python: Path, *arguments: object, cache_directory: Path) -> TimedRun:
    """Run `exemplax` with `arguments` under `python`, with its cache in `cache_directory`."""
    environment = {"EXEMPLAX_CACHE_DIR": str(cache_directory)}
    return time_process(get_cli_command(python, *arguments), environment=environment)


def run_peer_job(
    python: Path, job: str, *, core_count: int | None = None, **arguments: Any
) -> TimedRun:
    """Time a function of `peers/` in a new process.

    Args:
        python: The interpreter that has the peer libraries.
        job: The module and the function, as in `torch_images.finetune`.
        core_count: The number of cores to pin the process to.
        **arguments: The function's keywords. `tuned=False` also keeps the default allocator.
    """
    run = time_process(
        get_peer_command(python, job, arguments),
        core_count=core_count,
        environment=ALLOCATOR_ENVIRONMENT if arguments.get("tuned", True) else None,
    )
    log_info(f"Peer {job}: {str(run.result)[:200]}, {run.seconds:.1f} s")
    return run


def run_exemplax_job(
    python: Path, job: str, *, core_count: int | None = None, **arguments: Any
) -> TimedRun:
    """Time a function of this package in a new process.

    Args:
        python: An interpreter that has Exemplax.
        job: The module and the function, as in `loader_jobs.measure_loader`.
        core_count: The number of cores to pin the process to.
        **arguments: The function's keywords.
    """
    module, function = job.split(".")
    run = time_process(
        [python, "-m", f"{__package__}.{module}", function, json.dumps(arguments, default=str)],
        core_count=core_count,
        environment=ALLOCATOR_ENVIRONMENT,
    )
    log_info(f"Exemplax {job}: {run.result}, {run.seconds:.1f} s")
    return run


def run_requested_job(*jobs: Callable[..., JsonObject]) -> None:
    """Call the one of `jobs` that `sys.argv` names, and print its result for the parent process."""
    _, name, encoded_arguments = sys.argv
    jobs_by_name = {job.__name__: job for job in jobs}
    print(json.dumps(jobs_by_name[name](**json.loads(encoded_arguments))))


def run_cold_training(
    python: Path, *arguments: object, score_run: Callable[[Path], JsonObject] | None = None
) -> TimedRun:
    """Time `exemplax train` or `finetune` with an empty cache and a temporary run directory.

    Args:
        python: An interpreter that has Exemplax.
        *arguments: The command line, without `--out`.
        score_run: Computes the result from the run directory. By default it is `metrics.json`.
    """
    with tempfile.TemporaryDirectory() as work_directory:
        run_directory = Path(work_directory, "run")
        cache_directory = Path(work_directory, "cache")
        run = time_cli(python, *arguments, "--out", run_directory, cache_directory=cache_directory)
        if score_run:
            result = summary = score_run(run_directory)
        else:
            result = json.loads((run_directory / "metrics.json").read_text())
            summary = {split: metrics.get("accuracy") for split, metrics in result.items()}
    log_info(f"Exemplax {' '.join(map(str, arguments))}: {summary}, {run.seconds:.1f} s")
    return run._replace(result=result)


def get_jax_version(python: Path) -> str:
    """Return the version of JAX that `python` imports."""
    program = "import jax, json; print(json.dumps({'jax': jax.__version__}))"
    return time_process([python, "-c", program]).result["jax"]


def format_exemplax_title(python: Path) -> str:
    """Return the title of the table row for Exemplax under `python`."""
    return f"Exemplax, JAX {get_jax_version(python)}"


def select_pythons(pythons: Sequence[Path], round_index: int) -> Sequence[Path]:
    """Return all `pythons` if `round_index` is 0, and otherwise only the first."""
    return pythons if round_index == 0 else pythons[:1]


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print `header` and `rows` as a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
