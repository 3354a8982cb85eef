"""The commands for multiple runs: `sweep` and `compare`."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from typing import Literal

from ...train.common.errors import ExemplaxError, format_count
from ...train.common.files import report_write_errors
from ...train.common.progress import log_info
from ...train.report import comparison
from ..cluster.remote_command import (
    CommandArgument,
    RemoteCommand,
    get_explicit_setting_names,
    remove_out_option,
)
from ..cluster.slurm import DEFAULT_SLURM_OPTIONS, SlurmOptions
from ..cluster.sweeps import create_trial_script, run_trials, submit_trials
from ..cluster.trials import Trial, create_trials, format_trial_name
from ..output.display import print_table
from ..output.paths import check_outputs, lock_outputs
from ..output.streams import print_verbatim
from .options import JsonFlag, PrintFlag, RequiredPaths

DEFAULT_SWEEP_DIRECTORY = Path("runs/sweep")


def sweep(
    *command: CommandArgument,
    grid: tuple[str, ...] = (),
    random: tuple[str, ...] = (),
    trials: int | None = None,
    seeds: int | None = None,
    out: Path | None = None,
    print_only: PrintFlag = False,
    slurm: SlurmOptions = DEFAULT_SLURM_OPTIONS,
) -> int:
    """Run a train or finetune command with several settings. Rerun the command to resume.

    Args:
        command: After --, the command as you would run it once.
        grid: KEY=A,B to try each value. Repeat it to try every combination.
        random: KEY=LOW:HIGH, KEY=LOW:HIGH:log or KEY=A,B, to sample per trial. Can be repeated.
        trials: The number of samples of the random settings.
        seeds: Run each trial with this many seeds, from 0.
        out: The directory for the runs. By default the command's --out, or runs/sweep.
        print_only: Print each trial's command or script, and do nothing else.
    """
    all_trials = create_trials(grid, random, trials, seeds)
    first_arguments = [*command, *_format_set_options(all_trials[0])]
    first_command = RemoteCommand.parse_arguments(first_arguments, require_data=not print_only)
    conflicts = all_trials[0].keys() & get_explicit_setting_names(command)
    if conflicts:
        raise ExemplaxError(
            f"The sweep varies {min(conflicts)}, which the command also sets. Remove it there."
        )
    sweep_directory = (out or first_command.out or DEFAULT_SWEEP_DIRECTORY).expanduser()
    commands = _create_trial_commands(remove_out_option(command), all_trials, sweep_directory)
    uses_slurm = slurm != DEFAULT_SLURM_OPTIONS
    if print_only:
        for run_path, trial_command in commands.items():
            if uses_slurm:
                print_verbatim(create_trial_script(run_path, trial_command, slurm))
            else:
                print_verbatim(shlex.join(["exemplax", *trial_command.arguments]))
        return 0

    with report_write_errors(sweep_directory):
        sweep_directory.mkdir(parents=True, exist_ok=True)
    if uses_slurm:
        submit_trials(commands, slurm)
        return 0
    succeeded = run_trials(commands)
    if succeeded:
        try:
            compare(succeeded)
        except ExemplaxError as error:  # for example, no run has validation metrics
            log_info(str(error))
    failure_count = len(commands) - len(succeeded)
    if failure_count:
        log_info(
            f"{format_count(failure_count, 'trial')} of {len(commands):,} failed. "
            "Rerun the command to retry."
        )
        return 1
    return 0


def compare(
    runs: RequiredPaths,
    /,
    *,
    metric: str | None = None,
    split: Literal["train", "valid", "test"] | None = None,
    as_json: JsonFlag = False,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Rank runs by a metric, best first, with its mean and standard deviation over seeds.

    Args:
        runs: Run directories, or directories of them such as a sweep's.
        metric: A name in metrics.json. By default the task's main metric.
        split: By default valid. Do not select a run by its test metrics.
        as_json: Print the rows as JSON.
        out: An .html page to write too, with the runs' curves overlaid.
        overwrite: Replace that file if it exists.
    """
    rows = comparison.compare(runs, metric=metric, split=split)
    groups = [list(group) for _, group in groupby(rows, lambda row: row.group)]
    if out:
        _write_comparison_page(groups, out, overwrite)
    if as_json:
        print(json.dumps([asdict(row) for row in rows], indent=2, default=str))
        return
    for index, group in enumerate(groups):
        if index > 0:
            print()
        if len(groups) > 1:
            print(f"Group {index + 1} of {len(groups)}, not comparable with the others:")
        print_table(*_format_comparison(group))


def _format_set_options(trial: Trial) -> list[str]:
    return [f"--set={key}={value}" for key, value in trial.items()]


def _create_trial_commands(
    arguments: Sequence[str], trials: Sequence[Trial], sweep_directory: Path
) -> dict[Path, RemoteCommand]:
    commands = {}
    for trial in trials:
        run_path = sweep_directory / format_trial_name(trial)
        trial_arguments = [*arguments, *_format_set_options(trial), f"--out={run_path}"]
        commands[run_path] = RemoteCommand.parse_arguments(trial_arguments, require_data=False)
    return commands


def _write_comparison_page(groups: list[list[comparison.Row]], out: Path, overwrite: bool) -> None:
    from ...train.report.overlay import write_overlay
    from ...train.report.page import Table

    if out.suffix.lower() != ".html":
        raise ExemplaxError(f"--out must be an .html file; got {out}.")
    page_path = out.expanduser()
    with lock_outputs([page_path]):
        check_outputs([page_path], overwrite=overwrite, model_path=groups[0][0].runs[0])
        write_overlay(page_path, [(group, Table(*_format_comparison(group))) for group in groups])


def _format_comparison(rows: list[comparison.Row]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the cells of a table of `rows`."""
    header = ["run", *rows[0].settings, "seeds", rows[0].metric, "sd", "time", "parameters"]
    return header, [_format_row(row) for row in rows]


def _format_row(row: comparison.Row) -> list[str]:
    duration = None if row.seconds is None else timedelta(seconds=round(row.seconds))
    return [
        str(row.runs[0]),
        *map(_format_optional, row.settings.values()),
        str(len(row.runs)),
        f"{row.mean:.4f}",
        _format_optional(row.deviation, ".4f"),
        _format_optional(duration),
        _format_optional(row.parameters, ","),
    ]


def _format_optional(value: object, format_spec: str = "") -> str:
    return "-" if value is None else format(value, format_spec)
