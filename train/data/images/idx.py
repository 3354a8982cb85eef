"""IDX files, the format of MNIST, Fashion-MNIST and EMNIST: one of images, and one of labels."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ...common.errors import ExemplaxError, format_names
from ...common.files import open_decompressed
from ..examples import Example, Listing
from ..origin import Origin
from ..suffixes import TABLE_SUFFIXES
from ..walking import list_entries
from .class_directories import IMAGE_SUFFIXES, SPLITS_BY_NAME

MAX_BYTES = 16 * 2**30  # the file is held in memory
MAX_RANK = 4

_FILE_NAME = re.compile(
    r"(?P<dataset>.*?)(?P<split>train|t10k|test|valid|val)?[-_.]?(?P<content>images|labels)"
    r"[-_.]idx\d(?:[-_.]\w+)?(?: ?\(\d+\))?(?:\.gz)?",
    re.IGNORECASE,
)
_SPLITS = SPLITS_BY_NAME | {"t10k": "test"}
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class _Header(NamedTuple):
    shape: list[int]
    dtype: np.dtype

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_idx(path: Path) -> bool:
    """Return whether `path` is a file with the name of an IDX file."""
    if path.suffix.lower() in (*IMAGE_SUFFIXES, *TABLE_SUFFIXES):
        return False
    return bool(re.search(r"[-_.]idx\d?\b|[-_.]ubyte\b", path.name.lower())) and path.is_file()


def get_idx_split(path: Path) -> str | None:
    """Return the split that the name of the IDX file `path` states, or None."""
    match = _FILE_NAME.fullmatch(path.name)
    return _SPLITS[match["split"].lower()] if match and match["split"] and is_idx(path) else None


def find_idx_splits(directory: Path) -> dict[str, Path]:
    """Return the IDX image file of each split in `directory`."""
    matches = _match_file_names(directory, "images")
    names = [match[0] for match in matches]
    if len({match["dataset"].lower() for match in matches}) > 1:
        raise ExemplaxError(
            f"{directory} holds several IDX data sets ({format_names(names)}). "
            "Give one image file as DATA, and another as --test."
        )
    # The first name wins: a file sorts before its gzipped copy, and is faster to read.
    paths = [directory / name for name in reversed(names)]
    return {get_idx_split(path) or "train": path for path in paths}


def add_idx(listing: Listing, path: Path, idx_files: list[Path]) -> None:
    """Add the labeled images of the IDX file `path` to `listing`. A label file adds nothing.

    `idx_files` are all IDX files that were given, including `path`. One may hold its labels.
    """
    if _read_rank(path) == 1:
        if not any(_read_rank(other) > 1 for other in idx_files):
            raise ExemplaxError(f"{path} holds labels. Give the image file, or its directory.")
        return
    label_file = _find_label_file(path, idx_files)
    images = list_idx_images(path)
    labels = read_idx(label_file)
    if labels.ndim != 1 or labels.dtype.kind == "f" or len(labels) != len(images):
        raise ExemplaxError(
            f"{path} has {len(images):,} images, but {label_file} does not hold as many "
            f"integers: its shape is {labels.shape}. Give two files that belong together."
        )
    names = _read_label_names(path)
    listing.examples += [
        Example(example.name, example.source, names.get(label) or str(label))
        for example, label in zip(images, labels.tolist(), strict=True)
    ]
    listing.origins.append(
        Origin("IDX", str(path), note=f"labels in {label_file.name}", declares_classes=True)
    )


def list_idx_images(path: Path) -> list[Example]:
    """Return an unlabeled example for each image in the IDX file `path`."""
    images = read_idx(path)
    if images.ndim not in (3, 4):
        raise ExemplaxError(f"{path} holds no images: its shape is {images.shape}.")
    if path.name.lower().startswith("emnist"):  # EMNIST's images are column-major
        images = images.swapaxes(1, 2)
    return [Example(f"{path}#{index}", image) for index, image in enumerate(images)]


def read_idx(path: Path) -> np.ndarray:
    """Return the array in the IDX file `path`, which may be gzipped."""
    with _open_idx(path) as (file, header):
        content = file.read(header.byte_count + 1)  # so that a longer file fails to reshape
        return np.frombuffer(content, header.dtype).reshape(header.shape)


def _read_rank(path: Path) -> int:
    with _open_idx(path) as (_, header):
        return len(header.shape)


@contextmanager
def _open_idx(path: Path) -> Iterator[tuple[IO[bytes], _Header]]:
    """Yield the file, positioned after its header. A `ValueError` is reported as damage."""
    with open_decompressed(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or magic[3] > MAX_RANK:
            raise ExemplaxError(f"{path} is not an IDX file. Download it again.")
        dtype_code, rank = magic[2:]
        try:
            shape = np.frombuffer(file.read(4 * rank), ">u4", rank).tolist()
            header = _Header(shape, np.dtype(_DTYPES[dtype_code]))
            if header.byte_count > MAX_BYTES:
                raise ExemplaxError(f"{path} is past the limit of {MAX_BYTES >> 30} GB for IDX.")
            yield file, header
        except ValueError:
            raise ExemplaxError(
                f"{path} is damaged, or not the length that its header states. Download it again."
            ) from None


def _match_file_names(directory: Path, content: str) -> list[re.Match[str]]:
    """Return the parsed names of the IDX files whose `content` is "images" or "labels"."""
    matches = []
    for entry in list_entries(directory):
        match = _FILE_NAME.fullmatch(entry.name)
        if match and match["content"].lower() == content and is_idx(Path(entry)):
            matches.append(match)
    return matches


def _find_label_file(image_file: Path, idx_files: list[Path]) -> Path:
    label_files = [path for path in idx_files if _read_rank(path) == 1]
    if len(label_files) == 1 and len(idx_files) == 2:
        return label_files[0]
    image_match = _FILE_NAME.fullmatch(image_file.name)
    if image_match:
        for match in _match_file_names(image_file.parent, "labels"):
            if match.group("dataset", "split") == image_match.group("dataset", "split"):
                return image_file.with_name(match[0])
    raise ExemplaxError(f"There is no label file beside {image_file}. Give the two files together.")


def _read_label_names(image_file: Path) -> dict[int, str]:
    """Return each label's character from EMNIST's mapping file, if `image_file` has one."""
    match = _FILE_NAME.fullmatch(image_file.name)
    if not match:
        return {}
    mapping_file = image_file.with_name(f"{match['dataset']}mapping.txt")
    if not mapping_file.is_file():
        return {}
    rows = re.findall(rb"(?m)^\W*(\d+)[ \t]+(\d{2,3})\b", mapping_file.read_bytes())
    return {int(label): chr(int(code)) for label, code in rows}
