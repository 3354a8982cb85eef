"""Writers of small tables and archives, and a summary of what `check` reads from them."""

import csv
import io
import json
import tarfile

import pyarrow
import pyarrow.parquet
import xlsxwriter
from helpers import create_photo
from PIL import Image

from exemplax.train import check
from exemplax.train.api import check_data, resolve_settings
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.tables.reading import read_table
from exemplax.train.data.text_file import TextFile


def write_csv(path, rows, delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_parquet(path, columns, features=None, **options):
    """`features` is Hugging Face's description of the columns."""
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path, **options)
    return path


def write_workbook(path, sheets, hidden=()):
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            if name in hidden:
                sheet.hide()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


def write_tar(path, members):
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def encode_image(index, image_format="PNG"):
    """Return a distinct image for each `index`."""
    file = io.BytesIO()
    Image.fromarray(create_photo(index % 2, index)).save(file, image_format)
    return file.getvalue()


def write_images(directory, names, first_index=0):
    for index, name in enumerate(names, first_index):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(encode_image(index))


def create_class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


def summarize(data, valid=None, **settings):
    """Return the object that `check --json` prints."""
    return check_data(data, valid, None, False, resolve_settings(None, settings))[1].to_json()


def count_classes(data, **settings):
    """Return each split's number of examples in each class."""
    return {name: split["classes"] for name, split in summarize(data, **settings)["splits"].items()}


def read_cells(path):
    table = read_table(TextFile(path), ReadOptions()).drop_blank_rows()
    columns = [table.get_column(name, f"--{name}-column") for name in ("path", "label")]
    return [
        [*map(str.strip, row)]
        for row in zip(*(column.iter_cells() for column in columns), strict=True)
    ]


def read_rows(data, **options):
    return [
        (example.texts[0], example.label)
        for example in check(data, valid_fraction=0, **options).examples
    ]
