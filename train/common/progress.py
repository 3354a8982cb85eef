"""Messages and progress on standard error, readable on a terminal and in a log file."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

MAX_RECORDED_MESSAGES = 1000
TERMINAL_INTERVAL_SECONDS = 0.25
LOG_INTERVAL_SECONDS = 15
CLEAR_LINE = "\r\x1b[K"
# Control characters except newline, bidirectional overrides, and lone surrogates.
UNPRINTABLE_PATTERN = "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]"


class _StandardErrorHandler(logging.Handler):
    """A record with `extra={"transient": True}` has no newline, so the next one overwrites it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = CLEAR_LINE if sys.stderr.isatty() else ""
        end = "" if getattr(record, "transient", False) else "\n"
        with suppress(OSError):  # after a terminal hangs up, a run must still save its state
            print(
                prefix + escape_control_characters(record.getMessage()),
                end=end,
                file=sys.stderr,
                flush=True,
            )


logger = logging.getLogger("exemplax")
logger.addHandler(_StandardErrorHandler())
logger.setLevel(logging.INFO)
logger.propagate = False
_active_recordings: list[list[str]] = []


def escape_control_characters(text: str) -> str:
    """Return `text` with backslash escapes, so that a file name cannot control the terminal."""
    return re.sub(UNPRINTABLE_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def log_info(message: str) -> None:
    """Log a `message` about the data or the model, which a run's report repeats."""
    for messages in _active_recordings:
        if len(messages) < MAX_RECORDED_MESSAGES:
            messages.append(message)
    log_status(message)


def log_status(message: str) -> None:
    """Log a `message` about a command's progress, which a run's report omits."""
    logger.info("%s", message)


@contextmanager
def record_messages() -> Iterator[list[str]]:
    """Yield a list to which `log_info` appends its messages, from any thread."""
    messages: list[str] = []
    _active_recordings.append(messages)
    try:
        yield messages
    finally:
        _active_recordings[:] = [other for other in _active_recordings if other is not messages]


def is_logging_enabled() -> bool:
    """Return whether this process logs. In a multi-host job, only the primary host does."""
    return logger.isEnabledFor(logging.INFO)


class Progress:
    """Logs throughput and remaining time: redrawn on a terminal, otherwise as periodic lines.

    Args:
        title: The start of each line.
        total: The final count, or None if it is unknown.
        unit: The plural noun for what is counted.
        done: The initial count.
    """

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self.title = title
        self.total = total
        self.unit = unit
        self.completed_count = done
        self._is_terminal = sys.stderr.isatty()
        self._interval = TERMINAL_INTERVAL_SECONDS if self._is_terminal else LOG_INTERVAL_SECONDS
        self._last_log_time = time.monotonic()
        self._start_time: float | None = None
        self._start_count = done

    def advance(self, amount: int = 1, note: str = "") -> None:
        """Add `amount` to the count and, if a line is due, log it with `note` appended."""
        self.completed_count += amount
        now = time.monotonic()
        if self._start_time is None:  # the first item includes compilation, so the rate omits it
            self._start_time = now
            self._start_count = self.completed_count
        elif now - self._last_log_time >= self._interval and now > self._start_time:
            self._last_log_time = now
            rate = (self.completed_count - self._start_count) / (now - self._start_time)
            logger.info(
                "%s", self._format_line(rate) + note, extra={"transient": self._is_terminal}
            )
        if self._is_terminal and self.total and self.completed_count >= self.total:
            logger.info("", extra={"transient": True})  # clears the line

    def _format_line(self, rate: float) -> str:
        if not self.total:
            return f"{self.title}: {self.completed_count:,} {self.unit}, {rate:,.1f}/s"
        remaining = timedelta(seconds=round((self.total - self.completed_count) / rate))
        count = f"{self.completed_count:,}/{self.total:,}"
        return f"{self.title}: {count} {self.unit}, {rate:,.1f}/s, {remaining} left"


def track_progress[T](
    items: Iterable[T], title: str, total: int, unit: str = "images"
) -> Iterator[T]:
    """Yield `items`, counting them in a `Progress` with this `title`, `total` and `unit`."""
    progress = Progress(title, total, unit)
    for item in items:
        progress.advance()
        yield item
