"""`predict`, `embed` and `evaluate`."""

import csv
import io
import json
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import write_photos
from sentences import write_bert

from exemplax.launch.commands.options import RuntimeOptions
from exemplax.train.pretrained.sources import ModelSource
from exemplax.train.tasks.images.predictor import ImageClassifier
from exemplax.train.tasks.text import encoder


@pytest.fixture
def new_photos(tmp_path):
    """One image of each class, and an unreadable file."""
    directory = write_photos(tmp_path / "new", count_per_class=1, first_seed=100)
    (directory / "bee" / "=broken.jpg").write_bytes(b"\xff\xd8\xff")
    return directory


@pytest.fixture(scope="module")
def text_classifier(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("models") / "bert", "ForSequenceClassification")


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def test_cli_finetune_then_predict(exemplax, photos, checkpoint, new_photos):
    stdout = exemplax("finetune", photos, "--from", checkpoint, "--test", new_photos)
    assert "Test accuracy 100.0%" in stdout
    exemplax("predict", "runs/photos-tiny", "new", "--out", "labels.csv")
    header, *rows = parse_csv(Path("labels.csv").read_text())
    assert header == ["input", "label", "probability", "status"]
    assert [(name, label, status == "ok") for name, label, _, status in rows] == [
        ("new/ant/100.png", "ant", True),
        ("new/bee/100.png", "bee", True),
        ("new/bee/=broken.jpg", "", False),
        ("new/fly/100.png", "fly", True),
    ]


def test_predict_keeps_table_rows_and_columns(exemplax, finished, new_photos):
    table_path = new_photos / "a.csv"
    table_path.write_text("id;Path;label\n=1+1;fly/100.png;x\n02;;y\n03;gone.png;z\n")
    header, *rows = parse_csv(exemplax("predict", finished.path, table_path))
    assert header == ["input", "label", "probability", "status", "id", "Path", "table_label"]
    assert [[row[1], *row[3:]] for row in rows] == [
        ["fly", "ok", "'=1+1", "fly/100.png", "x"],
        ["", "no path", "02", "", "y"],
        ["", "No such file or directory", "03", "gone.png", "z"],
    ]


def test_predict_keeps_columns_of_table_after_lines(exemplax, text_classifier):
    Path("a.txt").write_text("good\n" * 1500)
    Path("b.csv").write_text("id,text\n7,bad\n")
    stdout = exemplax("predict", text_classifier, "a.txt", "b.csv", "--text", "fine")
    header, *rows = stdout.splitlines()
    assert header.endswith("status,id,text")
    assert [row.partition(",ok,")[2] for row in rows[1499:]] == [",", "7,bad", ","]


def test_evaluate_prints_json_or_summary(exemplax, finished, new_photos):
    metrics = json.loads(exemplax("evaluate", finished.path, new_photos, "--json"))
    assert (metrics["examples"], metrics["accuracy"], metrics["unreadable"]) == (3, 1, 1)
    assert all(isinstance(value, int | float) for value in metrics.values())
    stdout = exemplax("evaluate", finished.path, new_photos)
    for expected in ("bee ", "43.9% to 100.0%", "baseline 33.3%"):
        assert expected in stdout


def test_embed_writes_array_and_index(exemplax, finished, new_photos):
    exemplax("embed", finished.path, new_photos, "--out", "vectors.npy")
    vectors = np.load("vectors.npy")
    assert np.isnan(vectors).all(1).tolist() == [False, False, True, False]
    np.testing.assert_allclose(vectors, finished.model.embed(new_photos), atol=1e-5)
    _, *rows = parse_csv(Path("vectors.index.csv").read_text())
    assert [status == "ok" for _, status in rows] == [True, True, False, True]


def test_output_needs_overwrite_and_never_replaces_input(exemplax, finished, new_photos, tmp_path):
    model = shutil.copytree(finished.path, tmp_path / "model")
    Path("old.csv").write_text("original")
    predict = ["predict", model, new_photos, "--out"]
    assert "--overwrite" in exemplax(*predict, "old.csv", status=2)
    assert Path("old.csv").read_text() == "original"
    for input_path in (new_photos / "ant" / "100.png", model / "config.toml"):
        content = input_path.read_bytes()
        assert "one of the inputs" in exemplax(*predict, input_path, "--overwrite", status=2)
        assert input_path.read_bytes() == content
    exemplax(*predict, "old.csv", "--overwrite")
    assert Path("old.csv").read_text().startswith("input,")


