"""Output paths: their formats, their locks, and the rule that they never replace an input."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Literal

from ...train.common.errors import ExemplaxError
from ...train.common.locks import lock_output

type TableFormat = Literal["csv", "tsv", "jsonl", "parquet"]

TABLE_FORMATS: dict[str, TableFormat] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
TYPED_FORMATS = ("jsonl", "parquet")
# Readers choose a parser by these suffixes, and would fail on CSV.
UNSUPPORTED_SUFFIXES = (".json", ".xlsx", ".xls", ".ods", ".arrow", ".feather", ".gz", ".zip")
OUTPUT_SUFFIXES = (*TABLE_FORMATS, ".npy", ".txt", ".vec", ".bin", ".conll")
# Files of a run or a model that have one of those suffixes.
MODEL_FILE_NAMES = ("split.csv", "buckets.npy", "log.jsonl", "words.parquet")


def get_table_format(path: Path | None) -> TableFormat:
    """Return the format that the suffix of `path` names. The default is CSV."""
    suffix = path.suffix.lower() if path else ""
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ExemplaxError(
            f"--out {path}: {suffix} is not an output format. Use {', '.join(TABLE_FORMATS)}."
        )
    return TABLE_FORMATS.get(suffix, "csv")


def get_embedding_paths(output_path: Path) -> list[Path]:
    """Return the files that `embed` writes for `output_path`: a table, or an array and an index."""
    suffix = output_path.suffix.lower()
    if suffix == ".npy":
        return [output_path, output_path.with_suffix(".index.csv")]
    if TABLE_FORMATS.get(suffix) in TYPED_FORMATS:
        return [output_path]
    raise ExemplaxError(f"--out must be a .npy file, or .jsonl or .parquet; got {output_path}.")


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, which is neither locked nor replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def lock_outputs(paths: Iterable[Path]) -> Iterator[None]:
    """Lock `paths`. Call `check_outputs` inside, so that no other command invalidates it."""
    with ExitStack() as locks:
        for path in paths:
            if not is_special_file(path):
                locks.enter_context(lock_output(path))
        yield


def check_outputs(
    output_paths: Sequence[Path],
    *,
    overwrite: bool,
    model_path: Path | None = None,
    input_paths: Sequence[Path] = (),
    indirect_inputs: Iterable[object] = (),
) -> None:
    """Raise `ExemplaxError` if an output would replace an input, or a file without `overwrite`.

    Args:
        output_paths: The files that will be written, each through `PATH.partial`.
        overwrite: Allow an existing file that is not an input to be replaced.
        model_path: The model. Its directory may also hold earlier outputs, which are replaceable.
        input_paths: The other paths on the command line.
        indirect_inputs: The files that those contain or refer to; items that are not paths are
            ignored. It is iterated only if an output exists.
    """
    direct_inputs = [path.expanduser() for path in input_paths]
    if model_path:
        direct_inputs.append(model_path.expanduser())
    for output_path in output_paths:
        partial_path = Path(f"{output_path}.partial")
        if partial_path.exists():
            _require_distinct_file(partial_path, direct_inputs)

    existing_outputs = [path for path in output_paths if path.exists()]
    if not existing_outputs:
        return
    indirect_paths = [item for item in indirect_inputs if isinstance(item, Path)]
    for output_path in existing_outputs:
        if output_path.is_dir():
            raise ExemplaxError(f"{output_path} is a directory. Give --out the name of a file.")
        model_files = _iter_model_files(model_path.expanduser()) if model_path else ()
        _require_distinct_file(output_path, chain(direct_inputs, model_files, indirect_paths))
        if output_path.is_file() and not overwrite:
            raise ExemplaxError(f"{output_path} exists. Choose another --out, or pass --overwrite.")


def _iter_model_files(model_path: Path) -> Iterator[Path]:
    for path in model_path.rglob("*"):
        if path.name in MODEL_FILE_NAMES or path.suffix not in OUTPUT_SUFFIXES:
            yield path


def _require_distinct_file(output_path: Path, input_paths: Iterable[Path]) -> None:
    if any(path.exists() and path.samefile(output_path) for path in input_paths):
        raise ExemplaxError(f"{output_path} is one of the inputs. Choose another --out.")
