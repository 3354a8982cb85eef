"""Path checks, size-limited reads, digests and atomic writes."""

import gzip
import hashlib
import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from .errors import ExemplaxError
from .locks import lock_output
from .progress import log_info
from .urls import require_local_path

JsonObject = dict[str, Any]  # a JSON or TOML document

FORMAT_VERSION = 2
MAX_JSON_BYTES = 2**28  # ten times the size of the largest tokenizers

_GZIP_MAGIC = b"\x1f\x8b"


def require_existing_path(item: str | os.PathLike[str]) -> Path:
    """Return `item` with `~` expanded. Raises `ExemplaxError` if it does not exist."""
    path = Path(item).expanduser()
    if is_missing(path):
        raise ExemplaxError(f"{path} does not exist. Check the path.")
    return path


def is_missing(path: Path) -> bool:
    """Return whether `path` is absent. Unlike `Path.exists`, raise for a URL or denied access."""
    require_local_path(path)
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return True
    return False


def is_existing_path(item: object) -> bool:
    """Return whether `item`, which may be any value, names a file or a directory."""
    if not isinstance(item, str | os.PathLike):
        return False
    # `Path.expanduser` raises for a text that starts with "~" and names no user.
    return Path(os.path.expanduser(item)).exists()  # noqa: PTH111


def get_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a final ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def wrap_scalar(value: object) -> Any:
    """Return `[value]` for one string or path, and any other `value` unchanged."""
    return [value] if isinstance(value, str | os.PathLike) else value


def to_paths(files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return `files`, which is one path or several, as a list."""
    return [Path(file) for file in wrap_scalar(files)]


@contextmanager
def open_decompressed(path: Path) -> Iterator[io.BufferedReader]:
    """Open `path` for reading, and decompress it if its content is gzip.

    The suffix is ignored, because browsers decompress a download and keep its name.
    """
    with path.open("rb") as file:
        try:
            if file.peek(2).startswith(_GZIP_MAGIC):
                yield io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=file)))
            else:
                yield file
        except EOFError, gzip.BadGzipFile, zlib.error:
            raise ExemplaxError(f"{path} is damaged or truncated. Copy it again.") from None


def require_file_size(file: Path, limit: int = MAX_JSON_BYTES, remedy: str = "") -> Path:
    """Return `file`. Raises `ExemplaxError`, ending in `remedy`, if it exceeds `limit` bytes."""
    if file.stat().st_size > limit:
        raise ExemplaxError(f"{file} is past the limit of {limit // 2**20:,} MB. {remedy}".strip())
    return file


def read_versioned_json(file: Path) -> JsonObject:
    """Return the record in `file`. Raises `ExemplaxError` if it is damaged or of a later format."""
    try:
        record = json.loads(require_file_size(file).read_bytes())
        is_newer = record["format_version"] > FORMAT_VERSION
    except ValueError, KeyError, TypeError, RecursionError:
        raise ExemplaxError(f"{file} is damaged, or Exemplax did not write it.") from None
    if is_newer:
        raise ExemplaxError(f"{file} has format {record['format_version']}. Upgrade Exemplax.")
    return record


def compute_file_digest(path: Path) -> int:
    """Return `compute_digest` of the content of `path`, without reading it all into memory."""
    with path.open("rb") as file:
        return int(hashlib.file_digest(file, "sha256").hexdigest()[:16], 16)


def compute_digest(content: bytes) -> int:
    """Return the first 64 bits of the SHA-256 of `content`."""
    return int(compute_hex_digest(content), 16)


def compute_hex_digest(content: bytes | memoryview) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


@contextmanager
def report_write_errors(
    path: Path, remedy: str = "Free some space or check the permissions"
) -> Iterator[None]:
    """Convert an `OSError`, as from a full disk, to an `ExemplaxError` with `path` and `remedy`."""
    require_local_path(path)
    try:
        yield
    except OSError as error:
        raise ExemplaxError(
            f"Could not write {path}: {error.strerror or error}. {remedy}, then run the same "
            "command again. Previously saved files are intact."
        ) from error


@contextmanager
def open_atomic(path: Path, *, keep_partial: bool = False) -> Iterator[BinaryIO]:
    """Lock `path`, and yield a temporary file that replaces it if the block succeeds.

    With `keep`, what was written before an exception remains in `NAME.partial`, beside `path`.
    """
    if path.is_symlink():
        path = path.resolve()
    staging_path = path.with_name(
        f"{path.name}.partial" if keep_partial else f".{path.name}.partial"
    )
    with lock_output(path), report_write_errors(path):
        try:
            with staging_path.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # otherwise a power failure could leave `path` empty
            staging_path.replace(path)
        except BaseException:
            if keep_partial and staging_path.is_file() and staging_path.stat().st_size:
                log_info(f"The finished rows are in {staging_path}.")
            else:
                staging_path.unlink(missing_ok=True)
            raise
