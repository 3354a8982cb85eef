"""Every table format round-trips, and drops no row silently."""

import gzip
import json
import zipfile

import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from sentences import create_reviews
from table_files import write_csv, write_json_lines, write_parquet, write_workbook

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data import limits
from exemplax.train.data.tables.reading import read_table
from exemplax.train.data.text.inputs import iter_input_texts
from exemplax.train.data.text_file import TextFile

HEADER = ["text", "label"]
REVIEW_ROWS = [(f"{text} {index}", label) for index, (text, label) in enumerate(create_reviews(40))]
CELL_TEXTS = st.text("ab,;\"'\n é猫🙂", max_size=20).map(lambda text: f"x{text}x")
PATH_ROWS = [["a b.jpg", "crème brûlée"], ["b.jpg", "NA"], ["c.jpg", "01"], ["d.jpg", "1"]]


def read_rows(data, **options):
    return [
        (example.texts[0], example.label)
        for example in check(data, valid_fraction=0, **options).examples
    ]


def to_records(rows):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def to_columns(rows):
    return dict(zip(HEADER, map(list, zip(*rows, strict=True)), strict=True))


def write_bytes(path, content):
    path.write_bytes(content)
    return path


def write_gzipped(directory, rows):
    content = write_csv(directory / "a.csv", [HEADER, *rows]).read_bytes()
    return write_bytes(directory / "a.csv.gz", gzip.compress(content))


def write_zipped(directory, rows):
    with zipfile.ZipFile(directory / "a.zip", "w") as archive:
        archive.write(write_csv(directory / "a.csv", [HEADER, *rows]), "export/a.csv")
    return directory / "a.zip"


WRITERS = {
    "tsv": lambda directory, rows: write_csv(directory / "a.tsv", [HEADER, *rows], "\t"),
    "gzip": write_gzipped,
    "zip": write_zipped,
    "json array": lambda directory, rows: write_bytes(
        directory / "a.json", json.dumps(to_records(rows)).encode()
    ),
    "json columns": lambda directory, rows: write_bytes(
        directory / "a.json", json.dumps(to_columns(rows)).encode()
    ),
    "json lines": lambda directory, rows: write_json_lines(directory / "a.json", to_records(rows)),
    "parquet": lambda directory, rows: write_parquet(
        directory / "a.parquet", to_columns(rows), row_group_size=2
    ),
    "workbook": lambda directory, rows: write_workbook(
        directory / "a.xlsx", {"data": [HEADER, *rows]}
    ),
    "records": lambda _, rows: to_records(rows),
    "columns": lambda _, rows: to_columns(rows),
    "arrow": lambda _, rows: pyarrow.table(to_columns(rows)),
    "pandas": lambda _, rows: pandas.DataFrame(rows, columns=HEADER).astype({"label": "category"}),
    "polars": lambda _, rows: polars.DataFrame(to_columns(rows)).cast(
        {"label": polars.Categorical}
    ),
}


def read_cells(path):
    table = read_table(TextFile(path), ReadOptions()).drop_blank_rows()
    columns = [table.get_column(name, f"--{name}-column") for name in ("path", "label")]
    return [
        [*map(str.strip, row)]
        for row in zip(*(column.iter_cells() for column in columns), strict=True)
    ]


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=8)
@given(texts=st.lists(CELL_TEXTS, min_size=2, max_size=8, unique=True))
def test_table_round_trip(tmp_path_factory, name, texts):
    rows = [(text, ["NA", "01"][index % 2]) for index, text in enumerate(texts)]
    data = WRITERS[name](tmp_path_factory.mktemp("table"), rows)
    assert read_rows(data) == rows
    assert [text.texts[0] for text in iter_input_texts(data, ReadOptions())] == texts


def test_read_table_from_parquet_json_lines_and_workbook(tmp_path):
    records = [{"path": path, "label": label} for path, label in PATH_ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a[1].parquet")
    records[-1]["label"] = 1
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet().write(0, 0, "Notes")
        sheet = workbook.add_worksheet()
        for line, row in enumerate(
            [["Title"], ["path", "label"], *(record.values() for record in records)]
        ):
            sheet.write_row(line + 1, 2, row)
    for name in ("a[1].parquet", "a.jsonl", "a.xlsx"):
        assert read_cells(tmp_path / name) == PATH_ROWS


@pytest.mark.parametrize("name", ["gzip", "parquet", "workbook"])
def test_table_past_expanded_limit_is_rejected(tmp_path, monkeypatch, name):
    rows = [("long " * 4000, "ab"[row_index % 2]) for row_index in range(200)]
    if name == "parquet":  # its dictionary stores the text once
        path = write_parquet(tmp_path / "a.parquet", to_columns(rows))
    else:
        rows = [(f"{text}{index}", label) for index, (text, label) in enumerate(rows)]
        path = WRITERS[name](tmp_path, rows)
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 2**20)
    assert path.stat().st_size < 2**17
    with pytest.raises(ExemplaxError, match=r"\b1 MB"):
        check(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", "[1, 2]"), ("a.json", '[{"text": '), ("a.json", "[" * 10**5), ("a.parquet", "x")],
    ids=["scalars", "truncated", "deep", "not parquet"],
)
def test_damaged_table_names_its_file(tmp_path, name, content):
    with pytest.raises(ExemplaxError, match=name):
        check(write_bytes(tmp_path / name, content.encode()))


def test_read_table_accepts_nul_and_array_named_jsonl(tmp_path):
    rows = [("a stray\0", "good"), *REVIEW_ROWS]
    assert read_rows(write_csv(tmp_path / "a.csv", [HEADER, *rows])) == rows
    content = json.dumps(to_records(REVIEW_ROWS), indent=1).encode()
    assert read_rows(write_bytes(tmp_path / "a.jsonl", content)) == REVIEW_ROWS
