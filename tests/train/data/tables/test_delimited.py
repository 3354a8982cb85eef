"""CSV and TSV files: separators, encodings, headers and quotes."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentences import create_reviews
from table_files import (
    count_classes,
    read_cells,
    read_rows,
    write_csv,
)

from exemplax.train import ExemplaxError, check
from exemplax.train.common.spreadsheet import format_csv

PATH_ROWS = [["a b.jpg", "crème brûlée"], ["b.jpg", "NA"], ["c.jpg", "01"], ["d.jpg", "1"]]
CLEAN_CSV = "path,label\n" + "".join(",".join(row) + "\n" for row in PATH_ROWS)
QUOTED_TEXTS = st.text("ab,;\"'\n é猫\u2028", min_size=1).map(lambda text: f"x{text}x")
HEADER = ["text", "label"]
REVIEW_ROWS = [(f"{text} {index}", label) for index, (text, label) in enumerate(create_reviews(40))]
TEXTS = [f"this is review number {index}" for index in range(12)]
REVIEW_LABELS = ["cat", "dog"] * 6


def write_bytes(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN_CSV.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN_CSV.replace(",", separator).encode() for separator in (";", "\t", "|", ", ")),
        *(CLEAN_CSV.replace("\n", end).encode() for end in ("\r\n", "\r", "\n\n", ",,\n,,,\n")),
        f"Photos, by class\n\n{CLEAN_CSV}".encode(),
        f"Path\n{CLEAN_CSV}".encode(),
        f"sep=;\n{CLEAN_CSV.replace(',', ';')}".encode(),
        CLEAN_CSV.replace("path,label", " PATH , Label ").encode(),
        CLEAN_CSV.replace("c.jpg", "path,label\nc.jpg").encode(),
    ],
)
def test_read_table_accepts_separators_encodings_and_titles(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    assert read_cells(tmp_path / "a.csv") == PATH_ROWS


def test_read_table_keeps_data_row_with_column_names(tmp_path):
    (tmp_path / "a.csv").write_text(",path,label\n0,a,text\n1,b,image\n")
    assert read_cells(tmp_path / "a.csv") == [["a", "text"], ["b", "image"]]


def test_read_table_keeps_rows_after_unmatched_quote(tmp_path):
    (tmp_path / "a.tsv").write_text('path\tlabel\na\t"big\nb\tsmall"\n"c"\t"say ""hi"""\n')
    assert read_cells(tmp_path / "a.tsv") == [["a", '"big'], ["b", 'small"'], ["c", 'say "hi"']]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", r"a\.csv.*empty"),
        ("a.csv", "photo;kind\na.png;b\n", "'path'.*'photo', 'kind'.*--path-column"),
        ("a.csv", "path,kind\na,b\n", "'label'.*'path', 'kind'.*--label-column"),
        ("a.csv", "path,label,Label\na,b,c\n", "two.*'label'"),
        ("a.csv", 'path,label\na,b\nc,"d\ne,f\n', "line 3.*quote"),
        ("a.csv", "path,label\na,b\nc,d,e\n", "line 3: 3 .* 2 "),
        ("a.jsonl", '{"path": "a"}\n[1]\n', "line 2"),
        ("a.xlsx", "path,label\n", r"a\.xlsx.*workbook"),
    ],
)
def test_read_table_rejects_invalid_file(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ExemplaxError, match=message):
        read_cells(tmp_path / name)


@given(st.lists(st.tuples(QUOTED_TEXTS, QUOTED_TEXTS), min_size=1), st.sampled_from(",;"))
def test_quoted_cells_round_trip(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("path", "label"), *rows])
    path = tmp_path_factory.mktemp("table") / "a.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_cells(path) == [list(row) for row in rows]


@pytest.mark.parametrize("order", [1, -1])
def test_unmatched_quote_closed_by_later_cell_is_rejected(tmp_path, order):
    rows = [HEADER, *map(list, REVIEW_ROWS)]
    rows[5][0], rows[30][0] = '"great screen', 'the size is 27"'
    path = write_bytes(
        tmp_path / "a.csv", "\n".join(",".join(row[::order]) for row in rows).encode()
    )
    with pytest.raises(ExemplaxError, match=r"line 6: .*quote"):
        check(path)


def test_multiline_quoted_cell_with_commas_is_one_cell(tmp_path):
    rows = [*REVIEW_ROWS, ("Dear Sam,\nwell, it broke\nBye", "bad")]
    assert read_rows(write_csv(tmp_path / "a.csv", [HEADER, *rows])) == rows


def test_unmatched_quote_around_row_with_comma_is_rejected(tmp_path):
    texts = [*TEXTS[:3], '"open', "plain", "with, comma", "plain too", 'a 27"', *TEXTS[8:]]
    lines = map(",".join, zip(texts, REVIEW_LABELS, strict=True))
    path = tmp_path / "a.csv"
    path.write_text("text,label\n" + "\n".join(lines))
    with pytest.raises(ExemplaxError, match="line 5"):
        check(path)


def test_language_name_in_the_first_row_is_a_label(tmp_path):
    rows = zip(["Yes", *TEXTS[1:]], ["English", "French"] * 6, strict=True)
    path = write_csv(tmp_path / "a.csv", rows)
    assert count_classes(path) == {"train": {"English": 6, "French": 6}}


def test_format_csv_escapes_formulas():
    written = format_csv([["=1+1", "@a", "-2+3", " +x", "\t=a", "-1.5", "a=b"]])
    assert next(csv.reader([written])) == ["'=1+1", "'@a", "'-2+3", "' +x", "'\t=a", "-1.5", "a=b"]
