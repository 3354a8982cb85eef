"""The processes of test_crash_recovery.py: crash_jobs.py train|resume DIRECTORY PHOTOS CHECKPOINT.

`train` runs each job to its end in DIRECTORY/JOB/reference. At each crash point it prints the job
and the point, and stops all of its threads with SIGSTOP. The test then copies the run, which gives
exactly the files that SIGKILL would leave, and continues the process. `resume` finishes each copy.
"""

import os
import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from every_task import LINES, PAIRS, SMALL_NETWORK

from exemplax.train import ExemplaxError, finetune, fit
from exemplax.train.engine import checkpoints
from exemplax.train.engine.devices import SIMULATE_ACCELERATOR
from exemplax.train.storage.run_directory import RunDirectory

# "save-N" is within the Nth step checkpoint, and "best" within the final model.
CRASH_POINTS = {
    "finetune": ("locked", "save-1", "save-5", "best"),
    "lm": ("save-2",),
    "lm-accelerator": ("save-2",),
    "translation": ("save-2",),
}


def run_job(job, run_path, photos, checkpoint):
    options = {"out": run_path, "dropout": 0.2, "save_seconds": 0}
    if job == "finetune":
        finetune(photos, source=checkpoint, strategy="all", epochs=2, batch_size=8, **options)
    elif job == "translation":
        fit(PAIRS[:-1], model="transformer", batch_size=256, steps=6, **SMALL_NETWORK | options)
    else:
        options = SMALL_NETWORK | options | {"model": "lstm-lm", "batch_size": 4, "context": 8}
        if job == "lm":
            fit(LINES, steps=6, **options)
        else:
            with mock.patch.dict(os.environ, {SIMULATE_ACCELERATOR: "1"}):
                fit(LINES, steps=30, deterministic=True, **options)


@contextmanager
def call_after(owner, name, callback):
    """Call `callback` with the first argument after each call of `owner.name`."""
    function = getattr(owner, name)

    def call_both(first_argument, *arguments):
        function(first_argument, *arguments)
        callback(first_argument)

    with mock.patch.object(owner, name, call_both):
        yield


def train_reference(job, run_path, *inputs):
    save_count = 0

    def stop_at(point):
        if point in CRASH_POINTS[job]:
            print(job, point, flush=True)
            signal.raise_signal(signal.SIGSTOP)

    def stop_in_save(tree_path):
        nonlocal save_count
        if tree_path.parent.name == "best.partial":
            stop_at("best")
        elif tree_path.name == "weights":
            save_count += 1
            stop_at(f"save-{save_count}")

    with (
        call_after(RunDirectory, "lock", lambda _: stop_at("locked")),
        call_after(checkpoints, "_write_tree", stop_in_save),
    ):
        run_job(job, run_path, *inputs)


def resume_until_disk_is_full(job, run_path, *inputs):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size(_tree_path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))

    try:
        with call_after(checkpoints, "_write_tree", limit_file_size):
            run_job(job, run_path, *inputs)
    except ExemplaxError as error:
        assert str(run_path) in str(error), error
    else:
        raise AssertionError(f"{job} finished although the disk was full")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def main(mode, directory, *inputs):
    for job, points in CRASH_POINTS.items():
        if mode == "train":
            train_reference(job, directory / job / "reference", *inputs)
            continue
        for point in points:
            print(f"== {job} {point}", file=sys.stderr, flush=True)
            if job != "finetune":
                resume_until_disk_is_full(job, directory / job / point, *inputs)
            run_job(job, directory / job / point, *inputs)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
