"""Reading, tokenizing and counting a corpus."""

import gzip
import os
import threading
import unicodedata
from collections import Counter
from pathlib import Path

import pytest

from exemplax.train import ExemplaxError, Settings, check
from exemplax.train.data.sources.items import convert_paths
from exemplax.train.data.text.corpus import Corpus
from exemplax.train.data.text.tokenization import Tokenizer
from exemplax.train.data.text_file import TextFile

LINES = ["the café is open", "", "déjà vu at the café", "the end"]
TEXT = "\n".join(LINES) + "\n"


def read_corpus_lines(data, **settings):
    corpus = Corpus(convert_paths(data), Settings(**settings))
    lines = [[] for _ in range(corpus.line_count)]
    for word, line in corpus.read_tokens(0, corpus.token_count):
        lines[line].append(corpus.full_vocabulary.words[word])
    assert dict(
        zip(corpus.full_vocabulary.words, corpus.full_vocabulary.counts, strict=True)
    ) == Counter(word for line in lines for word in line)
    return [" ".join(line) for line in lines]


@pytest.mark.parametrize("block_bytes", [3, 2**21])
@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.rstrip().encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", "\r").encode("cp1252"),
        TEXT.replace(" ", " \t\xa0").encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
        gzip.compress(TEXT.encode(), mtime=0),
    ],
)
def test_corpus_accepts_encodings_and_line_endings(tmp_path, monkeypatch, content, block_bytes):
    monkeypatch.setattr("exemplax.train.data.text_file.BLOCK_BYTES", block_bytes)
    file = tmp_path / "corpus.txt"
    file.write_bytes(content)
    assert read_corpus_lines(file) == LINES


def test_corpus_reads_directories_tables_iterables_and_pipes(tmp_path, capsys):
    (tmp_path / "all" / "b").mkdir(parents=True)
    (tmp_path / "all" / "a.txt").write_text("\n".join(LINES[:3]), "utf-8")
    (tmp_path / "all" / "b" / "c.txt.gz").write_bytes(gzip.compress(LINES[3].encode()))
    (tmp_path / "all" / "photo.png").write_bytes(b"\x89PNG\0\0")
    assert read_corpus_lines(tmp_path / "all") == LINES
    assert "photo.png" in capsys.readouterr().err
    rows = "".join(
        f'{index};"{line.replace(" at ", chr(10) + "at ")}"\n' for index, line in enumerate(LINES)
    )
    table = tmp_path / "table.csv"
    table.write_text(f"id;Review\n{rows}", "utf-8")
    assert read_corpus_lines([str(table)], text_column="review") == LINES
    assert (
        read_corpus_lines(LINES)
        == read_corpus_lines(iter(LINES))
        == read_corpus_lines(map(str.split, LINES))
        == LINES
    )
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=(TEXT, "utf-8")).start()
    assert read_corpus_lines(pipe) == LINES


def test_corpus_keeps_empty_records_and_skips_non_text_files(tmp_path):
    (tmp_path / "a.csv").write_text('word\nbank\n""\nWord\n')
    (tmp_path / "b.jsonl").write_text('{"text": null, "n": null}\n{"text": ["a", "b\'s"]}\n')
    (tmp_path / "c.csv").write_text("id,year\n1,1999")
    (tmp_path / "run").mkdir()
    for name in ("run.json", "config.toml"):
        (tmp_path / "run" / name).write_text("{}")
    assert read_corpus_lines(tmp_path) == ["bank", "", "Word", "", "a b's"]


def test_corpus_strips_punctuation_unless_pretokenized():
    assert read_corpus_lines(['"Don\'t," said Zoë-Ann; then: 3.5 🙂!'], lowercase=True) == [
        "don't said zoë-ann then 3.5 🙂"
    ]
    assert read_corpus_lines(["<unk> of the u.s. , N $ ."]) == ["<unk> of the u.s. , N $ ."]
    assert read_corpus_lines(["a, b!"], tokenizer="whitespace") == ["a, b!"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([" ", ""], "memory"),
        ([], "the data"),
        (["each word here occurs once"], "min_count=2.*--min-count"),
        (["a", "b"] * 9, "one word"),
        ([__file__, "part3"], "part3"),
        ("the cat sat", "'the cat sat'.*list"),
        (["missing.txt"], r"missing\.txt"),
        ([[1, 2]], r"\[1, 2\]"),
        ([None], "None"),
    ],
)
def test_check_rejects_unusable_corpus(data, message):
    with pytest.raises(ExemplaxError, match=message):
        check(data, model="skipgram")


def test_corpus_rejects_truncated_gzip(tmp_path):
    file = tmp_path / "a.gz"
    file.write_bytes(gzip.compress(TEXT.encode())[:-9])
    with pytest.raises(ExemplaxError, match=r"a\.gz"):
        read_corpus_lines(Path(file))


def test_tokenizer_keeps_combining_marks_and_unicode_16_pictographs():
    words = Tokenizer("words")("हिन्दी, ★ ♞\x1fit's\n\n★²\n")
    assert [words.distinct[code] for code in words.codes] == ["हिन्दी", "★", "♞", "it's", "★"]
    assert words.lines.tolist() == [0, 0, 0, 0, 2]


@pytest.mark.parametrize(
    "text",
    ["Il prezzo è alto", "Il film è più bello, però è lungo", "Il va à Paris", "Based on Brontë"],
)
def test_sparse_accents_are_windows_1252(tmp_path, text):
    path = tmp_path / "a.txt"
    path.write_bytes(f"{text}\n".encode("cp1252") * 20)
    assert set(TextFile(path).iter_lines()) == {text}
