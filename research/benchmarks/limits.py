"""Start-up time, rejection of oversized inputs under a memory limit, and memory on many inputs."""

import csv
import gzip
import os
import random
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import pyarrow
import pyarrow.parquet

from ...train import fit
from ...train.common.spreadsheet import format_csv
from ...train.data.text_file import iter_lines
from .inputs import list_image_files, read_sst2_sentences
from .processes import (
    CURRENT_PYTHON,
    DEFAULT_PYTHONS,
    Pythons,
    TimedRun,
    get_cli_command,
    print_table,
    time_process,
)
from .verb_inputs import VerbInputs

MAX_MEMORY_BYTES = 2 * 10**9
OVERSIZED_FILE_BYTES = 2**33
USER_ERROR_STATUS = 2
STARTUP_RUN_COUNT = 5
STARTUP_STATUSES = {"--help": 0, "models": 0, "train data --epoch 3": USER_ERROR_STATUS}


def benchmark_limits() -> None:
    """Time commands that load no model, then inputs past each limit with 2 GB of memory allowed."""
    rows = []
    for command_line, status in STARTUP_STATUSES.items():
        command = get_cli_command(CURRENT_PYTHON, *command_line.split())
        seconds = median(
            time_process(command, expected_status=status).seconds for _ in range(STARTUP_RUN_COUNT)
        )
        rows.append([f"`exemplax {command_line}`", f"{seconds:.2f} s", ""])
    with tempfile.TemporaryDirectory() as work_directory:
        for title, arguments in _iter_oversized_cases(Path(work_directory)):
            command = get_cli_command(CURRENT_PYTHON, *arguments)
            run = time_process(
                ["prlimit", f"--data={MAX_MEMORY_BYTES}", *command],
                expected_status=USER_ERROR_STATUS,
            )
            rows.append([title, *_format_cost(run)])
    print_table(["Case", "Time", "Peak memory"], rows)


def benchmark_large_tables(texts: Path, *, python: Pythons = DEFAULT_PYTHONS) -> None:
    """Time `check` on CSV files of 50 to a million rows, each with twelve words of SST-2.

    Args:
        texts: The directory that holds sst2/.
    """
    words = " ".join(read_sst2_sentences(texts, "train")).split()
    rng = random.Random(0)

    def create_row() -> list[str]:
        starts = rng.randrange(len(words)), rng.randrange(len(words))
        text = " ".join(word for start in starts for word in words[start : start + 6])
        return [text, rng.choice(["negative", "neutral", "positive"])]

    rows = []
    with tempfile.TemporaryDirectory() as work_directory:
        table_path = Path(work_directory, "table.csv")
        for row_count in (50, 100_000, 1_000_000):
            with table_path.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(["text", "label"])
                writer.writerows(create_row() for _ in range(row_count))
            row = [f"{row_count:,}", f"{table_path.stat().st_size / 1e6:.0f} MB"]
            for executable in python:
                row += _format_cost(time_process(get_cli_command(executable, "check", table_path)))
            rows.append(row)
    print_table(["Rows", "File"] + ["Time", "Peak memory"] * len(python), rows)


def benchmark_streaming(photos: Path, texts: Path) -> None:
    """Measure `predict` and `embed` on 10,000 and 100,000 inputs, with small models.

    Args:
        photos: A directory of photos, from which the images are cropped.
        texts: The directory that holds conll2000/.
    """
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        inputs = VerbInputs(directory, photos, texts, CURRENT_PYTHON)
        labeled_texts, crops = inputs.prepare_labeled_texts(800), inputs.prepare_photos(100)
        text_run = fit(labeled_texts, model="text-cnn", epochs=1, out=directory / "text-run")
        image_run = fit(crops, model="lenet", epochs=1, out=directory / "image-run")
        image_files = list_image_files(crops)
        for count in (10_000, 100_000):
            link_directory = directory / f"links-{count}"
            link_directory.mkdir()
            for index in range(count):
                (link_directory / f"{index}.jpg").symlink_to(image_files[index % len(image_files)])
            line_path = inputs.prepare_lines(count)
            table_path = directory / "table.csv"
            table_rows = [["text"], *([line] for line in iter_lines(line_path))]
            table_path.write_text(format_csv(table_rows), "utf-8")
            cases = {
                "lines": (text_run.path, line_path),
                "rows of a table": (text_run.path, table_path),
                "photos": (image_run.path, link_directory),
            }
            for kind, (model_path, data_path) in cases.items():
                row = [f"{count:,} {kind}"]
                for verb, suffix in (("predict", "csv"), ("embed", "npy")):
                    output_path = directory / f"{verb}-{kind}-{count}.{suffix}"
                    command = get_cli_command(
                        CURRENT_PYTHON, verb, model_path, data_path, "--out", output_path
                    )
                    row += _format_cost(time_process(command))
                rows.append(row)
    print_table(["Input", "`predict`", "Peak memory", "`embed`", "Peak memory"], rows)


def _format_cost(run: TimedRun) -> list[str]:
    return [f"{run.seconds:.1f} s", f"{run.peak_gigabytes:.2f} GB"]


def _iter_oversized_cases(directory: Path) -> Iterator[tuple[str, list[object]]]:
    """Write each oversized input in `directory`, and yield its title and its command line."""

    def write_file(name: str, content: bytes, size: int | None = None) -> Path:
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if size:
            os.truncate(path, size)  # the file is sparse, so it takes no disk space
        return path

    header = _create_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 10**5, 10**5, 8, 2, 0, 0, 0))
    write_file("photos/a/huge.png", b"\x89PNG\r\n\x1a\n" + header + _create_png_chunk(b"IDAT", b""))
    yield "An image of 10,000 megapixels", ["check", directory / "photos"]

    path = write_file("line.txt", b"a" * 2**20, OVERSIZED_FILE_BYTES)
    yield "A line of 8 GB", ["check", path]

    path = write_file("table.csv", b"text,label\n", OVERSIZED_FILE_BYTES)
    yield "A table of 8 GB", ["check", path]

    gzip_member = gzip.compress(b"a b,c\n" * 2**22)
    yield "A gzipped table of 8 GB", ["check", write_file("table.csv.gz", gzip_member * 340)]

    path = directory / "table.parquet"
    texts = pyarrow.DictionaryArray.from_arrays([0] * 8000, ["a b " * 2**18])
    table = pyarrow.table({"text": texts, "label": [0, 1] * 4000})
    pyarrow.parquet.write_table(table, path, store_schema=False)
    yield "A Parquet table that expands to 8 GB", ["check", path]

    path = directory / "photos.zip"
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive,
        archive.open("a/zeros.png", "w", force_zip64=True) as member,
    ):
        member.writelines([bytes(2**24)] * 128)
    yield "A zip file that expands to 2 GB", ["check", path]

    path = write_file("config/config.json", b"{", OVERSIZED_FILE_BYTES)
    yield "A model's JSON of 8 GB", ["predict", path.parent, "--text", "a"]

    write_file("header/config.json", b'{"model_type": "bert"}')
    header = (2**32).to_bytes(8, "little") + b"{"
    path = write_file("header/model.safetensors", header, OVERSIZED_FILE_BYTES)
    yield "A safetensors header of 4 GB", ["predict", path.parent, "--text", "a"]


def _create_png_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + chunk_type + data + zlib.crc32(chunk_type + data).to_bytes(4)
