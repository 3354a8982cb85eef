"""An exclusive lock on an output path, so that two commands never write to it at once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import ExemplaxError
from .urls import require_local_path


class OutputLockedError(ExemplaxError):
    """Another process or thread holds the lock of an output path."""


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold the lock of `path`, a file or directory that need not exist. It is reentrant.

    The lock file is `.NAME.lock`, beside `path`. On exit it is removed, with any parent
    directories that were created for it and are still empty.

    Raises:
        OutputLockedError: The lock is held elsewhere.
    """
    from filelock import FileLock, Timeout

    require_local_path(path)
    target = path.resolve()
    lock_path = target.parent / f".{target.name}.lock"
    lock = FileLock(lock_path, timeout=0, is_singleton=True)
    with ExitStack() as cleanup:
        for directory in reversed(target.parents):
            if not directory.exists():
                cleanup.callback(_remove_if_empty, directory)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(lock)
        except Timeout:
            raise OutputLockedError(
                f"Another command is writing {path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise ExemplaxError(
                f"Could not write {path}: {error.strerror or error}. "
                "Free some space or check the permissions, or choose another --out."
            ) from error
        if lock.lock_counter == 1:
            # Unlinked before the release: filelock rejects a lock that it wins on an unlinked file.
            cleanup.callback(_remove_lock_file, lock_path)
        yield


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _remove_lock_file(lock_path: Path) -> None:
    with suppress(OSError):  # in a sticky directory it may belong to another user
        lock_path.unlink()