@pytest.mark.parametrize(
    ("argument", "input_name"),
    [("texts/a.txt.partial", "a.txt.partial"), ("texts/a.txt", "a.txt"), ("texts", "a.txt")],
)
def test_output_never_replaces_text_input(exemplax, text_classifier, argument, input_name):
    input_path = Path("texts", input_name)
    input_path.parent.mkdir()
    input_path.write_text("good\n")
    command = ["predict", text_classifier, argument, "--out", "texts/a.txt", "--overwrite"]
    assert "one of the inputs" in exemplax(*command, status=2)
    assert input_path.read_text() == "good\n"


@pytest.mark.parametrize("command", ["predict", "embed"])
def test_early_error_leaves_no_file(exemplax, text_classifier, tmp_path, command):
    Path("b.csv").write_text("id,other\n7,bad\n")
    assert "column" in exemplax(command, text_classifier, "b.csv", "--out", "out.npy", status=2)
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("predict words.vec --text cat", "embed or similar"),
        ("embed words.vec --text cat --per-word --out a.npy", "--per-word"),
        ("embed IMAGES a.png --per-word --out a.npy", "--per-word"),
        ("predict IMAGES", "--text"),
        ("predict IMAGES --text cat", "--text"),
        ("predict IMAGES a.png --beam 2", "--beam"),
        ("evaluate IMAGES a.png --beam 2", "--beam"),
    ],
)
def test_invalid_arguments_are_rejected_before_loading(
    exemplax, checkpoint, monkeypatch, command, expected
):
    Path("words.vec").write_text("1 2\ncat 1 0\n")
    monkeypatch.delattr(RuntimeOptions, "load_predictor")
    arguments = [checkpoint if argument == "IMAGES" else argument for argument in command.split()]
    assert expected in exemplax(*arguments, status=2)


@pytest.mark.parametrize("command", ["predict", "evaluate", "embed --out a.npy"])
def test_source_is_resolved_once(exemplax, finished, new_photos, monkeypatch, command):
    sources = []
    initialize = ModelSource.__init__

    def record_source(source, *arguments, **keywords):
        sources.append(source)
        initialize(source, *arguments, **keywords)

    monkeypatch.setattr(ModelSource, "__init__", record_source)
    name, *options = command.split()
    exemplax(name, finished.path, new_photos, *options)
    assert len(sources) == 1


def test_interruption_keeps_finished_rows_and_previous_output(
    exemplax, finished, photos, tmp_path, monkeypatch
):
    def interrupt_after_seven_rows(method):
        def iter_rows(*arguments):
            yield from islice(method(*arguments), 7)
            raise KeyboardInterrupt

        return iter_rows

    outputs = {"predict": "labels.csv", "embed": "vectors.npy"}
    for command, name in outputs.items():
        exemplax(command, finished.path, photos, "--out", name)
    contents = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    for method_name in ("iter_predictions", "iter_embeddings"):
        method = interrupt_after_seven_rows(getattr(ImageClassifier, method_name))
        monkeypatch.setattr(ImageClassifier, method_name, method)
    for command, name in outputs.items():
        exemplax(command, finished.path, photos, "--out", name, "--overwrite", status=130)

    assert all(Path(name).read_bytes() == content for name, content in contents.items())
    for name in ("labels.csv", "vectors.index.csv"):
        partial_lines = Path(f"{name}.partial").read_bytes().splitlines()
        assert partial_lines == contents[name].splitlines()[:8]
    np.testing.assert_array_equal(np.load("vectors.npy.partial"), np.load("vectors.npy")[:7])


@pytest.mark.parametrize("command", ["predict", "embed"])
def test_rows_are_written_before_all_texts_are_read(
    exemplax, text_classifier, monkeypatch, command
):
    Path("many.txt").write_text("it was a great film\n" * 3000)
    partial_path = Path("out.npy.partial")
    written_sizes = []
    iter_input_texts = encoder.iter_input_texts

    def iter_and_record_sizes(*arguments):
        for text in iter_input_texts(*arguments):
            written_sizes.append(partial_path.stat().st_size if partial_path.exists() else 0)
            yield text

    monkeypatch.setattr(encoder, "CHARACTERS_PER_CHUNK", 10_000)
    monkeypatch.setattr(encoder, "iter_input_texts", iter_and_record_sizes)
    exemplax(command, text_classifier, "many.txt", "--out", "out.npy")
    assert written_sizes[-1] > 0.8 * Path("out.npy").stat().st_size
