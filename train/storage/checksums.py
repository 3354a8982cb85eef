"""`checksums.json`: the CRC-32 of each file in a saved directory, to detect a damaged copy."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from ..common.errors import ExemplaxError
from ..common.files import JsonObject, read_versioned_json, require_file_size

CHECKSUMS_FILE = "checksums.json"


def write_checksums(directory: Path, names: Iterable[str]) -> None:
    """Record the checksum of each of `names`, which are paths relative to `directory`."""
    checksums = {name: _compute_checksum(directory / name) for name in names}
    (directory / CHECKSUMS_FILE).write_text(json.dumps(checksums))


def verify_checksums(directory: Path) -> None:
    """Check the files that `directory` has checksums for. Saved format 1 has them only for weights.

    Raises:
        ExemplaxError: A listed file is missing or has changed, or the list is damaged.
    """
    if damage := _find_damage(directory):
        raise ExemplaxError(f"The checkpoint {directory} is damaged: {damage}. Copy it again.")


def read_model_record(directory: Path) -> JsonObject:
    """Return the `model.json` in `directory`, after verifying the model's files."""
    # The version is checked first, because a later format may store its checksums differently.
    record = read_versioned_json(directory / "model.json")
    verify_checksums(directory)
    return record


def _find_damage(directory: Path) -> str | None:
    checksums_path = directory / CHECKSUMS_FILE
    if not checksums_path.exists():
        return None
    try:
        checksums = dict(json.loads(require_file_size(checksums_path).read_bytes()).items())
    except ValueError, AttributeError, RecursionError:
        return f"{CHECKSUMS_FILE} is not a JSON object"
    for name, expected in checksums.items():
        if not (directory / name).is_file():
            return f"{name} is missing"
        if _compute_checksum(directory / name) != expected:
            return f"{name} has changed since it was written"
    return None


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum
