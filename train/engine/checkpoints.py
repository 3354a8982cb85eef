"""Checkpoint directories: Orbax trees of plain arrays beside small files, written atomically."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from ..common.errors import ExemplaxError
from ..common.files import report_write_errors
from ..storage.checksums import verify_checksums, write_checksums
from ..storage.run_directory import list_step_checkpoints
from .hosts import is_primary
from .weights import Weights

if TYPE_CHECKING:
    import orbax.checkpoint as ocp

SIZES_FILE = "sizes.json"
MAX_STEP_CHECKPOINTS = 2  # the older is a fallback if the newer is damaged
ARRAY_OVERHEAD_BYTES = 1024  # an allowance for each array's metadata

CheckpointContents = Mapping[
    str, Weights | bytes
]  # by path: a tree is saved as a directory, bytes as a file


def _create_checkpointer() -> ocp.Checkpointer:
    import orbax.checkpoint as ocp

    # State is replicated, so each host does its own I/O, and any device layout can read the result.
    host = jax.process_index()
    options = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options, use_compression=False)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def write_checkpoint(directory: Path, contents: CheckpointContents) -> None:
    """Write `contents` with checksums to a staging directory, and rename that to `directory`."""
    staging_directory = directory.with_name(directory.name + ".partial").resolve()
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        with report_write_errors(directory):
            staging_directory.mkdir(parents=True)
            _write_contents(staging_directory, contents)
            shutil.rmtree(directory, ignore_errors=True)  # it exists only after a killed run
            staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _write_contents(directory: Path, contents: CheckpointContents) -> None:
    file_names: dict[Path, list[str]] = {}  # by parent, since a nested model has its own checksums
    for name, content in contents.items():
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
            file_names.setdefault(path.parent, []).append(path.name)
        else:
            _write_tree(path, content)
    for parent, names in file_names.items():
        write_checksums(parent, names)


def _write_tree(directory: Path, tree: Weights) -> None:
    arrays = {name: np.asarray(array) for name, array in tree.items()}
    byte_count = sum(array.nbytes + ARRAY_OVERHEAD_BYTES for array in arrays.values())
    _require_free_space(directory.parent, byte_count)
    try:
        _create_checkpointer().save(directory, arrays)
    except ValueError as error:  # TensorStore reports the operating system's errors this way
        raise OSError(_summarize_error(error)) from error
    for marker in directory.glob("commit_success.txt"):
        marker.write_text("")  # it holds the absolute path, which a shared model would disclose
    write_checksums(directory, _get_file_sizes(directory))
    (directory / SIZES_FILE).write_text(json.dumps(_get_file_sizes(directory)))


def _require_free_space(directory: Path, byte_count: int) -> None:
    """Raise one `OSError` early. If the disk fills under Orbax, each array prints a traceback."""
    if hasattr(os, "posix_fallocate"):  # absent on macOS
        with tempfile.TemporaryFile(dir=directory) as probe_file:
            os.posix_fallocate(probe_file.fileno(), 0, byte_count)


def _get_file_sizes(directory: Path) -> dict[str, int]:
    return {
        path.relative_to(directory).as_posix(): path.stat().st_size
        for path in sorted(directory.rglob("*"))
        if path.is_file() and path.name != SIZES_FILE
    }


def _summarize_error(error: Exception) -> str:
    """Return the first line of the message, without TensorStore's bracketed details."""
    return str(error).partition(" [")[0].partition("\n")[0] or type(error).__name__


def read_tree(directory: Path) -> Weights:
    """Return the arrays saved in `directory`. Raises `ExemplaxError` if a file is damaged."""
    try:
        # An interrupted copy is the usual damage, for which Orbax would print many tracebacks.
        expected_sizes = dict(json.loads((directory / SIZES_FILE).read_bytes()))
        if mismatches := expected_sizes.items() - _get_file_sizes(directory).items():
            name, _ = min(mismatches)
            raise ValueError(f"{name} is missing or truncated. Copy the directory again.")
        verify_checksums(directory)
        return cast(Weights, _create_checkpointer().restore(directory.resolve()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ExemplaxError(
            f"The checkpoint {directory} is damaged: {_summarize_error(error)}"
        ) from error


class CheckpointWriter:
    """Saves step checkpoints to `directory` in a thread, and then deletes the older ones."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._pending_save: Future[None] | None = None

    def start_save(self, step: int, contents: CheckpointContents) -> None:
        """Wait for the previous save. On the primary host, start saving `contents` as `step`."""
        self.wait_for_save()
        if is_primary():
            executor = ThreadPoolExecutor(1)
            self._pending_save = executor.submit(self._write_step, step, contents)
            executor.shutdown(wait=False)

    def raise_if_failed(self) -> None:
        """Raise the error of a save that has failed, without waiting for one in progress."""
        if self._pending_save and self._pending_save.done():
            self.wait_for_save()

    def wait_for_save(self) -> None:
        """Wait for the save in progress, and raise its error if it fails."""
        future = self._pending_save
        self._pending_save = None
        if future:
            future.result()

    def _write_step(self, step: int, contents: CheckpointContents) -> None:
        write_checkpoint(self.directory / f"step-{step}", contents)
        delete_old_steps(self.directory, MAX_STEP_CHECKPOINTS)


def delete_old_steps(directory: Path, keep_count: int) -> None:
    """Delete all but the newest `keep` step checkpoints in `directory`, and any partial ones."""
    for path in list_step_checkpoints(directory)[keep_count:]:
        delete_step(path)
    for path in directory.glob("step-*.partial"):
        if re.fullmatch(r"step-\d+", path.stem):
            shutil.rmtree(path)


def delete_step(path: Path) -> None:
    """Delete the checkpoint `path`. It is renamed first, so a kill cannot leave it incomplete."""
    partial_path = path.with_suffix(".partial")
    shutil.rmtree(partial_path, ignore_errors=True)
    shutil.rmtree(path.rename(partial_path))
