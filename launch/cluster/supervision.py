"""A child command that saves and stops when its parent dies, even of SIGKILL."""

import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from typing import BinaryIO

from ...train.common.errors import Interrupted
from ...train.engine import signals

PARENT_PIPE_VARIABLE = "_EXEMPLAX_PARENT_PIPE"


def run_child(arguments: Sequence[str], log_file: BinaryIO) -> int:
    """Run `arguments` with its output in `log_file`, and return its exit status.

    A stop signal is forwarded as SIGTERM. The child must call `stop_with_parent`.
    """
    read_descriptor, write_descriptor = os.pipe()
    with signals.raise_on_signal(), os.fdopen(read_descriptor), os.fdopen(write_descriptor, "w"):
        # In its own session, or Ctrl-C would reach it twice and stop it before it saves.
        child = subprocess.Popen(
            arguments,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
            pass_fds=[read_descriptor],
            env=os.environ | {PARENT_PIPE_VARIABLE: str(read_descriptor)},
        )
        try:
            return child.wait()
        except Interrupted:
            child.send_signal(signal.SIGTERM)
            child.wait()
            raise


def stop_with_parent() -> None:
    """In a process started by `run_child`, raise SIGTERM when the parent exits."""

    def wait_for_parent_exit(descriptor: int) -> None:
        os.read(descriptor, 1)  # nothing is written: it returns when the write end is closed
        os.kill(os.getpid(), signal.SIGTERM)

    if descriptor := os.environ.pop(PARENT_PIPE_VARIABLE, None):
        threading.Thread(target=wait_for_parent_exit, args=[int(descriptor)], daemon=True).start()
