"""Limits on the size to which a compressed file may expand."""

import zipfile
from pathlib import Path

from ..common.errors import ExemplaxError
from ..common.files import open_decompressed

MAX_TABLE_BYTES = 2**30
MAX_EXPANSION_RATIO = 100  # for archives and embedded images, which stay on disk


def get_max_expanded_bytes(path: Path) -> int:
    """Return the maximum expanded size of the archive, or the embedded images, at `path`."""
    return max(MAX_TABLE_BYTES, MAX_EXPANSION_RATIO * path.stat().st_size)


def require_table_size(path: Path, byte_count: float) -> None:
    """Raise `ExemplaxError` if `byte_count`, the size of the table `path`, exceeds the limit."""
    if byte_count > MAX_TABLE_BYTES:
        raise ExemplaxError(
            f"{path} is past the limit of {MAX_TABLE_BYTES // 2**20:,} MB for a table, when "
            "uncompressed. Split the table, or save it as lines."
        )


def require_expanded_size(path: Path) -> None:
    """Check the size of the plain, gzipped or zipped table `path`, in constant memory."""
    require_table_size(path, path.stat().st_size)
    if not path.is_file():  # a pipe can be read only once
        return
    with open_decompressed(path) as file:
        if file.peek(2)[:2] == b"PK" and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_table_size(path, sum(member.file_size for member in archive.infolist()))
        else:  # seeking in a gzipped file decompresses it, and stops at its end
            file.seek(MAX_TABLE_BYTES)
            require_table_size(path, MAX_TABLE_BYTES + len(file.read(1)))
