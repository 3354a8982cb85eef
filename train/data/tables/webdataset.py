"""WebDataset shards: tar files in which consecutive members with one stem are a sample."""

import io
import json
import tarfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from ...common.errors import ExemplaxError
from ...common.files import compute_digest
from ..archives import iter_tar_files, open_tar
from ..images.class_directories import IMAGE_SUFFIXES
from ..images.records import Record, raise_open_file_limit
from ..images.spool import ArrayFile
from ..limits import require_table_size
from ..origin import Origin
from .arrow import create_table
from .images import ByteRange, ImageColumnBuilder
from .records import convert_records
from .table import Table

TEXT_SUFFIXES = (".cls", ".txt", ".label", ".json")


def _iter_files(archive: tarfile.TarFile, path: Path) -> Iterator[tarfile.TarInfo]:
    members = iter_tar_files(archive, path)
    return (member for member in members if not PurePosixPath(member.name).name.startswith("."))


def is_webdataset(path: Path) -> bool:
    """Return whether the tar file `path` starts with a sample that has a label or an annotation."""
    with open_tar(path) as archive:
        names = [_split_name(member.name) for member in islice(_iter_files(archive, path), 3)]
    suffixes = {suffix for key, suffix in names if key == names[0][0]}
    return ".cls" in suffixes or bool(suffixes & IMAGE_SUFFIXES and suffixes & {".json", ".label"})


def read_webdataset(path: Path) -> Table:
    """Return a row for each sample in `path`. An uncompressed shard's images are not copied."""
    raise_open_file_limit()
    samples: dict[str, dict[str, object]] = {}
    images: dict[str, dict[str, object]] = {}
    member_counts: Counter[tuple[str, str]] = Counter()
    builder = ImageColumnBuilder()
    file = ArrayFile(path.absolute())
    text_bytes = 0
    with open_tar(path) as archive:
        is_uncompressed = isinstance(archive.fileobj, io.BufferedReader)
        for member in _iter_files(archive, path):
            key, suffix = _split_name(member.name)
            sample = samples.setdefault(key, {"__key__": key})
            member_counts[key, suffix] += 1
            if suffix not in TEXT_SUFFIXES and (suffix not in IMAGE_SUFFIXES or key in images):
                continue
            text_bytes += member.size if suffix in TEXT_SUFFIXES else 0
            require_table_size(path, max(text_bytes, member.size))
            stream = archive.extractfile(member)
            assert stream is not None  # every member is a regular file
            content = stream.read()
            if suffix == ".json":
                sample |= _parse_annotation(content, f"{path}, {member.name}")
            elif suffix in TEXT_SUFFIXES:
                sample[suffix[1:]] = content.decode().strip()
            else:
                if is_uncompressed and not member.issparse():
                    byte_range = ByteRange(file, member.size)
                    record = Record(byte_range, member.offset_data, compute_digest(content))
                else:
                    record = builder.store_bytes(content)
                images[key] = {"path": f"{path}/{member.name}", "bytes": record}
    _reject_merged_samples(path, member_counts)
    table = convert_records(Origin("WebDataset", str(path)), list(samples.values()))
    if not images:
        return table
    builder.add_images(images.get(key) for key in samples)
    columns = [builder.build_column("image", 0)]
    columns += [column for column in table.columns if column.name != "image"]
    return create_table(table.origin, columns, table.row_numbers, table.unit)


def _reject_merged_samples(path: Path, member_counts: Counter[tuple[str, str]]) -> None:
    """Raise if a key has several labels, as `cat` has in `cat.1.cls` and `cat.2.cls`."""
    repeated = [pair for pair, member_count in member_counts.items() if member_count > 1]
    keys_with_images = {key for key, suffix in repeated if suffix in IMAGE_SUFFIXES}
    for key, suffix in repeated:
        if suffix in (".cls", ".label") or (suffix == ".json" and key in keys_with_images):
            raise ExemplaxError(
                f"{path} has {member_counts[key, suffix]} {suffix} members with the key {key!r}. "
                "A key ends at the first dot of a name, and must be unique to one sample."
            )


def _split_name(name: str) -> tuple[str, str]:
    """Return a member's sample key, which ends at the first dot of its name, and its suffix."""
    member = PurePosixPath(name)
    return str(member.with_name(member.name.partition(".")[0])), member.suffix.lower()


def _parse_annotation(content: bytes, source: str) -> dict[str, object]:
    try:
        annotation = json.loads(content)
    except ValueError, RecursionError:
        raise ExemplaxError(f"{source} is not valid JSON.") from None
    return annotation if isinstance(annotation, dict) else {"cls": annotation}
