"""Images in one directory per class, and the directory names that denote splits."""

import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from ..examples import Example, Listing
from ..origin import Origin
from ..targets import clean_label
from ..walking import is_directory, list_entries, walk_files
from .decode import FORMATS

IMAGE_SUFFIXES = {
    *(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS),
    ".jfif",
}
# Formats that are recognized by their magic number, whatever the suffix. TIFF is excluded,
# because camera raw files share its magic number and would decode as their thumbnails.
_SIGNATURE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "HEIF", "AVIF", "JPEG2000", "QOI", "BMP", "PPM")
SPLITS_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def iter_image_files(
    directory: Path, listing: Listing, ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yield the images below `directory`, and record other files in `listing.omitted`.

    `ancestors` are resolved directories that a link must not lead back to.
    """
    for path in walk_files(directory, listing.omitted, ancestors):
        if is_image(path):
            yield path
        else:
            listing.omitted["not images"].append(str(path))


def has_subdirectories(directory: Path) -> bool:
    """Return whether `directory` directly holds more subdirectories than image files."""
    entries = list_entries(directory)
    image_count = sum(Path(entry.name).suffix.lower() in IMAGE_SUFFIXES for entry in entries)
    return sum(map(is_directory, entries)) > image_count


def add_class_directories(listing: Listing, root: Path) -> None:
    """Add the images below each subdirectory of `root` to `listing`, labeled with its name."""
    listing.origins.append(Origin("class directories", str(root), declares_classes=True))
    for entry in map(Path, list_entries(root, listing.omitted)):
        if not entry.is_dir():
            reason = "images outside the class directories" if is_image(entry) else "not images"
            listing.omitted[reason].append(str(entry))
        elif files := list(iter_image_files(entry, listing, (root.resolve(),))):
            label = clean_label(entry.name)
            listing.examples += [Example(str(file), file, label) for file in files]
        else:
            listing.omitted["directories with no images"].append(str(entry))


def get_split_in_name(name: str) -> str | None:
    """Return the split that a word of `name` stands for, as in `train_images` or `test-01.tar`."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {SPLITS_BY_NAME[word] for word in words if word in SPLITS_BY_NAME}
    return splits.pop() if len(splits) == 1 else None


def is_image(path: Path) -> bool:
    """Return whether `path` has an image suffix, or else an image's magic number."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=[name for name in _SIGNATURE_FORMATS if name in FORMATS]):
            return True
    except OSError, ValueError, Image.DecompressionBombError:
        return False
