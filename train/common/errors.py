"""The exceptions that are reported to users, and formatting that their messages share."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

MAX_LISTED_CHOICES = 60


class ExemplaxError(Exception):
    """A problem with the input or the machine. The message names the cause and the remedy."""


class UnsupportedOperationError(ExemplaxError):
    """A model was asked for an operation that its task does not provide."""


class HostConnectionError(ExemplaxError):
    """A host was lost. The process must skip the normal shutdown, which waits for every host."""


class Interrupted(BaseException):
    """The signal `signal_number` stopped training, and the run can be resumed."""

    def __init__(
        self, signal_number: int, message: str = "Stopped. Run the same command to resume."
    ) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def create_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> ExemplaxError:
    """Return the error for an unknown `name` of this `kind`, such as "setting".

    It suggests the closest of the `known` names or, if none is close, lists them.
    """
    choices = list(known)
    if close_matches := difflib.get_close_matches(name, choices, n=1):
        hint = f"Did you mean {close_matches[0]!r}?"
    else:
        hint = f"Choose from: {format_names(choices, MAX_LISTED_CHOICES)}."
    return ExemplaxError(f"Unknown {kind} {name!r}. {hint}")


@contextmanager
def report_damaged_model(directory: object, *extra_errors: type[Exception]) -> Iterator[None]:
    """Convert I/O and parsing errors, and `extra_errors`, to one error that names `directory`."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, EOFError, *extra_errors) as error:
        raise ExemplaxError(f"The saved model {directory} is damaged: {error}") from None


def format_names(names: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` of `names`, followed by the count of the others."""
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + suffix


def format_omissions(omitted: Mapping[str, Sequence[str]]) -> list[str]:
    """Return one line for each reason in `omitted`, which maps a reason to the skipped names."""
    return [
        f"Skipped {len(names):,} ({reason}): {format_names(names)}"
        for reason, names in omitted.items()
    ]


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return `number` with `noun` or its `plural`, which by default appends an "s"."""
    if number == 1:
        return f"{number:,} {noun}"
    return f"{number:,} {plural or noun + 's'}"
