"""`log.jsonl`, and the same values as TensorBoard events."""

import json
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from ..common.files import report_write_errors
from .hosts import is_primary

EVENTS_FILE = "events.out.tfevents.exemplax"


class TrainingLog:
    """The log in `directory`. Every host counts its rows, and only the primary host writes them.

    Existing rows after the first `row_count` are deleted: they were written after the checkpoint
    that is being resumed, and will be written again.
    """

    def __init__(self, directory: Path, row_count: int = 0) -> None:
        from tensorboardX import RecordWriter

        self.row_count = row_count
        self._path = directory / "log.jsonl"
        if is_primary():
            with report_write_errors(self._path), self._path.open("a+b") as file:
                file.seek(0)
                kept_lines = file.readlines()[:row_count]
                file.truncate(sum(map(len, kept_lines)))
                self._event_writer = RecordWriter(str(directory.resolve() / EVENTS_FILE))
                for line in kept_lines:
                    with suppress(ValueError, TypeError):  # a damaged row must not stop a resume
                        self._write_event(**json.loads(line))

    def write_row(self, step: int, values: Mapping[str, float]) -> None:
        """Append the `values` of `step`."""
        self.row_count += 1
        if is_primary():
            with report_write_errors(self._path), self._path.open("a") as file:
                file.write(json.dumps({"step": step, **values}) + "\n")
                self._write_event(step, **values)
                if "valid/loss" in values:  # flushing waits for the disk, so not at every row
                    self._event_writer.flush()

    def close(self) -> None:
        if is_primary():
            with report_write_errors(self._path):
                self._event_writer.close()

    def _write_event(self, step: int, **values: float) -> None:
        from tensorboardX.proto.event_pb2 import Event  # type: ignore

        event = Event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._event_writer.write(event.SerializeToString())


def create_validation_row(metrics: Mapping[str, float]) -> dict[str, float]:
    """Return the overall `metrics` as `valid/NAME`. Per-class ones are only in `metrics.json`."""
    return {
        f"valid/{name}": value
        for name, value in metrics.items()
        if "/" not in name and not isinstance(value, str)
    }


def write_stepless_log(
    directory: Path, values: Mapping[str, float], metrics: Mapping[str, float]
) -> None:
    """Write `values` and validation `metrics` to `directory` as the log of a fit without steps."""
    with closing(TrainingLog(directory)) as log:
        log.write_row(0, {**values, **create_validation_row(metrics)})
