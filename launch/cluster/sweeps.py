"""Running the trials of a sweep, as child processes or as SLURM jobs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...train.common.files import compute_hex_digest
from ...train.common.progress import escape_control_characters, log_info
from ...train.config.parsing import flatten_settings
from ...train.storage.run_directory import RunDirectory
from .remote_command import EXEMPLAX_COMMAND, RemoteCommand
from .slurm import SlurmOptions, submit_script
from .supervision import run_child

type TrialCommands = Mapping[Path, RemoteCommand]  # by run directory


def run_trials(commands: TrialCommands) -> list[Path]:
    """Run `commands` in order, and return the run directories of those that succeeded.

    Each runs in a child process, so that a crash ends no other trial. A finished trial only
    verifies its settings.
    """
    succeeded = []
    for number, (run_path, command) in enumerate(commands.items(), 1):
        log_info(f"Trial {number}/{len(commands)}: {run_path.name}")
        log_path = _get_log_path(run_path)
        with log_path.open("ab") as log_file:
            status = run_child([*EXEMPLAX_COMMAND, *command.arguments], log_file)
        if status == 0:
            succeeded.append(run_path)
        else:
            lines = log_path.read_text("utf-8", "replace").splitlines()
            reason = lines[-1] if lines and status > 0 else f"killed by signal {-status}"
            log_info(f"  Failed; see {log_path}\n  {reason}")
    return succeeded


def submit_trials(commands: TrialCommands, slurm: SlurmOptions) -> None:
    """Submit a job with the options `slurm` for each unfinished trial in `commands`."""
    scripts = {
        run_path: create_trial_script(run_path, command, slurm)
        for run_path, command in commands.items()
    }
    _verify_finished_trials(commands)
    commands_by_source = {command.settings.source: command for command in commands.values()}
    for command in commands_by_source.values():
        command.fetch_source()
    for run_path, script in scripts.items():
        is_finished = RunDirectory(run_path).is_finished
        state = "finished" if is_finished else f"job {submit_script(script)}"
        print(escape_control_characters(f"{run_path}: {state}"))


def create_trial_script(run_path: Path, command: RemoteCommand, slurm: SlurmOptions) -> str:
    """Return the batch script of `command`, under a job name that is unique to `run_path`.

    By the singleton dependency, a resubmitted trial waits for its earlier job.
    """
    job_name = f"exemplax-{compute_hex_digest(bytes(run_path.resolve()))[:8]}"
    slurm = replace(slurm, sbatch=("dependency=singleton", *slurm.sbatch))
    return slurm.create_script(command.arguments, job_name, _get_log_path(run_path))


def _get_log_path(run_path: Path) -> Path:
    return run_path.with_name(f"{run_path.name}.log")


def _verify_finished_trials(commands: TrialCommands) -> None:
    """Reject a finished trial whose data, source or settings have changed, as `train` does.

    Trials differ only in the swept settings. So of those that recorded the same inputs and were
    started with the same other settings, one is checked for all, and the data is read once.
    """
    all_settings = [flatten_settings(command.settings) for command in commands.values()]
    swept_keys = {
        key
        for settings in all_settings
        for key, value in settings.items()
        if value != all_settings[0][key]
    }
    representatives = {}
    for run_path, command in commands.items():
        run_directory = RunDirectory(run_path)
        if run_directory.is_finished:
            run_directory.verify_results()
            record = run_directory.read_record()
            shared_settings = {
                key: value for key, value in record["requested"].items() if key not in swept_keys
            }
            representatives[repr((record["inputs"], shared_settings))] = command
    for command in representatives.values():
        command.verify_finished_run()
