"""Output files: formats, locks, terminals and full disks."""

import csv
import io
import json
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentences import write_bert

from exemplax.launch.output.embeddings import write_embeddings
from exemplax.launch.output.predictions import get_table_columns, write_predictions
from exemplax.launch.output.row_writers import open_row_writer
from exemplax.train import load
from exemplax.train.common.errors import ExemplaxError
from exemplax.train.common.locks import OutputLockedError, lock_output
from exemplax.train.common.spreadsheet import format_csv
from exemplax.train.data.cells import TypedCell
from exemplax.train.data.examples import Example
from exemplax.train.metrics.prediction import Embedding, Prediction

COLUMNS = {"text": pyarrow.string(), "score": pyarrow.float64()}
TEXTS = ["\x1b]0;title\x07", "a;=3+3", "+44 20 7946", "=1+1", "007", "a\u2028b\x9b\r\n", ""]


def write_rows(path, rows):
    with open_row_writer(path, COLUMNS) as write_row:
        for row in rows:
            write_row(row)


def read_rows(path):
    if ".parquet" in path.suffixes:
        return pyarrow.parquet.read_table(path).to_pylist()
    if ".jsonl" in path.suffixes:
        return [json.loads(line) for line in path.read_text().splitlines()]
    delimiter = "\t" if ".tsv" in path.suffixes else ","
    return list(csv.DictReader(io.StringIO(path.read_text(newline=""), ""), delimiter=delimiter))


