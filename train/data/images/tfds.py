"""Data sets that tensorflow-datasets has prepared, as `tfds:NAME` or `tfds:NAME@SPLIT`.

They are read from disk alone, and without TensorFlow.
"""

import io
import shlex
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from filelock import FileLock
from PIL import Image

from ...common.cache import get_cache_directory, trim_cache
from ...common.errors import ExemplaxError, create_unknown_name_error, format_names
from ...common.files import compute_digest, open_atomic
from ...common.progress import track_progress
from ...config.settings import ReadOptions
from ..examples import Example, Listing
from ..origin import TFDS_PREFIX, Origin
from ..targets import clean_label
from .class_directories import SPLITS_BY_NAME
from .imagenet import deduplicate_names
from .records import Record, RecordFile
from .workers import map_chunks

if TYPE_CHECKING:
    from tensorflow_datasets.core.utils.shard_utils import FileInstruction

_INSTALL_COMMAND = 'pip install ".[tfds-prepare]"'


class _Shard(NamedTuple):
    """A file of `tf.train.Example` records, as a function from a position to its encoded image."""

    file: RecordFile
    image_key: str
    label_key: str
    is_transposed: bool

    def __call__(self, position: int) -> bytes:
        content = self.read_features(position)[self.image_key].bytes_list.value[0]
        return _transpose_image(content) if self.is_transposed else content

    def read_features(self, position: int) -> Any:
        return _import_example_class().FromString(self.file(position)).features.feature


Location = tuple[_Shard, int]


@cache
def _import_example_class() -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example  # type: ignore


def is_tfds(item: object) -> bool:
    """Return whether `item` is a `tfds:` name."""
    return isinstance(item, str | Path) and str(item).startswith(TFDS_PREFIX)


def list_tfds_splits(item: str) -> dict[str, str]:
    """Return `tfds:NAME@SPLIT` by split name, or nothing if `item` already names a split."""
    if "@" in item:
        return {}
    names = list(_open_builder(item).info.splits)
    splits = {SPLITS_BY_NAME[name]: f"{item}@{name}" for name in names if name in SPLITS_BY_NAME}
    if not splits:
        raise ExemplaxError(
            f"Name a split of {item}, as in {item}@{names[0]}: {format_names(names)}."
        )
    return splits


def add_tfds(listing: Listing, item: str, options: ReadOptions, *, is_labeled: bool = True) -> None:
    """Add the images of `item`, which has the form `tfds:NAME@SPLIT`, to `listing`.

    `options` may name the image and label features. Without `is_labeled`, no label is read.
    """
    import tensorflow_datasets as tfds

    builder = _open_builder(item)
    image_key = _select_feature(builder, tfds.features.Image, options.path, "--path-column")
    label_key = ""
    if is_labeled:
        label_key = _select_feature(
            builder, tfds.features.ClassLabel, options.label, "--label-column"
        )
    split_name = item.partition("@")[2]
    try:
        file_instructions = builder.info.splits[split_name].file_instructions
    except KeyError, ValueError, AssertionError:
        known_names = map(str, builder.info.splits)
        raise create_unknown_name_error("split", split_name, known_names) from None
    try:
        is_transposed = builder.name == "emnist"
        locations = _list_locations(file_instructions, image_key, label_key, is_transposed)
        index = _load_index(locations, file_instructions, (image_key, label_key))
    except (RuntimeError, FileNotFoundError) as error:
        raise ExemplaxError(
            f"Cannot read {builder.data_dir}: {error}. If its files are damaged, prepare it again."
        ) from None
    names = _get_label_names(builder, label_key) if label_key else [""]
    for position, (label_number, digest) in enumerate(index.tolist()):
        if label_number:  # TFDS gives the label -1, stored as 0, to an unlabeled image
            record = Record(*locations[position], digest)
            listing.examples.append(Example(f"{item}#{position}", record, names[label_number - 1]))
        else:
            listing.omitted["no label"].append(f"{item}#{position}")
    listing.origins.append(Origin("tensorflow-datasets", item, declares_classes=True))


