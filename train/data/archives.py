"""Zip and tar files, which are extracted once into the cache and then read as directories."""

import gzip
import lzma
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from ..common.cache import get_cache_directory
from ..common.errors import ExemplaxError
from ..common.files import compute_hex_digest, report_write_errors
from ..common.progress import log_info
from .limits import get_max_expanded_bytes
from .origin import EXTRACTION_DIRECTORY
from .suffixes import TAR_SUFFIXES
from .text_file import detect_encoding
from .walking import list_entries

MAX_UNUSED_SECONDS = 30 * 24 * 3600
BYTES_PER_FILE = 512  # counted toward the limit, so that it also bounds the number of files

_DISK_REMEDY = "Free some space, or name another directory in EXEMPLAX_CACHE_DIR"
_DAMAGE_ERRORS = (EOFError, UnicodeError, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
_UTF_8_FLAG = 0x800


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file with a zip or tar suffix."""
    return path.name.lower().endswith((".zip", *TAR_SUFFIXES)) and path.is_file()


@contextmanager
def open_tar(path: Path) -> Iterator[tarfile.TarFile]:
    """Open the tar file `path`, compressed or not. Damage raises `ExemplaxError`."""
    try:
        with tarfile.open(path) as archive:
            yield archive
    except (tarfile.TarError, *_DAMAGE_ERRORS) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ExemplaxError(f"Cannot read {path} as a tar file: {reason}. Copy it again.") from None


def iter_tar_files(archive: tarfile.TarFile, path: Path) -> Iterator[tarfile.TarInfo]:
    """Yield the regular files of `archive`, and raise if they exceed the size limit for `path`."""
    byte_count = 0
    max_bytes = get_max_expanded_bytes(path)
    for member in archive:
        byte_count += BYTES_PER_FILE + member.size
        _require_expanded_size(path, byte_count, max_bytes)
        if member.isfile():
            yield member


def extract_archive(path: Path) -> Path:
    """Extract `path` into the cache, and return the resulting directory, or its only file.

    A directory whose only entry is another directory is skipped. Links are not extracted.
    """
    from filelock import FileLock

    status = path.stat()
    root = get_cache_directory() / EXTRACTION_DIRECTORY
    extract_members = _extract_zip if path.suffix.lower() == ".zip" else _extract_tar
    key = compute_hex_digest(
        ascii((str(path.resolve()), status.st_size, status.st_mtime_ns)).encode()
    )
    content = root / key / path.name
    with report_write_errors(root, _DISK_REMEDY):
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / "lock"):  # hosts that share the cache start together
            if not content.exists():
                _remove_stale_extractions(root)
                staging = root / "partial"
                try:
                    extract_members(path, staging)
                    content.parent.mkdir(mode=0o700, exist_ok=True)
                    staging.rename(content)
                finally:
                    shutil.rmtree(staging, ignore_errors=True)
            content.parent.touch()
    while content.is_dir() and len(children := list_entries(content)) == 1:
        content = Path(children[0])
    return content


def _remove_stale_extractions(root: Path) -> None:
    """Remove partial extractions, and those unused for `MAX_UNUSED_SECONDS`."""
    for directory in root.glob("[0-9a-f]" * 16):
        if time.time() - directory.stat().st_mtime > MAX_UNUSED_SECONDS:
            shutil.rmtree(directory, ignore_errors=True)
    shutil.rmtree(root / "partial", ignore_errors=True)
    (root / "partial").mkdir(mode=0o700)


def _extract_zip(path: Path, directory: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            byte_count = sum(BYTES_PER_FILE + member.file_size for member in members)
            _require_expanded_size(path, byte_count, get_max_expanded_bytes(path))
            log_info(f"Extracting {path} into {directory.parent}.")
            # macOS and Windows write names in their own encoding, and do not say which.
            raw_names = {
                member: member.filename.encode("cp437")
                for member in members
                if not (member.flag_bits & _UTF_8_FLAG or member.filename.isascii())
                and member.filename == member.orig_filename
            }
            encoding = detect_encoding(b" ".join(islice(raw_names.values(), 1000))) or "cp437"
            for member in members:
                name = member.filename
                if member in raw_names:
                    name = raw_names[member].decode(encoding, "backslashreplace")
                with archive.open(member) as stream:
                    _write_member(path, name.replace("\\", "/"), stream, directory)
    except (zipfile.BadZipFile, RuntimeError, *_DAMAGE_ERRORS) as error:
        raise ExemplaxError(f"Cannot read {path} as a zip file: {error}") from None


def _extract_tar(path: Path, directory: Path) -> None:
    with open_tar(path) as archive:
        members = list(iter_tar_files(archive, path))  # checks the size before anything is written
        log_info(f"Extracting {path} into {directory.parent}.")
        for member in members:
            if stream := archive.extractfile(member):
                _write_member(path, member.name, stream, directory)


def _write_member(path: Path, name: str, stream: IO[bytes], directory: Path) -> None:
    member = PurePosixPath(name)
    if member.is_absolute() or ".." in member.parts:
        raise ExemplaxError(f"{path} has the member {name!r}, which is outside the archive.")
    try:
        (directory / member).parent.mkdir(parents=True, exist_ok=True)
        with (directory / member).open("xb") as file:
            shutil.copyfileobj(stream, file)
    except FileExistsError, NotADirectoryError:
        raise ExemplaxError(f"{path} has two members named {name!r}. Keep one.") from None


def _require_expanded_size(path: Path, byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise ExemplaxError(
            f"{path} expands past the limit of {max_bytes // 2**20:,} MB. Unpack it yourself."
        )
