"""The errors for a checkpoint that cannot be imported, and a model that cannot be exported."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..common.errors import ExemplaxError

OTHER_FORMATS_REMEDY = "Use --format onnx or exemplax."


class UnsupportedConfigError(Exception):
    """A checkpoint has an option that is not implemented. The message names it and its value."""


class UnsupportedExportError(ExemplaxError):
    """The export format `format` cannot represent `feature`, which is a noun phrase."""

    def __init__(self, format: str, feature: str, remedy: str = "Use --format exemplax.") -> None:
        super().__init__(f"The format {format} does not support {feature}. {remedy}")


def require_values(config: Mapping[str, object], **allowed_values: Sequence[object]) -> None:
    """Raise `UnsupportedConfigError` if a key of `config` has none of its `allowed_values`.

    An option that would change the outputs is refused rather than ignored. An absent key passes.
    """
    for key, values in allowed_values.items():
        if key in config and config[key] not in values:
            raise UnsupportedConfigError(f"{key}={config[key]!r}")


@contextmanager
def report_config_errors(path: Path) -> Iterator[None]:
    """Convert the errors of parsing the configuration at `path` to `ExemplaxError`."""
    try:
        yield
    except UnsupportedConfigError as error:
        raise ExemplaxError(
            f"{path} has {error}, which is not implemented. "
            "`exemplax models` lists the architectures that are."
        ) from None
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise ExemplaxError(
            f"The configuration in {path} has an invalid or missing {error}."
        ) from None
