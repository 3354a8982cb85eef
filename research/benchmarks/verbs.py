"""Every command for every task, on a small input and on one ten times larger."""

import logging
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ...train import check, export, finetune, fit, load, pack
from ...train.tasks.vectors.predictor import WordVectors
from ..explain import explain
from .processes import (
    CURRENT_PYTHON,
    JsonObject,
    PeerPython,
    TimedRun,
    print_table,
    run_peer_job,
    time_cli,
)
from .verb_cases import CASES_BY_TASK, Case
from .verb_inputs import VerbInputs

SCALES = (1, 10)
MODES = ("cold", "warm", "python", "peer")
VERBS_WITHOUT_OUTPUT = ("check", "evaluate", "generate", "similar")
OUTPUT_SUFFIXES = {"predict": ".txt", "embed": ".npy"}
MIN_TIED_SPEEDUP = 0.95  # a lower speedup is printed in bold
COLUMNS = ("Cold", "Warm", "Python", "Memory", "Peer", "Peer memory", "Speedup")

_load_cached = cache(load)


def benchmark_verbs(
    photos: Path,
    texts: Path,
    *,
    peer_python: PeerPython,
    python: Path = CURRENT_PYTHON,
    task: tuple[str, ...] = tuple(CASES_BY_TASK),
    verb: tuple[str, ...] = (),
    mode: tuple[str, ...] = MODES,
    rounds: int = 3,
    inputs: Path | None = None,
) -> None:
    """Time each command with a cold and a warm compilation cache, its Python call, and a peer.

    Args:
        photos: A directory of photos, from which the images are cropped.
        texts: The directory that holds conll2000/, multi30k/ and word_eval/.
        python: The Python that runs the commands.
        task: The tasks to measure.
        verb: The commands to measure. By default, all of them.
        mode: The measurements to make. The cold command always runs.
        rounds: The number of alternating runs of a cold command and its peer. The rest run once.
        inputs: A directory in which the generated inputs are kept for reuse.
    """
    logger = logging.getLogger("exemplax")
    logger.setLevel(logging.WARNING)
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        verb_inputs = VerbInputs(inputs or work_directory, photos, texts, peer_python)
        cases_by_task = {
            name: [case for scale in SCALES for case in CASES_BY_TASK[name](verb_inputs, scale)]
            for name in task
        }
        for name, cases in cases_by_task.items():
            runner = _CaseRunner(python, peer_python, work_directory, mode, rounds)
            for case in sorted(cases, key=lambda case: case.verb):
                if not verb or case.verb in verb:
                    rows.append([name, case.verb, case.input_summary, *runner.measure_case(case)])
                    logger.warning(" | ".join(rows[-1]))
    print_table(["Task", "Verb", "Input", *COLUMNS], rows)


@dataclass
class _CaseRunner:
    """Measures the cases of one task."""

    python: Path
    peer_python: Path
    work_directory: Path
    modes: Sequence[str]
    round_count: int
    warmed_up_verbs: set[str] = field(default_factory=set)

    @property
    def cache_directory(self) -> Path:
        return self.work_directory / "cache"

    def measure_case(self, case: Case) -> list[str]:
        """Return a cell for each of `COLUMNS`."""
        peer_job = case.peer_job if "peer" in self.modes else None
        cold_runs = []
        peer_runs = []
        for _ in range(self.round_count if peer_job else 1):
            shutil.rmtree(self.cache_directory, ignore_errors=True)
            cold_runs.append(self._time_command(case))
            if peer_job:
                peer_runs.append(run_peer_job(self.peer_python, peer_job.job, **peer_job.arguments))
        cold_run = _get_median_run(cold_runs)
        cells = {"Cold": f"{cold_run.seconds:.1f}", "Memory": f"{cold_run.peak_gigabytes:.1f}"}
        if "warm" in self.modes:
            cells["Warm"] = f"{self._time_command(case).seconds:.1f}"
        if "python" in self.modes:
            cells["Python"] = f"{self._time_api_call(case):.2f}"
        if peer_job:
            peer_run = _get_median_run(peer_runs)
            speedup = peer_run.seconds / cold_run.seconds
            cells["Peer"] = f"{peer_run.seconds:.1f}, {peer_job.library}"
            cells["Peer memory"] = f"{peer_run.peak_gigabytes:.1f}"
            cells["Speedup"] = (
                f"{speedup:.1f}" if speedup >= MIN_TIED_SPEEDUP else f"**{speedup:.1f}**"
            )
        return [cells.get(column, "") for column in COLUMNS]

    def _clear_output(self, verb: str) -> JsonObject:
        """Delete the previous output, and return the `out` option if `verb` takes one."""
        output_directory = self.work_directory / "out"
        shutil.rmtree(output_directory, ignore_errors=True)
        if verb in VERBS_WITHOUT_OUTPUT:
            return {}
        return {"out": output_directory / f"result{OUTPUT_SUFFIXES.get(verb, '')}"}

    def _time_command(self, case: Case) -> TimedRun:
        options = case.options | self._clear_output(case.verb)
        flags = [f"--{name}={value}" for name, value in options.items()]
        return time_cli(
            self.python, case.verb, *case.arguments, *flags, cache_directory=self.cache_directory
        )

    def _time_api_call(self, case: Case) -> float:
        """Time the call after this process has loaded the model and used it on the small input."""
        if case.verb not in self.warmed_up_verbs:
            self.warmed_up_verbs.add(case.verb)
            _call_api(case, self._clear_output(case.verb))
        output_option = self._clear_output(case.verb)
        start_time = time.perf_counter()
        _call_api(case, output_option)
        return time.perf_counter() - start_time


def _get_median_run(runs: list[TimedRun]) -> TimedRun:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def _call_api(case: Case, output_option: JsonObject) -> None:
    """Call the Python equivalent of `case`. A method of a loaded model writes no output."""
    options = case.options | output_option
    data_functions = {"check": check, "pack": pack, "train": fit, "finetune": finetune}
    if case.verb in data_functions:
        data_functions[case.verb](list(case.arguments), **options)
        return
    source, *inputs = case.arguments
    match case.verb:
        case "export":
            export(source, **options)
        case "explain":
            methods = [options.pop("method")]
            explain(_load_cached(source, precision="float32"), inputs, methods=methods, **options)
        case "evaluate":
            _load_cached(source).evaluate(inputs[0] if len(inputs) == 1 else inputs, **case.options)
        case "predict":
            _load_cached(source).predict(inputs[0], **case.options)
        case "embed":
            _load_cached(source).embed(inputs[0], **case.options)
        case "generate":
            _load_cached(source).generate(str(inputs[0]), **case.options)
        case "similar":
            _load_cached(source).as_type(WordVectors).similar(str(inputs[0]), **case.options)
        case _:
            raise ValueError(f"verb={case.verb!r} has no Python equivalent.")
