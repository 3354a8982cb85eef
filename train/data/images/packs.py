"""Packed data: images checked and scaled once, in a few large files.

A pack holds `pack.json`, `index.parquet` (a row for each image), and either JPEG images in
`images-N.array_record` or, if it is raw, concatenated RGB bytes in `pixels.bin`.
"""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import simplejpeg
from PIL import Image

from ...common.errors import ExemplaxError, format_count, format_names
from ...common.files import FORMAT_VERSION, read_versioned_json
from ...common.progress import log_info, track_progress
from ...common.staging import create_staging_directory
from ...config.settings import Settings
from ..examples import Example, Listing, report_unreadable
from ..origin import Origin
from .decode import (
    WHITE,
    Pixels,
    Preprocessing,
    Source,
    UnreadableImageError,
    decode_image,
    is_stored,
)
from .digests import compute_content_digest
from .intensity import IntensityRange
from .records import RawRecord, Record, RecordFile, import_array_record
from .spool import ArrayFile
from .survey import ImageSurvey
from .workers import map_chunks

MANIFEST_FILE = "pack.json"
INDEX_FILE = "index.parquet"
PIXEL_FILE = "pixels.bin"
RECORD_FILE = "images-{}.array_record"
IMAGES_PER_FILE = 50_000
MIN_JPEG_SIDE = 64  # JPEG would blur smaller images, and save little


class PackOptions(NamedTuple):
    """How images are converted, their maximum shorter `side`, and JPEG `quality` unless `raw`."""

    preprocessing: Preprocessing
    side: int
    quality: int
    raw: bool


_Channel = Annotated[int, msgspec.Meta(ge=0, le=255)]
_Side = Annotated[int, msgspec.Meta(ge=1)]


class _Manifest(msgspec.Struct):
    """The keys of `pack.json` that are needed to list the images."""

    side: _Side
    label_separator: str
    files: dict[str, int]  # the size in bytes, by name
    raw: bool = False


class _Conversion(msgspec.Struct, frozen=True, omit_defaults=True):
    """The keys of `pack.json` that record how the originals were converted to 8-bit RGB."""

    bit_depth: Annotated[int, msgspec.Meta(ge=8, le=16)] = 16
    intensity_range: IntensityRange | None = None
    background: tuple[_Channel, _Channel, _Channel] = WHITE

    def __post_init__(self) -> None:
        if self.intensity_range and self.intensity_range[0] >= self.intensity_range[1]:
            raise ValueError(f"intensity_range must be increasing; got {self.intensity_range}")


class _Index(msgspec.Struct):
    """The columns of `index.parquet`. Only a raw pack has `height` and `width`."""

    name: list[str]
    label: list[str]
    group: list[str]
    tags: list[tuple[str, ...] | None]
    digest: list[Annotated[int, msgspec.Meta(ge=0)]]
    height: list[_Side] = []
    width: list[_Side] = []


class _PackedImage(NamedTuple):
    content: bytes
    digest: int  # of the original
    height: int
    width: int


def is_pack(directory: Path) -> bool:
    """Return whether `directory` holds one split of a pack, even one that lacks its manifest.

    Otherwise the index of an incomplete copy would be read as a table of the original paths.
    """
    if (directory / MANIFEST_FILE).is_file():
        return True
    return (directory / INDEX_FILE).is_file() and any(
        (directory / name).is_file() for name in (PIXEL_FILE, RECORD_FILE.format(0))
    )


def add_pack(listing: Listing, directory: Path) -> None:
    """Add the images of the pack `directory` to `listing`. Damage raises `ExemplaxError`."""
    import pyarrow as pa

    try:
        manifest = msgspec.convert(read_versioned_json(directory / MANIFEST_FILE), _Manifest)
        for name, size in manifest.files.items():
            if Path(name).name != name or (directory / name).stat().st_size != size:
                raise ValueError(f"{name} does not have the recorded size of {size:,} bytes")
        index = _read_index(directory / INDEX_FILE)
        if manifest.raw:
            sources = _list_raw_records(directory / PIXEL_FILE, index)
        else:
            sources = _list_records([directory / name for name in manifest.files], index.digest)
    except (OSError, ValueError, RuntimeError, msgspec.ValidationError, pa.ArrowException) as error:
        raise _create_damage_error(directory, " ".join(str(error).split()).rstrip(".")) from None
    columns = index.name, sources, index.label, index.group, index.tags
    listing.examples += map(Example, *columns, strict=True)
    listing.separator = listing.separator or manifest.label_separator
    note = f"up to {manifest.side} px"
    listing.origins.append(Origin("pack", str(directory), note=note, declares_classes=True))


