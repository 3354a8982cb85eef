"""Converting Ctrl-C and preemption signals into a request to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from ..common.errors import Interrupted

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")  # Windows lacks the last two
STOP_SIGNALS = [
    signal.Signals[name] for name in _SIGNAL_NAMES if name in signal.Signals.__members__
]

_pending_signals: list[int] = []


@contextmanager
def defer_signals() -> Iterator[None]:
    """Record stop signals instead of terminating. A second Ctrl-C raises `KeyboardInterrupt`."""

    def record_signal(number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in _pending_signals:
            raise KeyboardInterrupt
        _pending_signals.append(number)

    with _install_handler(record_signal):
        try:
            yield
        finally:
            _pending_signals.clear()


@contextmanager
def raise_on_signal() -> Iterator[None]:
    """Raise `Interrupted` as soon as a stop signal arrives, for work that has nothing to save."""

    def raise_interrupted(number: int, _frame: FrameType | None) -> None:
        _pending_signals.append(number)
        raise Interrupted(number)

    with _install_handler(raise_interrupted):
        try:
            yield
        except Exception:  # native code may have replaced `Interrupted` with another error
            raise_if_signaled()
            raise
        finally:
            _pending_signals.clear()


@contextmanager
def _install_handler(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set handlers
        for number in STOP_SIGNALS:
            # `nohup` ignores SIGHUP so that the command outlives its terminal.
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                previous_handlers[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, previous in previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


def get_pending_signal() -> int:
    """Return the number of the first recorded signal, or 0."""
    return _pending_signals[0] if _pending_signals else 0


def raise_if_signaled() -> None:
    """Raise `Interrupted` if a signal has been recorded."""
    if _pending_signals:
        raise Interrupted(get_pending_signal())
