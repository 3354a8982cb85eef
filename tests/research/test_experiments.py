"""Every experiment at its quick size, and the download of public data."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from helpers import create_topic_lines, write_photos
from sentences import create_numeral_pairs

from exemplax.research.experiments import EXPERIMENTS, regularization, reproduce
from exemplax.research.experiments.animals import ANIMALS
from exemplax.research.experiments.base import ExperimentConfig, ExperimentResult
from exemplax.research.experiments.corpora import download_file, fetch_dataset
from exemplax.train import ExemplaxError

# These have claims that are comparable at the quick size.
SMALL_EXPERIMENTS = ("perceptron", "gradients", "convolution", "connectivity", "dropout")
PRETRAINED_EXPERIMENTS = ("transfer", "strategies", "senses")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Synthetic data under the names of the published files."""
    directory = tmp_path_factory.mktemp("data")
    write_photos(directory / "nested" / "animals", 8, ANIMALS)
    files = {f"ptb.{split}.txt": create_topic_lines(200) for split in ("train", "valid", "test")}
    german, english = zip(*create_numeral_pairs(100), strict=True)
    for split in ("train", "val", "test_2016_flickr"):
        files |= {f"{split}.de": german, f"{split}.en": english}
    files["questions-words.txt"] = [
        ": tools",
        "hammer saw drill file",
        ": gram1",
        "apple pear plum grape",
    ]
    files["gcide.dict.dz"] = create_topic_lines()
    for name, lines in files.items():
        (directory / name).write_text("\n".join(lines) + "\n", "utf-8")
    return directory


@pytest.mark.parametrize(
    "name",
    [
        name if name in SMALL_EXPERIMENTS else pytest.param(name, marks=pytest.mark.slow)
        for name in EXPERIMENTS
    ],
)
def test_experiment_gives_verdicts_and_figure(exemplax, data_directory, tmp_path, request, name):
    if name in PRETRAINED_EXPERIMENTS:
        request.getfixturevalue("real_data")
    command = ["reproduce", name, "--quick", "--data-dir", data_directory, "--out", "results"]
    _, *rows = exemplax(*command).splitlines()
    verdicts = ("agrees", "not comparable") if name in SMALL_EXPERIMENTS else "not comparable"
    assert rows
    assert all(row.endswith(verdicts) for row in rows)
    # With Glorot initialization, the gradient does not vanish through tanh.
    expected_disagreements = 1 if name == "gradients" else 0
    assert sum(row.endswith("disagrees") for row in rows) == expected_disagreements
    assert "<svg" in (tmp_path / "results" / f"{name}.html").read_text()


def test_reproduce_lists_experiments(exemplax):
    _, *rows = exemplax("reproduce").splitlines()
    assert [row.split()[0] for row in rows] == list(EXPERIMENTS)


def test_reproduce_accepts_british_spelling(tmp_path, monkeypatch):
    expected = ExperimentResult([], [])
    monkeypatch.setattr(regularization, "run_experiment", lambda config: expected)
    assert reproduce("regularisation", out=tmp_path) is expected
    assert (tmp_path / "regularisation.html").exists()


def test_reproduce_rejects_invalid_arguments(exemplax, tmp_path):
    assert "'dropout'" in exemplax("reproduce", "dropuot", status=2)
    assert "bear, elephant" in exemplax("reproduce", "transfer", status=2)
    (tmp_path / "dropout.html").write_text("original")
    assert "--overwrite" in exemplax("reproduce", "dropout", "--out", ".", status=2)


def test_files_with_other_checksums_are_not_comparable(data_directory, tmp_path):
    dataset = fetch_dataset("ptb", ExperimentConfig(False, tmp_path, data_directory))
    assert dataset.get_verdict(True) is None


def test_download_file_keeps_only_verified_content(tmp_path):
    content = b"one two\n"
    checksum = hashlib.sha256(content).hexdigest()[:32]
    path = tmp_path / "cache" / "words.txt"
    (tmp_path / "valid.gz").write_bytes(gzip.compress(content))
    (tmp_path / "truncated.gz").write_bytes(gzip.compress(content)[:-9])
    (tmp_path / "login").write_bytes(b"<html>Sign in")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name, cause in (("truncated.gz", "ended"), ("login", "checksum"), ("missing", "404")):
            with pytest.raises(ExemplaxError, match=f"{name}.*{cause}.*--data-dir"):
                download_file(f"{url}/{name}", checksum, path)
            assert not path.parent.exists()
        assert download_file(f"{url}/valid.gz", checksum, path).read_bytes() == content
        assert download_file(f"{url}/missing", checksum, path) == path
        server.shutdown()