def _read_index(path: Path) -> _Index:
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
    return msgspec.convert(table.to_pydict(), _Index)


def _create_damage_error(directory: Path, reason: str) -> ExemplaxError:
    return ExemplaxError(f"The pack {directory} is damaged: {reason}. Copy it again.")


def _list_records(paths: list[Path], digests: list[int]) -> list[Record]:
    files = [RecordFile(str(path.absolute())) for path in paths]
    counts = [file.count_records() for file in files]
    if sum(counts) != len(digests):
        raise ValueError(f"{INDEX_FILE} has {len(digests):,} rows for {sum(counts):,} images")
    remaining = iter(digests)
    return [
        Record(file, position, next(remaining))
        for file, record_count in zip(files, counts, strict=True)
        for position in range(record_count)
    ]


def _list_raw_records(path: Path, index: _Index) -> list[RawRecord]:
    byte_counts = 3 * np.array([index.height, index.width], np.int64).prod(0)
    if len(byte_counts) != len(index.digest) or byte_counts.sum() != path.stat().st_size:
        raise ValueError(f"the image shapes in {INDEX_FILE} do not match the size of {path.name}")
    offsets = (byte_counts.cumsum() - byte_counts).tolist()
    columns = offsets, index.height, index.width, index.digest
    return list(map(partial(RawRecord, ArrayFile(path.absolute())), *columns, strict=True))


def apply_pack_preprocessing(
    preprocessing: Preprocessing, listings: Iterable[Listing]
) -> Preprocessing:
    """Return `preprocessing` with the conversion that the packs in `listings` were written with.

    A model then reads original files as it read the packs. Raises `ExemplaxError` if they differ.
    """
    conversions = _read_conversions(listings)
    if not conversions:
        return preprocessing
    if len(set(conversions.values())) > 1:
        details = "; ".join(
            f"{path}: {msgspec.to_builtins(conversion)}" for path, conversion in conversions.items()
        )
        raise ExemplaxError(
            f"The packs were converted to 8-bit RGB in different ways ({details}). Pack all splits "
            "with one command, or with the same values of those settings."
        )
    return replace(preprocessing, **msgspec.structs.asdict(next(iter(conversions.values()))))


def require_pack_intensity_range(preprocessing: Preprocessing, listing: Listing) -> None:
    """Raise `ExemplaxError` if a pack in `listing` has another range than `preprocessing`."""
    expected = preprocessing.intensity_range
    if not expected:
        return
    for directory, conversion in _read_conversions([listing]).items():
        if conversion.intensity_range not in (None, expected):
            raise ExemplaxError(
                f"The pack {directory} has intensity_range={conversion.intensity_range}, and the "
                f"model has {expected}. Give the original files, or pack them with "
                f"--set intensity_range={expected[0]!r},{expected[1]!r}."
            )


def _read_conversions(listings: Iterable[Listing]) -> dict[Path, _Conversion]:
    """Return the conversion of each pack that `listings` read from, unless it is the default."""
    paths: set[str | Path] = set()
    for example in chain.from_iterable(listing.examples for listing in listings):
        if isinstance(example.source, RawRecord):
            paths.add(example.source.file.path)
        elif isinstance(example.source, Record) and isinstance(example.source.read_at, RecordFile):
            paths.add(example.source.read_at.path)
    conversions = {}
    for directory in filter(is_pack, sorted({Path(path).parent for path in paths})):
        try:
            conversion = msgspec.convert(
                read_versioned_json(directory / MANIFEST_FILE), _Conversion
            )
        except msgspec.ValidationError as error:
            raise _create_damage_error(directory, str(error)) from None
        if conversion != _Conversion():
            conversions[directory] = conversion
    return conversions


