"""Checking the path of an export, and replacing an earlier export atomically."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import get_args

from ..common.errors import ExemplaxError, create_unknown_name_error, format_names
from ..common.staging import create_staging_directory
from ..config.settings import Format
from ..storage.run_directory import RUN_FILE_NAMES

DIRECTORY_FORMATS = ("exemplax", "safetensors", "stablehlo")
# A directory is replaced only if it has one of `_MODEL_NAMES`, and nothing but `_EXPORT_NAMES`.
_MODEL_NAMES = {"model.json", "model.safetensors", "model.stablehlo"}
_EXPORT_NAMES = _MODEL_NAMES | {
    "buckets.npy",
    "checksums.json",
    "config.json",
    "dense.safetensors",
    "examples.npz",
    "interface.json",
    "language",
    "preprocessor_config.json",
    "reverse",
    "special_tokens.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "weights",
    "words.json",
    "words.parquet",
}


def check_destination(out: Path, source: Path | None, format: str, overwrite: bool) -> None:
    """Raise `ExemplaxError` unless an export may be written at `out`.

    Args:
        out: The file or directory to write.
        source: The path of the model, if it has one. An export never replaces its files.
        format: The export format, which determines whether `out` is a directory.
        overwrite: Whether an earlier export at `out` may be replaced.
    """
    if format not in get_args(Format):
        raise create_unknown_name_error("format", format, get_args(Format))
    if source and source.exists() and out.exists() and _overlaps_source(out, source):
        raise ExemplaxError(f"{out} is one of the inputs. Choose another --out.")
    if not os.path.lexists(out):
        return
    writes_directory = format in DIRECTORY_FORMATS
    if out.is_dir() != writes_directory:
        expected_type = "directory" if writes_directory else "file"
        raise ExemplaxError(f"{format} is written as a {expected_type}, and {out} is not one.")
    if writes_directory:
        names = {path.name for path in out.iterdir()}
        if not names:
            return
        other_names = names - _EXPORT_NAMES if names & _MODEL_NAMES else names
        if other_names:
            raise ExemplaxError(
                f"{out} contains other files: {format_names(other_names)}. Choose another --out."
            )
        if out.name == "best" and (out.resolve().parent.parent / "run.json").exists():
            raise ExemplaxError(f"{out} is a run's model. Choose another --out.")
    if not overwrite:
        raise ExemplaxError(f"{out} exists. Choose another --out, or pass --overwrite.")


@contextmanager
def stage_export(out: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and move it to `out` unless the block raises."""
    with create_staging_directory(out) as staging_directory:
        staged_path = Path(staging_directory, "model")
        yield staged_path
        if not out.is_dir():
            staged_path.replace(out.resolve())
            return
        # Replace the contents only: `out` may be a mount point or a shell's working directory.
        backup_directory = Path(staging_directory, "old")
        backup_directory.mkdir()
        moves = [(path, backup_directory / path.name) for path in out.iterdir()]
        moves += [(path, out / path.name) for path in staged_path.iterdir()]
        with ExitStack() as rollback:
            for source, target in moves:
                source.move(target)
                rollback.callback(target.move, source)
            rollback.pop_all()


def _overlaps_source(out: Path, source: Path) -> bool:
    """Return whether `out` contains `source` or is among its files, other than earlier exports."""
    out, source = out.resolve(), source.resolve()
    if source.is_relative_to(out):
        return True
    reserved_names = {*_EXPORT_NAMES, *RUN_FILE_NAMES, "run.json"}
    return out.is_relative_to(source) and out.relative_to(source).parts[0] in reserved_names
