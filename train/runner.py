"""The skeleton of every run: lock its directory, select devices, train, save, test and report."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .common.errors import ExemplaxError
from .common.progress import log_info, log_status
from .config.parsing import flatten_settings
from .config.settings import Precision, Settings, with_defaults
from .engine import signals
from .engine.checkpoints import CheckpointContents, delete_old_steps, write_checkpoint
from .engine.devices import Runtime, configure_process, report_out_of_memory
from .engine.hosts import multi_host_scope, run_on_all_hosts, run_on_primary
from .engine.plan import Plan
from .metrics import Metrics
from .report.page import Section
from .report.run import write_report
from .storage.run_directory import RunDirectory
from .tasks.base import Task, TaskInputs, TrainResult

_BATCH_NORM_STATISTICS = (".mean", ".var")


class RunOutcome(NamedTuple):
    settings: Settings
    metrics: dict[str, Metrics]  # by split
    plan: Plan | None = None  # of a dry run


def run_job[Inputs: TaskInputs](
    task: Task[Inputs],
    inputs: Inputs,
    output_directory: Path,
    messages: Sequence[str],
    *,
    dry_run: bool = False,
) -> RunOutcome:
    """Train `task` on `inputs`, or resume or reopen the same run in `output_directory`.

    Args:
        task: The task.
        inputs: The result of `task.read_inputs`.
        output_directory: The run directory.
        messages: What has been logged about the data, for the report. It grows during the run.
        dry_run: Measure the cost of the run, and write nothing.
    """
    configure_process()
    directory = RunDirectory(output_directory)
    saved_run = None if dry_run else directory
    if saved_run:
        inputs = task.migrate_inputs(inputs, saved_run)
    settings = inputs.settings
    runtime = _select_runtime(settings, task.default_precision)
    fingerprints = task.compute_fingerprints(inputs) | settings.own.compute_fingerprints()

    with _guard_run(directory):
        _require_identical_hosts(flatten_settings(settings) | fingerprints)
        if saved_run:
            settings = _lock_run_directory(saved_run, settings, fingerprints, runtime)
            if saved_run.is_finished:
                log_info(f"{saved_run.path} is already finished.")
                return RunOutcome(settings, saved_run.read_metrics())

        runtime = _select_runtime(settings, task.default_precision)  # a resumed run's precision
        log_status(f"Running on {runtime}.")
        settings = with_defaults(settings, precision=runtime.precision)
        job = task.create_job(inputs, settings, runtime, saved_run)
        if dry_run:
            plan = job.estimate_cost()
            return RunOutcome(job.settings, {}, plan)

        run_on_primary(lambda: directory.write_settings(job.settings))
        result = job.train_model(directory)
        _save_model(directory, result.predictor.get_contents())
        if result.validate_later:
            result = replace(result, validation=result.validate_later())
        metrics = {"train": result.train_metrics} if result.train_metrics else {}
        metrics["valid"] = result.validation.metrics
        if "test data" in fingerprints:
            metrics["test"] = job.evaluate_test_split(result.predictor)
        run_on_primary(lambda: _finish_run(directory, result, metrics, messages))
        return RunOutcome(job.settings, metrics)


def _select_runtime(settings: Settings, default_precision: Precision) -> Runtime:
    precision = default_precision if settings.precision == "auto" else settings.precision
    runtime = Runtime.select(settings.device, precision)
    return replace(runtime, deterministic=settings.deterministic)


@contextmanager
def _guard_run(directory: RunDirectory) -> Iterator[None]:
    """Turn signals, lost hosts and exhausted memory into exceptions, and unlock `directory`."""
    get_remedy = partial(_format_memory_remedy, directory)
    try:
        with signals.raise_on_signal(), report_out_of_memory(get_remedy), multi_host_scope():
            yield
    finally:
        directory.unlock()


def _lock_run_directory(
    directory: RunDirectory, requested: Settings, fingerprints: Mapping[str, str], runtime: Runtime
) -> Settings:
    """Lock `directory`, and return the settings that it recorded or, if it is new, `requested`."""
    run_on_primary(lambda: directory.lock(requested, fingerprints, str(runtime)))
    if not all(run_on_all_hosts(directory.record_path.exists)):
        raise ExemplaxError(f"Not every host can see {directory.path}. Put --out on a shared disk.")
    return directory.read_settings(requested) if directory.is_started else requested


def _save_model(directory: RunDirectory, contents: CheckpointContents) -> None:
    weights = contents["weights"]
    assert not isinstance(weights, bytes)
    directory.parameter_count = sum(
        array.size for name, array in weights.items() if not name.endswith(_BATCH_NORM_STATISTICS)
    )
    run_on_primary(lambda: write_checkpoint(directory.best_path, contents))


def _finish_run(
    directory: RunDirectory,
    result: TrainResult,
    metrics: dict[str, Metrics],
    messages: Sequence[str],
) -> None:
    delete_old_steps(directory.checkpoints_path, keep_count=1)
    sections: list[Section] = []
    with _log_report_errors("part of its report"):
        sections = result.validation.create_sections()
    with _log_report_errors("its report"):
        record = directory.create_final_record() | {"notes": result.notes}
        write_report(directory.path, metrics, record, sections, messages)
    directory.finish(metrics)


@contextmanager
def _log_report_errors(subject: str) -> Iterator[None]:
    """Log any exception, since a failure to write the report must not fail a trained run."""
    try:
        yield
    except Exception as error:
        log_info(f"The model is saved, but {subject} could not be written: {error!r}")


def _format_memory_remedy(directory: RunDirectory) -> str:
    remedy = "start a new run with a lower --batch-size."
    if checkpoint := directory.find_latest_step():
        remedy += f" The checkpoint {checkpoint} is kept, and the same command resumes it."
    return remedy


def _require_identical_hosts(run_identity: Mapping[str, object]) -> None:
    """Raise `ExemplaxError` unless every host has the same settings and fingerprints."""
    first, *others = run_on_all_hosts(lambda: dict(run_identity))
    for host, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise ExemplaxError(
                f"Hosts 0 and {host} differ in: {', '.join(keys)}. Give them the same command and "
                "files. For separate runs under one srun, set EXEMPLAX_HOSTS=1."
            )