def write_packs(
    splits: dict[str, Listing], output_directory: Path, options: PackOptions, settings: Settings
) -> None:
    """Write one pack for each of `splits` in `output_directory`, which appears when complete.

    The intensity range and background in `options` that `settings` leaves unset are fitted to the
    training split.
    """
    target = output_directory.resolve()
    with create_staging_directory(output_directory) as staging:
        if target.exists() and (not target.is_dir() or target.is_mount() or any(target.iterdir())):
            raise ExemplaxError(f"{output_directory} exists. Choose a new directory for --out.")
        examples = splits["train"].examples
        # Sampling by position avoids a pass over the files for their digests.
        survey = ImageSurvey(examples, np.random.default_rng(0).permutation(len(examples)))
        preprocessing = apply_pack_preprocessing(options.preprocessing, splits.values())
        options = options._replace(preprocessing=survey.fit_preprocessing(preprocessing, settings))
        for name, listing in splits.items():
            _write_pack(listing, staging / "packs" / name, options)
        size = sum(file.stat().st_size for file in staging.rglob("*"))
        (staging / "packs").replace(target)
    log_info(f"Wrote {size / 1e6:,.1f} MB to {output_directory}. Give that directory as DATA.")


def _write_pack(listing: Listing, directory: Path, options: PackOptions) -> None:
    directory.mkdir(parents=True)
    sources = [example.source for example in listing.examples]
    chunk_size = int(np.clip(2**21 // options.side**2, 1, 256))
    chunks = map_chunks(
        partial(_pack_images, options),
        sources,
        chunk_size,
        use_workers=all(map(is_stored, sources)),
    )
    results = track_progress(chain.from_iterable(chunks), "Packing", len(sources))
    rows, unreadable = [], []

    def iter_contents() -> Iterator[bytes]:
        for example, image in zip(listing.examples, results, strict=True):
            if isinstance(image, str):
                unreadable.append((example, image))
            else:
                name = example.name.encode(errors="backslashreplace").decode()
                rows.append((name, example.label, example.group, example.tags, *image[1:]))
                yield image.content

    write_files = _write_pixel_file if options.raw else _write_record_files
    with closing(chunks):
        files = {path.name: path.stat().st_size for path in write_files(directory, iter_contents())}
    report_unreadable(unreadable)
    if not rows:
        raise ExemplaxError(f"No readable images in {format_names(listing.origins)}.")
    _write_index(directory / INDEX_FILE, rows, options.raw)
    manifest = {"format_version": FORMAT_VERSION, "side": options.side}
    manifest |= {"raw": True} if options.raw else {"quality": options.quality}
    preprocessing = options.preprocessing
    conversion = _Conversion(
        preprocessing.bit_depth, preprocessing.intensity_range, preprocessing.background
    )
    manifest |= msgspec.to_builtins(conversion)
    manifest |= {"label_separator": listing.separator, "files": files}
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2))
    log_info(f"Packed {format_count(len(rows), 'image')} as {directory.name}.")


def _pack_images(options: PackOptions, sources: Sequence[Source]) -> list[_PackedImage | str]:
    """Return each image as it is stored, or the reason that it is unreadable."""
    results = []
    for source in sources:
        try:
            pixels, _ = decode_image(source, options.preprocessing, max_side=options.side)
        except UnreadableImageError as error:
            results.append(str(error))
            continue
        content = pixels.tobytes() if options.raw else _encode_image(pixels, options.quality)
        results.append(_PackedImage(content, compute_content_digest(source), *pixels.shape[:2]))
    return results


def _write_pixel_file(directory: Path, contents: Iterator[bytes]) -> list[Path]:
    with (directory / PIXEL_FILE).open("wb") as file:
        file.writelines(contents)
    return [directory / PIXEL_FILE]


def _write_record_files(directory: Path, contents: Iterator[bytes]) -> list[Path]:
    paths = []
    for first in contents:
        paths.append(directory / RECORD_FILE.format(len(paths)))
        writer = import_array_record().ArrayRecordWriter(
            str(paths[-1]), "group_size:1,uncompressed"
        )
        try:
            with closing(writer):
                for content in chain([first], islice(contents, IMAGES_PER_FILE - 1)):
                    writer.write(content)
        except RuntimeError as error:  # how it reports a full disk
            raise OSError(str(error)) from error
    return paths


def _write_index(path: Path, rows: list[tuple[object, ...]], has_shapes: bool) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {
        "name": pa.large_string(),
        "label": pa.large_string(),
        "group": pa.large_string(),
        "tags": pa.large_list(pa.large_string()),
        "digest": pa.uint64(),
    }
    if has_shapes:
        types |= {"height": pa.int32(), "width": pa.int32()}
    columns = dict(zip(types, zip(*rows, strict=True), strict=False))
    with path.open("wb") as file:
        table = pa.table(columns, pa.schema(types))
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def _encode_image(pixels: Pixels, quality: int) -> bytes:
    if min(pixels.shape[:2]) >= MIN_JPEG_SIDE:
        return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()
