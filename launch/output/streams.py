"""Standard streams that are closed, full, interactive, or a terminal."""

import io
import os
import sys
from collections.abc import Iterator
from queue import Queue
from threading import Thread

from ...train.common.errors import ExemplaxError
from ...train.common.progress import escape_control_characters


def reopen_closed_streams() -> None:
    """Give each closed standard stream a descriptor, so that no output file gets its number.

    Standard output is opened read-only: writing a result to it still fails, with EBADF.
    """
    for name, flags, mode in (
        ("stdin", os.O_RDONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, encoding="utf-8", closefd=False))


def discard_output() -> None:
    """Redirect standard output to the null device, so that Python's final flush cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def flush_or_discard_output() -> None:
    """Flush standard output or, if it cannot be written, discard what is pending."""
    try:
        sys.stdout.flush()
    except OSError:
        discard_output()


def print_verbatim(text: str) -> None:
    """Print `text`, such as a script, unchanged; on a terminal, escape its control characters."""
    print(escape_control_characters(text) if sys.stdout.isatty() else text)


def iter_stdin_batches(encoding: str | None, max_pending_lines: int) -> Iterator[list[str]]:
    """Yield the lines of standard input as they arrive, without waiting for a batch to fill.

    A program can therefore write one line and wait for its result.

    Args:
        encoding: The encoding of the input. By default UTF-8, with an optional byte order mark.
        max_pending_lines: The maximum number of lines that are read ahead.
    """
    pending: Queue[str | Exception | None] = Queue(max_pending_lines)  # None marks the end

    def read_lines() -> None:
        try:
            # A separate file object, or Python would wait at exit for this thread's lock on stdin.
            buffer = io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False))
            for line in io.TextIOWrapper(buffer, encoding or "utf-8-sig", newline="\n"):
                pending.put(line)
            pending.put(None)
        except (OSError, ValueError) as error:
            pending.put(error)

    Thread(target=read_lines, daemon=True).start()
    while True:
        batch = [pending.get()]
        batch += [pending.get() for _ in range(pending.qsize())]
        yield [line for line in batch if isinstance(line, str)]
        if isinstance(batch[-1], Exception):
            raise ExemplaxError(
                f"Cannot read standard input as text: {batch[-1]}. Pass --encoding."
            )
        if batch[-1] is None:
            return
