"""Listing directories in sorted order, with a record of the entries that are skipped."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

SYSTEM_NAMES = {
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "thumbs.db",
    "desktop.ini",
    "lost+found",
    "system volume information",
}

# The names of skipped files or rows, by reason. The reasons are keys in `check --json`.
OmittedNames = defaultdict[str, list[str]]


def list_entries(directory: Path, omitted: OmittedNames | None = None) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` by name. Hidden and system files go to `omitted`."""
    entries = []
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if not entry.name.startswith((".", "~$")) and entry.name.lower() not in SYSTEM_NAMES:
            entries.append(entry)
        elif omitted is not None:
            omitted["hidden or system files"].append(str(directory / entry.name))
    return entries


def is_directory(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a directory, or a working link to one.

    Only a symbolic link costs a system call.
    """
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def walk_files(
    directory: Path, omitted: OmittedNames, ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yield every entry below `directory` that is not itself a directory, following links.

    Hidden files, run directories and link cycles go to `omitted`. `ancestors` are the resolved
    directories that are already being walked.
    """
    resolved = directory.resolve()
    if resolved in ancestors:
        omitted["links that loop"].append(str(directory))
        return
    for entry in list_entries(directory, omitted):
        path = directory / entry.name
        if not is_directory(entry):
            yield path
        elif (path / "run.json").exists():
            omitted["runs"].append(str(path))
        else:
            yield from walk_files(path, omitted, (*ancestors, resolved))