@contextmanager
def limit_file_size(byte_count):
    """Writes past `byte_count` are short and then fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@given(texts=st.lists(st.text()), score=st.none() | st.floats(0, 1))
def test_typed_formats_round_trip(tmp_path_factory, suffix, texts, score):
    path = tmp_path_factory.getbasetemp() / f"round_trip{suffix}"
    rows = [{"text": text, "score": score} for text in [*TEXTS, *texts]]
    write_rows(path, rows)
    assert read_rows(path) == rows


@given(st.lists(st.lists(st.text('ab;, \t"\r\n\x00'), min_size=1)))
def test_csv_round_trips_text_without_formulas(rows):
    assert list(csv.reader(io.StringIO(format_csv(rows), ""))) == rows


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("text", ["a;=3+3", "a;=3+3;b", "a\t@SUM(1)", "a\n-1+cmd|x", 'a;"=1'])
def test_csv_has_no_formula_under_any_delimiter(delimiter, text):
    rows = csv.reader(io.StringIO(format_csv([[text, text]]), ""), delimiter=delimiter)
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]


def test_csv_keeps_phone_numbers_and_prose():
    cells = ["+44 20 7946", "+1 (555) 123-4567", "fine ;-)", "list:\n- one\n@anna"]
    assert next(csv.reader(io.StringIO(format_csv([cells]), ""))) == cells
    assert format_csv([["+44-20-7946"]]).startswith("'")


def test_terminal_output_escapes_control_characters():
    controller, terminal = os.openpty()
    write_rows(Path(os.ttyname(terminal)), [{"text": "\x1b[2J\x9b"}])
    output = b""
    while output.count(b"\n") < 2:
        output += os.read(controller, 1000)
    os.close(terminal)
    os.close(controller)
    assert rb"\x1b[2J\x9b" in output


def test_table_cells_keep_their_types(tmp_path):
    columns = {"id": [2**60 + 1, None], "day": [date(2020, 1, 2), None], "note": ["007", None]}
    table = pyarrow.table(columns | {"label": [[0.5], []]})
    examples = []
    for row in table.to_pylist():
        cells = tuple(
            (name, TypedCell.create(str(value), value, table[name].type))
            for name, value in row.items()
        )
        examples.append(Example("a", None, cells=cells))
    results = [(example, Prediction("a", "cat", 1.0, "ok")) for example in examples]
    for name in ("a.parquet", "a.jsonl"):
        write_predictions(results, get_table_columns(examples), tmp_path / name)
    expected = table.rename_columns({"label": "table_label"})
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet").select(range(4, 8)) == expected
    first, second = (list(row.values())[4:] for row in read_rows(tmp_path / "a.jsonl"))
    assert (first, second) == ([2**60 + 1, "2020-01-02", "007", [0.5]], [None, None, None, []])


def test_unsupported_suffix_is_rejected(tmp_path):
    with pytest.raises(ExemplaxError, match=r"--out.*\.xlsx"):
        write_rows(tmp_path / "a.xlsx", [])


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".tsv"])
def test_predict_and_embed_write_tables(exemplax, finished, photos, tmp_path, suffix):
    out = tmp_path / f"a{suffix}"
    exemplax("predict", finished.path, photos, "--out", out)
    rows, expected = read_rows(out), finished.model.predict(photos)
    assert list(rows[0]) == ["input", "label", "probability", "status"]
    assert [row["label"] for row in rows] == [prediction.label for prediction in expected]
    if suffix != ".tsv":
        assert [row["probability"] for row in rows] == [
            prediction.probability for prediction in expected
        ]
        exemplax("embed", finished.path, photos, "--out", out, "--overwrite")
        vectors = [row["embedding"] for row in read_rows(out)]
        np.testing.assert_array_equal(vectors, finished.model.embed(photos))
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(("command", "name"), [("predict", "a.csv"), ("embed", "a.npy")])
def test_second_writer_is_rejected(exemplax, finished, photos, tmp_path, command, name):
    arguments = [command, finished.path, photos, "--out", name, "--overwrite"]
    with ThreadPoolExecutor(1) as pool, open_row_writer(tmp_path / name, COLUMNS) as write_row:
        assert name in pool.submit(exemplax, *arguments, status=2).result()
        write_row({"text": "first"})
    assert read_rows(tmp_path / name) == [{"text": "first", "score": ""}]


def test_lock_follows_symlinks_and_leaves_no_files(tmp_path):
    (tmp_path / "link").symlink_to("new/a.csv")
    with ThreadPoolExecutor(1) as pool, lock_output(tmp_path / "new" / "a.csv"):
        with lock_output(tmp_path / "link"):  # reentrant: its exit must keep the lock
            pass
        error = pool.submit(write_rows, tmp_path / "link", []).exception()
    assert isinstance(error, OutputLockedError)
    assert [path.name for path in tmp_path.iterdir()] == ["link"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_full_disk_leaves_whole_rows(tmp_path, capsys, suffix):
    rows = [{"text": f"row {index}", "score": 0.5} for index in range(9000)]
    with pytest.raises(ExemplaxError, match=f"a{suffix}"), limit_file_size(1001):
        write_rows(tmp_path / f"a{suffix}", rows)
    if suffix == ".parquet":
        assert not list(tmp_path.iterdir())
        return
    partial = tmp_path / f"a{suffix}.partial"
    assert partial.read_bytes().endswith(b"\n")
    assert {float(row["score"]) for row in read_rows(partial)} == {0.5}


@pytest.mark.parametrize(("width", "name_length"), [(50, 1), (1, 200)])
def test_full_disk_keeps_array_and_index_aligned(tmp_path, capsys, width, name_length):
    rows = [(Embedding("x" * name_length, np.full(width, index), "ok"), []) for index in range(500)]
    with pytest.raises(ExemplaxError, match=r"a\.(npy|index)"), limit_file_size(30_001):
        write_embeddings(rows, width, tmp_path / "a.npy")
    assert np.load(tmp_path / "a.npy.partial")[:, 0].tolist() == list(range(128))
    assert (tmp_path / "a.npy.partial").stat().st_size == 128 + 128 * width * 4
    assert [row["status"] for row in read_rows(tmp_path / "a.index.csv.partial")] == ["ok"] * 128


def test_partial_array_is_readable_during_write(tmp_path):
    def generate_rows():
        for index in range(200):
            if index == 150:  # the state that SIGKILL would leave
                assert np.load(tmp_path / "a.npy.partial")[:, 0].tolist() == list(range(128))
            yield Embedding(str(index), np.full(3, index), "ok"), []

    write_embeddings(generate_rows(), 3, tmp_path / "a.npy")
    assert np.load(tmp_path / "a.npy").shape == (200, 3)


def test_interrupted_parquet_is_readable(tmp_path):
    def generate_rows():
        yield {"text": "a", "score": 1.0}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_rows(tmp_path / "a.parquet", generate_rows())
    assert read_rows(tmp_path / "a.parquet.partial") == [{"text": "a", "score": 1.0}]


def test_tagger_writes_spans_and_conll(exemplax, tmp_path):
    model = write_bert(tmp_path / "bert", "ForTokenClassification")
    config = json.loads((model / "config.json").read_text())
    config["id2label"] = {index: f"B-{label}" for index, label in config["id2label"].items()}
    (model / "config.json").write_text(json.dumps(config))
    text = "  a good film, not a bad one"
    (tmp_path / "a.csv").write_text(f'text,spans\n"{text}",mine\n,blank\n')
    (expected,) = load(model).predict([text])
    assert expected.spans

    for name in ("a.jsonl", "a.parquet"):
        exemplax("predict", model, "a.csv", "--out", name)
        row, blank_row = read_rows(tmp_path / name)
        assert row["spans"] == [span._asdict() for span in expected.spans]
        for span in row["spans"]:
            assert row["input"][span["start"] : span["end"]] == span["text"]
        assert (row["table_spans"], blank_row["spans"]) == ("mine", [])

    exemplax("predict", model, "a.csv", "--out", "a.conll")
    lines = (tmp_path / "a.conll").read_text().strip().splitlines()
    assert [tuple(line.split("\t")) for line in lines] == list(
        zip(expected.words, expected.labels, strict=True)
    )