def _open_builder(item: str) -> Any:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import constants, read_only_builder

    name = item.removeprefix(TFDS_PREFIX).partition("@")[0]
    root = constants.get_default_data_dir()
    try:
        builder: Any = read_only_builder.builder_from_files(name, data_dir=root)
    except tfds.core.DatasetNotFoundError:
        raise ExemplaxError(
            f"{name} is not prepared in {root}. If it is "
            f"elsewhere, set TFDS_DATA_DIR. To prepare it, run in the checkout:\n"
            f"  {_INSTALL_COMMAND} && tfds build {shlex.quote(name)} --file_format=array_record"
        ) from None
    except (ValueError, TypeError) as error:
        raise ExemplaxError(f"Cannot open {item}: {str(error).splitlines()[0]}") from None
    formats = [builder.info.file_format, *builder.info.alternative_file_formats]
    if tfds.core.FileFormat.ARRAY_RECORD not in formats:
        raise ExemplaxError(
            f"{name} is in a format that needs TensorFlow. To add ArrayRecord files beside the "
            f"others, run in the checkout:\n  {_INSTALL_COMMAND} && tfds convert_format "
            f"--dataset_version_dir={shlex.quote(builder.data_dir)} --out_file_format=array_record"
        )
    builder.info.set_file_format("array_record", override=True, override_if_initialized=True)
    return builder


def _select_feature(builder: Any, feature_type: type, requested: str | None, option: str) -> str:
    """Return the key of the `requested` or default feature. `option` is the flag that sets it."""
    features = builder.info.features
    names = [name for name, feature in features.items() if isinstance(feature, feature_type)]
    if not names:
        raise ExemplaxError(f"{builder.name} has no {feature_type.__name__} feature.")
    if requested:
        if requested not in names:
            raise create_unknown_name_error(f"{feature_type.__name__} feature", requested, names)
        return requested
    supervised_keys = builder.info.supervised_keys or ()
    candidates = (
        [name for name in names if name in supervised_keys]
        or [name for name in names if name in ("image", "label")]
        or names
    )
    if len(candidates) > 1:
        raise ExemplaxError(f"{builder.name} has {format_names(names)}. Choose one with {option}.")
    return candidates[0]


def _get_label_names(builder: Any, label_key: str) -> list[str]:
    names = builder.info.features[label_key].names
    if builder.info.full_name.startswith("emnist/letters"):  # numbered from 1, with no names
        return [chr(ord("A") - 1 + number) for number in range(len(names))]
    return list(deduplicate_names([clean_label(name) for name in names]))


def _list_locations(
    file_instructions: Sequence[FileInstruction],
    image_key: str,
    label_key: str,
    is_transposed: bool,
) -> list[Location]:
    locations = []
    for instruction in file_instructions:
        shard = _Shard(RecordFile(str(instruction.filename)), image_key, label_key, is_transposed)
        locations += [
            (shard, position)
            for position in range(instruction.skip, instruction.skip + instruction.take)
        ]
    return locations


def _describe_records(locations: Sequence[Location]) -> list[tuple[int, int]]:
    """Return each record's label plus 1, and its image's digest."""
    rows = []
    for shard, position in locations:
        features = shard.read_features(position)
        label = features[shard.label_key].int64_list.value[0] if shard.label_key else 0
        rows.append((label + 1, compute_digest(features[shard.image_key].bytes_list.value[0])))
    return rows


def _load_index(
    locations: list[Location], file_instructions: Sequence[FileInstruction], keys: tuple[str, str]
) -> np.ndarray:
    """Return `_describe_records` of `locations`. That reads all of the data, so it is cached."""
    stats = [(instruction, Path(instruction.filename).stat()) for instruction in file_instructions]
    state = repr(
        (keys, [(instruction, stat.st_size, stat.st_mtime_ns) for instruction, stat in stats])
    )
    file = get_cache_directory() / "tfds" / f"{compute_digest(state.encode()):016x}.npy"
    with FileLock(file.with_suffix(".lock")):  # hosts that share the cache start together
        if not file.exists():
            trim_cache("tfds")
            chunks = map_chunks(_describe_records, locations, 1024, use_workers=True)
            rows = list(track_progress(chain.from_iterable(chunks), "Indexing", len(locations)))
            with open_atomic(file) as stream:
                np.save(stream, np.array(rows, np.uint64))
    return np.load(file)


def _transpose_image(content: bytes) -> bytes:
    """EMNIST's images are column-major."""
    file = io.BytesIO()
    Image.open(io.BytesIO(content)).transpose(Image.Transpose.TRANSPOSE).save(file, "BMP")
    return file.getvalue()
