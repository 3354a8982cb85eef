"""A run's output directory: its lock, its identity, and whether it is new, started or finished."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from ..common.errors import ExemplaxError
from ..common.files import (
    FORMAT_VERSION,
    JsonObject,
    open_atomic,
    read_versioned_json,
    report_write_errors,
)
from ..common.progress import log_info
from ..common.urls import require_local_path
from ..config.parsing import flatten_settings, format_toml, parse_settings, read_recipe
from ..config.settings import OPERATIONAL_KEYS, READING_KEYS, Settings, with_defaults

RUN_FILE_NAMES = (
    "config.toml",
    "metrics.json",
    "log.jsonl",
    "split.csv",
    "report.html",
    "checkpoints",
)
LIBRARIES = ("exemplax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


def get_library_versions() -> dict[str, str]:
    """Return the installed version of each of `LIBRARIES`."""
    return {name: version(name) for name in LIBRARIES}


def list_step_checkpoints(directory: Path) -> list[Path]:
    """Return the complete `step-N` checkpoints in `directory`, newest first."""
    paths = [path for path in directory.glob("step-*") if re.fullmatch(r"step-\d+", path.name)]
    return sorted(paths, key=lambda path: -int(path.name.removeprefix("step-")))


def find_model_directory(path: Path) -> Path:
    """Return the model directory of `path`, a run or a model. Log if the run is unfinished."""
    run_directory = RunDirectory(path)
    model_path = run_directory.get_model_path()
    if model_path not in (path, run_directory.best_path):
        log_info(f"{path} is unfinished. Using its best weights so far, without calibration.")
    return model_path


class RunDirectory:
    """The files of the run in `path`, which need not exist yet.

    Attributes:
        checkpoints: The directory of the step checkpoints and of `best`.
        best: The final model's directory.
        record_path: `run.json`, which identifies the run.
        start_time: The monotonic time at which the run would have started if it had never stopped.
        parameter_count: The size of the final model, for `run.json`.
    """

    def __init__(self, path: Path) -> None:
        require_local_path(path)
        self.path = path
        self.checkpoints_path = path / "checkpoints"
        self.best_path = self.checkpoints_path / "best"
        self.record_path = path / "run.json"
        self.start_time = time.monotonic()
        self.parameter_count = 0
        self._metrics_path = path / "metrics.json"
        self._lock = FileLock(path / ".lock", timeout=0)

    @property
    def is_finished(self) -> bool:
        return self.record_path.exists() and self._metrics_path.exists()

    @property
    def is_started(self) -> bool:
        """Whether any weights or results are saved. Otherwise another run may replace this one."""
        return self.is_finished or self.best_path.exists() or self.find_latest_step() is not None

    def find_latest_step(self) -> Path | None:
        """Return the newest step checkpoint, if there is one."""
        return next(iter(list_step_checkpoints(self.checkpoints_path)), None)

    def get_model_path(self) -> Path:
        """Return the final model, else the newest checkpoint or, if this is no run, `path`."""
        if self.best_path.exists():
            return self.best_path
        if latest_step := self.find_latest_step():
            return latest_step
        if not self.record_path.exists():
            return self.path
        if self.is_finished:
            self.verify_results()
        raise ExemplaxError(f"{self.path} has no model yet. Run its command again to finish it.")

    def verify_results(self) -> None:
        """Raise `ExemplaxError` if this finished run has lost its model or its metrics."""
        if not self.best_path.exists() and self.find_latest_step() is None:
            raise ExemplaxError(
                f"{self.path} is finished, but its model {self.best_path} is missing. Restore that "
                f"directory or, to train again, delete {self._metrics_path} and run the "
                "training command again."
            )
        self.read_metrics()

    def read_record(self) -> JsonObject:
        """Return the content of `run.json`."""
        record = read_versioned_json(self.record_path)
        if not all(isinstance(record.get(key), dict) for key in ("requested", "inputs")):
            raise ExemplaxError(f"{self.record_path} is damaged: it lacks `requested` or `inputs`.")
        return record

    def lock(self, requested: Settings, fingerprints: Mapping[str, str], runtime: str) -> None:
        """Lock the directory, and record a new run or verify that a started one is the same.

        Args:
            requested: The user's settings, before defaults are resolved.
            fingerprints: Those of the data, the source model and any custom code.
            runtime: A description of the devices, for `run.json`.

        Raises:
            ExemplaxError: The directory is locked, or holds another run or unrelated files.
        """
        if not self.record_path.exists():
            self._require_no_unrelated_files()
        self._acquire_lock()
        saved_record = self.read_record() if self.record_path.exists() else {}
        if self.is_started:
            self._require_same_run(saved_record, flatten_settings(requested) | dict(fingerprints))
            if self.is_finished:
                self.verify_results()
            return
        record = {
            "format_version": FORMAT_VERSION,
            "requested": flatten_settings(requested),
            "inputs": dict(fingerprints),
            "machine": runtime,
            "libraries": get_library_versions(),
        }
        self._write_json(self.record_path, record)

    def unlock(self) -> None:
        """Release the lock, if this object holds it."""
        self._lock.release()

    def _require_no_unrelated_files(self) -> None:
        for name in RUN_FILE_NAMES:
            if (self.path / name).exists():
                raise ExemplaxError(
                    f"{self.path} has a {name} that is not part of a run. Choose another --out."
                )

    def _acquire_lock(self) -> None:
        with report_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise ExemplaxError(
                    f"Another run is using {self.path}. Wait for it, or choose another --out."
                ) from None

    def _require_same_run(self, record: JsonObject, current: JsonObject) -> None:
        """Each `current` value must equal what `record` requested or what the run resolved."""
        requested = flatten_settings(Settings()) | record["requested"] | record["inputs"]
        if record["format_version"] == 1 and not requested["balance_classes"]:
            requested["balance_classes"] = None  # format 1 recorded false when it was not given
        resolved = requested | flatten_settings(self.read_settings(Settings()))

        ignored_keys = set[str](OPERATIONAL_KEYS)
        if current["starting point"] == requested["starting point"]:
            ignored_keys.add("source")  # the same weights under another name
        if all(current.get(key) == value for key, value in record["inputs"].items()):
            ignored_keys.update(READING_KEYS)  # the same examples, read with other options
        changes = [
            f"  {key}: was {_format_value(requested.get(key))}, "
            f"now {_format_value(current.get(key))}"
            for key in requested | current
            if key not in ignored_keys
            and current.get(key) not in (requested.get(key), resolved.get(key))
        ]
        if changes:
            remedy = f"Choose another --out. To train it further, use finetune --from {self.path}."
            lines = [f"{self.path} holds a different run:", *changes, remedy]
            raise ExemplaxError("\n".join(lines))

    def read_settings(self, requested: Settings) -> Settings:
        """Return the run's resolved settings, so that resuming on other devices changes none.

        The custom functions and `OPERATIONAL_KEYS` are taken from `requested`.
        """
        recorded = parse_settings(read_recipe(self.path / "config.toml"))
        if self.read_record()["format_version"] == 1:  # it omitted false for text
            recorded = with_defaults(recorded, balance_classes=False)
        operational = {key: getattr(requested, key) for key in OPERATIONAL_KEYS}
        return replace(recorded, own=requested.own, **operational)

    def write_settings(self, settings: Settings) -> None:
        """Write the resolved `settings` to `config.toml`."""
        self.write_text("config.toml", format_toml(settings))

    def read_metrics(self) -> dict[str, dict[str, float]]:
        """Return the content of `metrics.json`: the metrics of each split."""
        with suppress(ValueError, AttributeError):
            metrics = json.loads(self._metrics_path.read_bytes())
            if metrics and all(isinstance(scores, dict) for scores in metrics.values()):
                return metrics
        raise ExemplaxError(
            f"{self._metrics_path} is damaged. Delete it and run the training command again to "
            "recompute it."
        )

    def create_final_record(self) -> JsonObject:
        """Return the content of `run.json` with the run's duration and parameter count."""
        totals = {
            "seconds": round(time.monotonic() - self.start_time, 1),
            "parameters": self.parameter_count,
        }
        return read_versioned_json(self.record_path) | totals

    def finish(self, metrics: Mapping[str, object]) -> None:
        """Complete `run.json`, then write `metrics`, which marks the run as finished."""
        self._write_json(self.record_path, self.create_final_record())
        self._write_json(self._metrics_path, metrics)

    def write_text(self, name: str, text: str) -> None:
        """Atomically write `text` to the file `name` in this directory."""
        with open_atomic(self.path / name) as file:
            file.write(text.encode(errors="backslashreplace"))

    def _write_json(self, path: Path, content: Mapping[str, object]) -> None:
        self.write_text(path.name, json.dumps(content, indent=2) + "\n")


def _format_value(value: object) -> str:
    return "not given" if value is None else str(value)
