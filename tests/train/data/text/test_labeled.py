"""Labeled texts in tables, lines, directories and memory."""

import csv
import gzip
import io
import json

import pyarrow.parquet
import pytest
import xlsxwriter
from sentences import create_reviews

from exemplax.train import ExemplaxError, Settings, check
from exemplax.train.data.text.labeled import read_labeled_texts

SPECIAL_ROWS = [
    ("café, “crème”", "NA"),
    ('he said "no"; twice', "01"),
    ("null", "1"),
    ("=1+1", "None"),
]
REVIEWS = [f"{text} {index}" for index, (text, _) in enumerate(create_reviews(60))]


def read_examples(path, **settings):
    listing = read_labeled_texts([path], Settings(**settings).read_options)
    return [
        (example.words or example.texts[0], example.tags or example.label)
        for example in listing.examples
    ]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")],
)
def test_read_labeled_texts_accepts_separators_and_encodings(tmp_path, separator, encoding, end):
    text = io.StringIO()
    rows = [["Survey"], [], [" Text", "LABEL "], *SPECIAL_ROWS[:2], ["", ""], *SPECIAL_ROWS[2:]]
    csv.writer(text, delimiter=separator, lineterminator=end).writerows(rows)
    for name in ("a.csv", "a.txt"):
        (tmp_path / name).write_bytes(text.getvalue().encode(encoding))
        assert read_examples(tmp_path / name) == SPECIAL_ROWS


def test_read_labeled_texts_from_workbook_json_and_parquet(tmp_path):
    records = [{"text": text, "label": label} for text, label in SPECIAL_ROWS]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"strings_to_formulas": False}) as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate([("Survey",), ("text", "label"), *SPECIAL_ROWS]):
            sheet.write_row(2 * number, 1, row)
    assert [read_examples(path) for path in tmp_path.iterdir()] == [SPECIAL_ROWS] * 3


def test_read_labeled_texts_keeps_unmatched_quote_and_long_cell(tmp_path):
    rows = [(f"text {index}", "ab"[index % 2]) for index in range(100)]
    rows[2], rows[3] = ('"opens a quote', "a"), ("long " * 40_000 + "cell", "b")
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "\n".join(map("\t".join, rows)))
    assert read_examples(tmp_path / "a.tsv") == rows
    csv.field_size_limit(2**17)  # Python's own
    (tmp_path / "a.csv").write_text("text,label\n" + "\n".join(map(",".join, rows[3:])))
    assert read_examples(tmp_path / "a.csv") == rows[3:]


def test_empty_texts_and_labels_are_counted(tmp_path, capsys):
    (tmp_path / "a.csv").write_text('text,label\nfine,a\n ,a\nno label,\n"two\nlines",b\n')
    assert len(check(tmp_path / "a.csv").examples) == 2
    log = capsys.readouterr().err
    assert "1 (no text): a.csv line 3" in log
    assert "1 (no label): a.csv line 4" in log


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("review,stars\nfine,1\n", "'review', 'stars'.*--text-column"),
        (
            "text,label\n" + "".join(f"t{n},{n / 7:.3f}\n" for n in range(99)),
            "--task classification",
        ),
        ("text,label\n" + "".join(f"t{n},{n * n}\n" for n in range(99)), "--task classification"),
        ("text,label\na,x\nb,y\nc,x;y\n", "--label-separator"),
        ("text,label\na,x\nb,x\n", "one class"),
    ],
)
def test_check_rejects_table_without_usable_labels(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(ExemplaxError, match=message):
        check(tmp_path / "a.csv")


@pytest.mark.parametrize("line", ["{1} {0}", "{1}\t{0}", "__label__{1} {0}", "  {1}   {0} \r"])
def test_read_labeled_lines(tmp_path, line):
    text = "\n".join(line.format(*pair) for pair in create_reviews(20)) + "\n\n"
    (tmp_path / "a.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    assert read_examples(tmp_path / "a.gz") == create_reviews(20)


def test_fasttext_lines_can_be_multi_label(tmp_path):
    (tmp_path / "a").write_text("__label__b __label__a one\n__label__a two\n")
    assert read_examples(tmp_path / "a") == [("one", ("a", "b")), ("two", ("a",))]


def test_class_directories_give_one_text_per_file(tmp_path):
    for number, (text, label) in enumerate(create_reviews(12)):
        directory = tmp_path / ("train" if number < 8 else "test") / label
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{number}.txt").write_text(text + "\n")
    data = check(tmp_path)
    assert sorted((example.texts[0], example.label) for example in data.examples) == sorted(
        create_reviews(12)
    )
    assert len(data.test) == 4


def test_trailing_tab_does_not_change_label_delimiter(tmp_path):
    pairs = [*create_reviews(30), ("the film\twas great", "good")]
    (tmp_path / "a.txt").write_text("".join(f"{label} {text}\t\n" for text, label in pairs))
    assert read_examples(tmp_path / "a.txt") == pairs


@pytest.mark.parametrize("delimiter", [",", ";", "|", ", "])
def test_labeled_lines_with_punctuation_after_label(tmp_path, delimiter):
    rows = [("neg" if index % 2 else "pos", f"{text}, truly") for index, text in enumerate(REVIEWS)]
    path = tmp_path / "a.txt"
    path.write_text("\n".join(map(delimiter.join, rows)))
    assert [(example.label, example.texts[0]) for example in check(path).examples] == rows


def test_check_reads_memory_and_headerless_table(tmp_path):
    texts, labels = zip(*create_reviews(30), strict=True)
    (tmp_path / "a.tsv").write_text(
        "".join(f"{label}\t{text}\n" for text, label in create_reviews(30))
    )
    words = [(text.split(), label) for text, label in create_reviews(30)]
    for data in (zip([None, *texts], ["bad", *labels], strict=True), tmp_path / "a.tsv", words):
        assert [
            (example.texts[0], example.label) for example in check(data).examples
        ] == create_reviews(30)
    assert check([(("a", "b"), ("X", "Y")), (("c",), ("X",))]).examples[0].words == ("a", "b")


def test_split_keeps_case_duplicates_together():
    reviews = create_reviews(60)
    data = check([*reviews, *((text.upper(), label) for text, label in reviews)])
    train = {data.examples[index].texts[0].lower() for index in data.train}
    valid = {data.examples[index].texts[0].lower() for index in data.valid}
    assert valid
    assert not train & valid
