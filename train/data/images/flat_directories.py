"""ImageNet's validation directory as distributed: no class directories, and a separate label file.

Each distribution has its own label file. The development kit's class numbers are not the class
indices of a checkpoint, so every label is converted to a synset.
"""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from ...common.errors import ExemplaxError
from ..examples import Example, Listing
from ..origin import Origin
from ..text_file import TextFile
from ..walking import list_entries
from . import imagenet
from .class_directories import IMAGE_SUFFIXES, iter_image_files

MAX_PARENT_LEVELS = 4  # Kaggle's label file is that far above ILSVRC/Data/CLS-LOC/val

_OFFICIAL_STEM = re.compile(r"ILSVRC2012_val_(\d{8})", re.IGNORECASE)
# Label files whose rows name their image
_KEYED_FILES = ("LOC_val_solution.csv", "val_annotations.txt", "val.txt")
_KEYED_ROW = re.compile(r'(?m)^\W*(?:\S*/)?([\w-]+)(?:\.\w+)?["\s,;]+(n\d{8}|\d+)\b')
# Label files in which line n has the label of image n
_ORDERED_FILES = (
    "imagenet_2012_validation_synset_labels.txt",
    "ILSVRC2012_validation_ground_truth.txt",
)


def is_flat_validation(directory: Path) -> bool:
    """Return whether `directory` has the layout of ImageNet's validation images."""
    names = [Path(entry.name) for entry in list_entries(directory)]
    if Path("val_annotations.txt") in names:  # Tiny ImageNet, whose images are in a subdirectory
        return True
    stems = [name.stem for name in names if name.suffix.lower() in IMAGE_SUFFIXES]
    if 2 * len(stems) <= len(names):
        return False
    if any(map(_OFFICIAL_STEM.match, stems)):
        return True
    is_named_valid = directory.name.lower().startswith("val")
    return is_named_valid and _find_keyed_file(directory, stems) is not None


def add_flat_validation(listing: Listing, directory: Path) -> None:
    """Add the images in `directory` to `listing`, with labels from the nearest label file."""
    images = list(iter_image_files(directory, listing))
    keys = [_get_image_key(image) for image in images]
    label_file = _find_keyed_file(directory, keys)
    if label_file:
        labels = _read_keyed_labels(label_file)
    else:
        nearest_file = next(_iter_label_files(directory, _ORDERED_FILES), None)
        label_file = nearest_file or _get_official_label_file()
        labels = {
            f"ILSVRC2012_val_{number:08}": label
            for number, label in enumerate(_read_ordered_labels(label_file), 1)
        }
    for image, key in zip(images, keys, strict=True):
        if key not in labels:
            raise ExemplaxError(
                f"{label_file} has no label for {image}. Add one, or move the image."
            )
        listing.examples.append(Example(str(image), image, labels[key]))
    note = f"labels in {label_file}"
    listing.origins.append(
        Origin("flat directory", str(directory), note=note, declares_classes=True)
    )


def _get_image_key(image: Path) -> str:
    match = _OFFICIAL_STEM.match(image.stem)
    return f"ILSVRC2012_val_{match[1]}" if match else image.stem


def _find_keyed_file(directory: Path, keys: list[str]) -> Path | None:
    """Return the nearest file that labels any of `keys`. Others may be another data set's."""
    for path in _iter_label_files(directory, _KEYED_FILES):
        if _read_keyed_labels(path).keys() & keys:
            return path
    return None


def _iter_label_files(directory: Path, names: tuple[str, ...]) -> Iterator[Path]:
    for root in [directory, *directory.absolute().parents[:MAX_PARENT_LEVELS]]:
        for name in names:
            yield from filter(Path.is_file, (root / name, *root.glob(f"*devkit*/data/{name}")))


def _read_keyed_labels(path: Path) -> dict[str, str]:
    """Read rows of an image's name and its synset or, in Caffe's val.txt, its class index.

    For another data set in the same layout, a number is the label itself.
    """
    synsets = dict(enumerate(synset for synset, _ in imagenet.load_classes()))
    labels = {}
    for key, label in _KEYED_ROW.findall(TextFile(path).read_text()):
        is_class_index = label.isdigit() and _OFFICIAL_STEM.match(key)
        labels[key] = _get_synset(label, synsets, path) if is_class_index else label
    return labels


def _read_ordered_labels(path: Path) -> list[str]:
    labels = TextFile(path).read_text().split()
    if not all(map(str.isdigit, labels)):
        return labels
    synsets = _read_devkit_synsets(path)
    return [_get_synset(label, synsets, path) for label in labels]


def _read_devkit_synsets(label_file: Path) -> dict[int, str]:
    """Return the synset of each class number, from the mapping beside `label_file`."""
    text_mapping = label_file.with_name("map_clsloc.txt")
    if text_mapping.is_file():
        rows = re.findall(r"(n\d{8})\s+(\d+)", TextFile(text_mapping).read_text())
        return {int(number): synset for synset, number in rows}
    matlab_mapping = label_file.with_name("meta.mat")
    if matlab_mapping.is_file():
        from scipy.io import loadmat

        rows = loadmat(matlab_mapping, simplify_cells=True)["synsets"]
        return {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in rows}
    raise ExemplaxError(
        f"{label_file} numbers the classes in the development kit's own order. "
        "Put the kit's meta.mat or map_clsloc.txt beside it."
    )


def _get_synset(number: str, synsets: dict[int, str], label_file: Path) -> str:
    if int(number) not in synsets:
        raise ExemplaxError(
            f"Class numbers in {label_file} must be between {min(synsets, default=0)} and "
            f"{max(synsets, default=0)}; got {number}."
        )
    return synsets[int(number)]


def _get_official_label_file() -> Path:
    """Return tensorflow-datasets' list of the synsets of the 50,000 validation images."""
    package = find_spec("tensorflow_datasets")
    assert package and package.origin
    return Path(package.origin).parent / "datasets" / "imagenet2012" / "validation_labels.txt"
