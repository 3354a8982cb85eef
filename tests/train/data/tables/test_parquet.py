"""Parquet files with unusual types or damage."""

import pyarrow.parquet
import pytest
from table_files import write_parquet

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.tables.reading import read_table
from exemplax.train.data.text_file import TextFile


def test_read_table_formats_parquet_types_as_builtin_values(tmp_path):
    columns = {
        "time": pyarrow.array([1_500_000_001], pyarrow.timestamp("ns")),
        "id": pyarrow.array([b"0123456789abcdef"], pyarrow.uuid()),
        "counts": pyarrow.array([[("a", 1)]], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    expected = ["1970-01-01 00:00:01.500000", "30313233-3435-3637-3839-616263646566", '{"a": 1}']
    (row,) = read_table(TextFile(tmp_path / "a.parquet"), ReadOptions()).iter_rows()
    assert [cell for _, cell in row] == expected


TEXTS = ["a good film", "a bad film"]


def create_invalid_utf8():
    buffers = pyarrow.array([b"\xff", b"a"]).buffers()
    return pyarrow.Array.from_buffers(pyarrow.string(), 2, buffers)


@pytest.mark.parametrize(
    "labels",
    [
        pyarrow.array([2**31 - 1, 1], pyarrow.date32()),
        pyarrow.array([2**62, 1], pyarrow.timestamp("ms")),
        pyarrow.array([1, 2], pyarrow.timestamp("us", "Mars/Olympus")),
        pyarrow.array(["{", "1"], pyarrow.json_()),
        pyarrow.array([[b"a"], [b"b"]]),
        pyarrow.array([[(1, 1)]] * 2, pyarrow.map_(pyarrow.date32(), pyarrow.int8())),
        create_invalid_utf8(),
    ],
    ids=["date", "timestamp", "time zone", "json", "binary list", "date keys", "utf-8"],
)
def test_check_rejects_unreadable_parquet_column(tmp_path, labels):
    path = write_parquet(tmp_path / "a.parquet", {"text": TEXTS, "label": labels})
    with pytest.raises(ExemplaxError, match="column 'label'"):
        check(path)


def test_check_decodes_fixed_size_binary_text(tmp_path):
    texts = pyarrow.array([b"good", b"poor"], pyarrow.binary(4))
    path = write_parquet(tmp_path / "a.parquet", {"text": texts, "label": ["a", "b"]})
    assert [example.texts for example in check(path).examples] == [("good",), ("poor",)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-1],
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"good", b"gold", 1),
        lambda content: content.replace(b"text", b"te\xfft"),
    ],
    ids=["last byte", "half", "page checksum", "column name"],
)
def test_read_table_rejects_damaged_parquet(tmp_path, damage):
    options = {"compression": "none", "write_page_checksum": True, "store_schema": False}
    path = write_parquet(tmp_path / "a.parquet", {"text": TEXTS}, **options)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ExemplaxError, match=r"a\.parquet"):
        read_table(TextFile(path), ReadOptions())
