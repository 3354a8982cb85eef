"""Rejecting a URL where a local path is expected."""

import os
import re

from .errors import ExemplaxError

# `Path` collapses "gs://bucket" to "gs:/bucket". A scheme of one letter is a Windows drive, and
# "tfds:" names a dataset.
_URL = re.compile(r"(?!tfds:)([A-Za-z][A-Za-z0-9+.-]+):(?:/+(.*))?", re.DOTALL)


def require_local_path(path: str | os.PathLike[str]) -> None:
    """Raise `ExemplaxError` if `path` is a URL, such as gs://bucket/run."""
    if match := _URL.fullmatch(os.fspath(path)):
        raise ExemplaxError(
            f"{match[1]}://{match[2] or ''} is a URL, and only local paths are supported. "
            "Mount the storage or use a local copy. For a local directory named "
            f"'{match[1]}:', give its absolute path."
        )
