"""Parallel text in aligned files and in tables."""

import gzip
import json

import numpy as np
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from sentences import create_reviews
from table_files import (
    write_csv,
)

from exemplax.train import ExemplaxError
from exemplax.train.config.parsing import parse_settings
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.text.pairs import read_pairs, read_sources
from exemplax.train.tasks.text.packing import pack_best_fit

PAIRS = [("Größe, bitte.", "Size, please."), ('"Ja", sagt er.', '"Yes", he says.'), ("Geh!", "Go!")]
REVIEWS = [f"{text} {index}" for index, (text, _) in enumerate(create_reviews(60))]
TEXTS = [f"this is review number {index}" for index in range(12)]
REVIEW_LABELS = ["cat", "dog"] * 6
ROWS = list(zip(TEXTS, REVIEW_LABELS, strict=True))


@pytest.fixture
def read_files(tmp_path):
    """Write `files`, except those whose content is None, and return their pairs."""

    def write_and_read(files, **settings):
        for name, content in files.items():
            if content is not None:
                (tmp_path / name).write_bytes(
                    content.encode() if isinstance(content, str) else content
                )
        options = parse_settings(settings).read_options
        pairs = read_pairs([tmp_path / name for name in files], options)
        return list(zip(pairs.sources, pairs.targets, strict=True))

    return write_and_read


def format_rows(separator, header, quoted=False):
    def format_cell(text):
        return '"' + text.replace('"', '""') + '"' if quoted else text

    return header + "".join(separator.join(map(format_cell, pair)) + "\n" for pair in PAIRS)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.removesuffix("\n"),
        lambda text: text + "\n \n",
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", " \t").encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_read_pairs_accepts_encodings_and_line_endings(read_files, encode):
    german, english = ("".join(f"{line}\n" for line in side) for side in zip(*PAIRS, strict=True))
    assert read_files({"a.de": encode(german), "a.en": english}) == PAIRS


@pytest.mark.parametrize("control", ["\r", "\u2028", "\u2029", "\x85", "\x0b", "\x0c", "\x1e"])
def test_read_pairs_splits_lines_only_at_line_feeds(read_files, control):
    files = {"a.de": f"1{control}a\n\n3\n4\n", "a.en": f"1\n2\n3{control}b\n4{control}\n"}
    assert read_files(files) == [("1 a", "1"), ("", "2"), ("3", "3 b"), ("4", "4")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", format_rows("\t", "")),
        ("a.txt", format_rows("\t", "German\tEnglish\n")),
        ("a.csv", format_rows(",", "de,en\n", quoted=True)),
        ("a.csv", format_rows(";", "Our pairs\n\nSource;Target\n", quoted=True)),
        ("a.csv", format_rows(",", "", quoted=True)),
        (
            "a.tsv",
            "id\ttarget\tsource\n"
            + "".join(f"7\t{target}\t{source}\n" for source, target in PAIRS),
        ),
        ("a.tsv", format_rows("\t", "").replace(", bitte", ",\rbitte")),
        (
            "b.jsonl",
            "".join(
                json.dumps({"translation": {"de": source, "en": target}}) + "\n"
                for source, target in PAIRS
            ),
        ),
        (
            "a.jsonl",
            "".join(json.dumps({"de": source, "en": target}) + "\n" for source, target in PAIRS),
        ),
    ],
)
def test_read_pairs_from_table(read_files, name, content):
    assert read_files({name: content}) == PAIRS


def test_read_pairs_from_workbook_and_selected_columns(read_files, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for number, pair in enumerate([("Deutsch", "Englisch"), *PAIRS]):
            sheet.write_row(number + 1, 1, pair)
    assert read_files({"a.xlsx": None}) == PAIRS
    assert read_files({"a.xlsx": None}, text_column=["englisch", "deutsch"]) == [
        pair[::-1] for pair in PAIRS
    ]
    assert read_files({"b.txt": "Go.\tGeh.\tCC-BY 2.0\n"}, text_column=["2", "1"]) == [
        ("Geh.", "Go.")
    ]


def test_read_pairs_skips_first_row_only_if_it_names_languages(read_files):
    assert read_files({"a.tsv": "Guten Morgen\tGood morning\nGeh!\tGo!\n"})[0][0] == "Guten Morgen"
    assert read_files({"a.tsv": "Latin\tEnglish\ncanis\tdog\n"}) == [("canis", "dog")]


@pytest.mark.parametrize("header", ["", "de\ten\n", "Source\tTarget\n"])
def test_read_sources_takes_source_column_of_pair_table(tmp_path, header):
    file = tmp_path / "a.tsv"
    file.write_text(format_rows("\t", header), "utf-8")
    assert [row.texts for row in read_sources([file], parse_settings().read_options)] == [
        pair[:1] for pair in PAIRS
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.de": "x\n" * 100, "a.en": "y\n" * 99}, r"a\.de.* 100 .*a\.en.* 99"),
        ({"a.de": "Ja, gut.\nNein, danke.\n"}, r"a\.de.*--data-format text"),
        ({"a.de": "x\n\n", "a.en": "\ny\n"}, r"a\.de to .*a\.en"),
        ({"a.csv": "de,en,fr\nJa.,Yes.,Oui.\n"}, "--text-column"),
        ({"a.csv": "Ja.,Yes.\nGeh!,Go!\nGut, ja.,Fine.\n"}, r"a\.csv, line 3: 3 .* 2 "),
        (
            {"a.csv": "Ja.,Yes.\n" * 9 + '"Halt" sagt er.,Stop.\nA.,B.\n'},
            r"a\.csv, line 10: .*quote",
        ),
        ({"de.csv": "Ja, gut.\n", "en.csv": "Yes, fine.\n"}, "--data-format text"),
        ({"a.de": b"\0\1\2\n", "a.en": "y\n"}, r"a\.de.*text"),
    ],
)
def test_read_pairs_rejects_invalid_files(read_files, files, message):
    with pytest.raises(ExemplaxError, match=message):
        read_files(files)


def test_pair_table_header_is_not_data(tmp_path):
    rows = [(text, text.split()[-2]) for text in REVIEWS]
    path = write_csv(tmp_path / "a.csv", [("article", "summary"), *rows])
    assert read_pairs(path, ReadOptions()).sources == REVIEWS


def test_read_pairs_keeps_row_that_has_a_column_name(tmp_path):
    rows = [("dog", "chien"), ("body", "corps"), ("sun", "soleil")]
    pairs = read_pairs(write_csv(tmp_path / "a.tsv", rows, "\t"), ReadOptions())
    assert pairs.sources == ["dog", "body", "sun"]


def test_pair_table_reports_rows_above_its_header(tmp_path, capsys):
    read_pairs(write_csv(tmp_path / "a.csv", [("Title",), ("de", "en"), *ROWS]), ReadOptions())
    assert "a.csv line 1" in capsys.readouterr().err


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 30)), min_size=1, max_size=60))
def test_best_fit_packs_each_pair_once_within_both_lengths(sizes):
    sizes = np.array(sizes)
    members = pack_best_fit(np.arange(len(sizes)), sizes, (20, 30), 4)
    assert sorted(members.items) == list(range(len(sizes)))
    assert members.sizes.max() <= 4
    assert (np.add.reduceat(sizes[members.items], members.starts[:-1]) <= (20, 30)).all()
