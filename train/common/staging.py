"""A hidden directory in which an output is built before it is renamed to its final path."""

import glob
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import ExemplaxError
from .files import compute_hex_digest, report_write_errors
from .locks import lock_output


@contextmanager
def create_staging_directory(output_path: Path) -> Iterator[Path]:
    """Lock `output_path`, and yield an empty directory beside it that is deleted on exit.

    Staging directories that a killed process left beside it are deleted first.
    """
    target = output_path.resolve()
    host_id = compute_hex_digest(socket.gethostname().encode())[:8]
    staging_directory = target.parent / f".{target.name}.{host_id}.partial"
    with lock_output(output_path), report_write_errors(output_path):
        for directory in target.parent.glob(f".{glob.escape(target.name)}.{'?' * 8}.partial/"):
            shutil.rmtree(directory, ignore_errors=True)
        _remove_abandoned_directories(target.parent, f".{host_id}.partial")
        staging_directory.mkdir()
        try:
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _remove_abandoned_directories(parent: Path, suffix: str) -> None:
    """`suffix` selects this host's, because some shared file systems lock only within a host."""
    for directory in parent.glob(f".?*{suffix}/"):
        output_name = directory.name.removeprefix(".").removesuffix(suffix)
        with suppress(ExemplaxError), lock_output(parent / output_name):  # locked: still in use
            shutil.rmtree(directory, ignore_errors=True)
