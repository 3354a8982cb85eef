"""Reading and writing word2vec, GloVe and fastText files, and saved models."""

import gzip
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exemplax.research.benchmarks.processes import run_peer_job
from exemplax.train import ExemplaxError, export, load
from exemplax.train.data.text.corpus import Vocabulary
from exemplax.train.tasks.vectors.predictor import WordVectors
from exemplax.train.tasks.vectors.tables import VectorCard, VectorTables
from exemplax.train.tasks.vectors.writing import WRITERS

WORDS = ["the", "café", "1", '"', "a\xa0b", "#", "NA"]
VECTORS = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
ROWS = [" ".join([word, *map(str, row)]) for word, row in zip(WORDS, VECTORS, strict=True)]
TEXT = "\n".join(["7 3", *ROWS, ""])
ENTRIES = [
    word.encode() + b" " + struct.pack("<3f", *vector)
    for word, vector in zip(WORDS, VECTORS, strict=True)
]
BINARY = b"7 3\n" + b"".join(ENTRIES)
UNSEEN = ["pears", "żółwik", "東京都", "🙂🙂", "straßen"]


def create_model(words):
    vectors = np.random.default_rng(0).normal(size=(len(words), 3)).astype(np.float32)
    vocabulary = Vocabulary(words, np.ones(len(words), int))
    return WordVectors(VectorTables(VectorCard(), vocabulary, {"inputs": vectors}))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", " \r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        (TEXT + "\n\n").encode("cp1252"),
        "\n".join(ROWS).encode(),
        "\n".join([*ROWS, "the 0 0 0"]).replace(" ", "\t").encode(),
        "\n".join(["word 0 1 2", *(row.replace(" ", "  ", 1) for row in ROWS)]).encode(),
        gzip.compress(TEXT.encode(), mtime=0),
        BINARY,
        b"\n".join([b"7 3", *ENTRIES, b""]),
        gzip.compress(BINARY, mtime=0),
    ],
)
def test_load_detects_format_from_content(tmp_path, content):
    file = tmp_path / "vectors"
    file.write_bytes(content)
    assert load(file).words == WORDS
    np.testing.assert_array_equal(load(file).vectors, VECTORS)


def test_embed_matches_words_despite_case_and_punctuation(tmp_path):
    file = tmp_path / "vectors"
    file.write_text("the 3 0\ncafe\u0301 0 3\nfell 3 3\n", "utf-8")
    assert load(file).embed(['"The café fell."', "The"]).tolist() == [[2, 2], [3, 0]]


def test_load_reads_words_with_spaces_or_truncated_utf8(tmp_path):
    file = tmp_path / "vectors"
    file.write_text("a 1 2\n. . . 3 4\nroute 66 5 6\n")
    assert load(file).words == ["a", ". . .", "route 66"]
    assert load(file).embed("route 66").tolist() == [[5, 6]]
    file.write_bytes(BINARY.replace("é".encode(), b"\xc3"))
    assert load(file).words[1] == "caf\\xc3"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.rsplit(" ", 1)[0].encode(), "line 8: .* 3 "),
        (TEXT.replace("7 3", "8 3").encode(), r" 8 vectors.* 7\b"),
        ("\n".join([*ROWS, "x 1 nan 2"]).encode(), "NaN.*: x"),
        (TEXT.replace("7 3", "7 2").encode(), " 2 numbers"),
        (BINARY[:-1], r" 7 vectors.* 6\b"),
        (BINARY.replace(b"7 3", b"6 3"), " 6 vectors"),
        (BINARY.replace(b"7 3", b"7 99999999999"), "word2vec, GloVe"),
        (b"", "word2vec, GloVe"),
        (b"Dear reader,\n", "word2vec, GloVe"),
        (b"\x89PNG\0\0", "word2vec, GloVe"),
        (pickle.dumps({}), "pickle"),
    ],
)
def test_load_rejects_invalid_file(tmp_path, content, message):
    file = tmp_path / "vectors.bin"
    file.write_bytes(content)
    with pytest.raises(ExemplaxError, match=f"vectors.bin.*{message}"):
        load(file)


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters=" "), min_size=1),
        min_size=1,
        unique=True,
    ),
    st.sampled_from(list(WRITERS)),
)
def test_export_round_trips_exactly(tmp_path_factory, words, format):
    file = export(create_model(words), format=format, out=tmp_path_factory.mktemp("out") / "file")
    assert load(file).words == words
    np.testing.assert_array_equal(load(file).vectors, create_model(words).vectors)


def test_export_replaces_spaces_without_creating_duplicates(tmp_path, capsys):
    export(create_model(["new york", "a"]), format="fasttext", out=tmp_path / "a")
    export(load(tmp_path / "a"), format="word2vec-text", out=tmp_path / "b")
    assert [load(tmp_path / name).words[0] for name in "ab"] == ["new york", "new_york"]
    assert "'new york'" in capsys.readouterr().err
    with pytest.raises(ExemplaxError, match=r"'new york'.*--format fasttext"):
        export(create_model(["new york", "new_york"]), format="word2vec-binary", out=tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_fasttext_file_keeps_ngrams_and_detects_truncation(vector_run, tmp_path):
    model = vector_run("fasttext", buckets=5000).model
    file = export(model, format="fasttext", out=tmp_path / "model.bin")
    words = model.words + UNSEEN
    np.testing.assert_allclose(load(file).embed(words), model.embed(words), atol=1e-6)
    assert model.similar("żółwik", top=1)[0].word == "żółw"
    content = file.read_bytes()
    for length in (20, 200, len(content) // 2, len(content) - 1):
        file.write_bytes(content[:length])
        with pytest.raises(ExemplaxError, match=r"model\.bin.*truncated"):
            load(file)


def test_load_reads_saved_format_1():
    directory = Path(__file__).with_name("format-1")
    model = load(directory / "fasttext")
    expected = json.loads((directory / "vectors.json").read_bytes())
    assert "pears" not in model
    np.testing.assert_allclose(model.embed(list(expected)), list(expected.values()), atol=1e-6)


@pytest.mark.slow
def test_files_interoperate_with_gensim_and_fasttext(vector_run, corpus, peer_python, tmp_path):
    run_peer_job(
        peer_python, "gensim_vectors.write_reference_files", corpus=corpus, directory=tmp_path
    )
    peer_files = {
        "gensim.txt": "word2vec-text",
        "gensim.bin": "word2vec-binary",
        "gensim-fasttext.bin": "gensim-fasttext",
        "fasttext.bin": "fasttext",
    }
    cases = [
        (load(tmp_path / name), tmp_path / name, reader) for name, reader in peer_files.items()
    ]
    for model in (vector_run("fasttext", buckets=5000).model, vector_run("cbow").model):
        for reader in peer_files.values():
            file = export(
                model, format=reader.removeprefix("gensim-"), out=tmp_path / f"{len(cases)}.bin"
            )
            cases.append((model, file, reader))
    jobs = []
    for model, file, reader in cases:
        has_ngrams = "fast" in reader and model.tables.card.ngrams
        words = model.words + UNSEEN if has_ngrams else model.words
        jobs.append({"file": file, "reader": reader, "words": words})
    actual = run_peer_job(peer_python, "gensim_vectors.look_up_vectors", jobs=jobs).result[
        "vectors"
    ]
    for (model, *_), job, vectors in zip(cases, jobs, actual, strict=True):
        np.testing.assert_allclose(
            np.nan_to_num(model.embed(job["words"])), vectors, atol=1e-5, err_msg=str(job)
        )
