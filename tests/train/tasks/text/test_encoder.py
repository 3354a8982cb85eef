"""Prediction, embedding and evaluation with classifiers, taggers and imported encoders."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from sentences import (
    TINY_SETTINGS,
    compute_reference_bert_states,
    create_reviews,
    create_tagged_sentences,
    write_bert,
)

from exemplax.train import ExemplaxError, check, fit, load

CNN = TINY_SETTINGS | {"model": "text-cnn", "filters": 8, "learning_rate": 0.02, "dropout": 0.1}
LSTM = TINY_SETTINGS | {"model": "text-lstm", "hidden": 16, "learning_rate": 0.02, "dropout": 0.1}


@pytest.fixture(scope="module")
def classifier_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifier")
    return fit(create_reviews(), test=create_reviews(40, 1), out=directory, **CNN)


@pytest.fixture(scope="module")
def tagger_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tagger")
    test_data = create_tagged_sentences(40, 1)
    return fit(create_tagged_sentences(300), test=test_data, out=directory, **LSTM)


@pytest.fixture(scope="module")
def bert_classifier(tmp_path_factory):
    return load(write_bert(tmp_path_factory.mktemp("head") / "bert", "ForSequenceClassification"))


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def test_predict_table_keeps_rows_and_escapes_formulas(classifier_run, exemplax, tmp_path):
    assert classifier_run.metrics["test"]["accuracy"] > 0.95
    (tmp_path / "a.csv").write_text("id;Review\n1;=a lovely film\n02; \n3;it was dull and poor\n")
    output = exemplax("predict", classifier_run.path, "a.csv", "--text-column", "review")
    header, *rows = parse_csv(output)
    assert header == ["input", "label", "probability", "status", "id", "Review"]
    assert [[row[0], row[1], *row[3:5]] for row in rows] == [
        ["'=a lovely film", "good", "ok", "1"],
        ["", "", "no text", "02"],
        ["it was dull and poor", "bad", "ok", "3"],
    ]


def test_predict_excludes_line_label_from_text(classifier_run, exemplax, tmp_path):
    (tmp_path / "a.txt").write_text("good\ta poor dull film\n\ngood\tsuperb\n")
    _, *rows = parse_csv(exemplax("predict", classifier_run.path, "a.txt"))
    assert [(row[0], row[4]) for row in rows] == [
        ("a poor dull film", "good"),
        ("", ""),
        ("superb", "good"),
    ]
    metrics = json.loads(exemplax("evaluate", classifier_run.path, "a.txt", "--json"))
    assert metrics["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("file_name", "content", "expected"),
    [
        ("a.txt", "very good\nnot good\n\nso bad\n", ["very good", "not good", "", "so bad"]),
        ("a.txt", "good acting\nbad reviews\n", ["good acting", "bad reviews"]),
        ("a.txt", "__label__a one\ntwo __label__b\nnot so", ["one", "two", "not so"]),
        ("a.csv", "text\nfine\n\npoor\n\n", ["fine", "", "poor"]),
        ("a.tsv", 'text\nfine, yes\n"two\nlines"\n', ["fine, yes", "two\nlines"]),
        ("a.txt", "", []),
    ],
)
def test_predict_reads_one_input_per_row(classifier_run, tmp_path, file_name, content, expected):
    (tmp_path / file_name).write_text(content)
    predictions = classifier_run.model.predict(tmp_path / file_name)
    assert [prediction.input for prediction in predictions] == expected


def test_predict_reads_every_line_of_pipe(classifier_run):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, b"lovely\ndull\n")
    os.close(write_descriptor)
    with os.fdopen(read_descriptor):
        predictions = classifier_run.model.predict(Path(f"/dev/fd/{read_descriptor}"))
    assert [prediction.input for prediction in predictions] == ["lovely", "dull"]


def test_evaluate_selects_test_directory(classifier_run, tmp_path):
    for index, (text, label) in enumerate(create_reviews(6)):
        directory = tmp_path / ("train" if index < 4 else "test") / label
        directory.mkdir(parents=True, exist_ok=True)
        (directory / str(index)).write_text(text)
    assert classifier_run.model.evaluate(tmp_path)["examples"] == len(check(tmp_path).test) == 2


def test_evaluate_matches_labels_by_name_and_counts_leakage(classifier_run):
    metrics = classifier_run.model.evaluate([*create_reviews()[::-1], ("lovely", "other")])
    assert (metrics["trained_on"], metrics["unknown_labels"]) == (96, 1)
    assert metrics["recall/bad"] > 0.9


def test_embedding_width_matches_each_layer(classifier_run):
    model = classifier_run.model
    assert model.get_embedding_width(model.layers[0]) == CNN["dim"]
    assert model.embed(["superb", ""], layer=model.layers[0]).shape == (2, CNN["dim"])


def test_copied_model_directory_is_complete(classifier_run, tmp_path):
    directory = shutil.copytree(classifier_run.path / "checkpoints" / "best", tmp_path / "copy")
    assert load(directory).predict("superb") == classifier_run.model.predict("superb")
    (directory / "words.json").write_text("{")
    with pytest.raises(ExemplaxError, match=str(directory)):
        load(directory)


def test_saved_config_reopens_run_unless_data_changed(classifier_run):
    arguments = {"test": create_reviews(40, 1), "out": classifier_run.path}
    recipe = classifier_run.path / "config.toml"
    assert fit(create_reviews(), recipe=recipe, **arguments).metrics == classifier_run.metrics
    with pytest.raises(ExemplaxError, match=r"train data.*120 texts"):
        fit(create_reviews(121), **arguments, **CNN)


def test_tagger_predicts_spans(tagger_run):
    assert tagger_run.metrics["test"]["span_f1"] > 0.9
    first, second = tagger_run.model.predict(["we saw anna chen and boris", "anna, we saw."])
    assert [span[:4] for span in first.spans] == [
        (7, 16, "anna chen", "person"),
        (21, 26, "boris", "person"),
    ]
    assert second.words == ("anna", ",", "we", "saw", ".")


def test_tagger_writes_and_evaluates_conll(tagger_run, exemplax, tmp_path):
    (tmp_path / "a.txt").write_text("we\nsaw\nanna\n\nit\nwas\n")
    exemplax("predict", tagger_run.path, "a.txt", "--out", "a.conll")
    expected = "we\tO\nsaw\tO\nanna\tB-person\n\nit\tO\nwas\tO\n\n"
    assert (tmp_path / "a.conll").read_text() == expected
    assert "F1 100.0%" in exemplax("evaluate", tagger_run.path, "a.conll")


def test_bert_embeddings_match_reference_across_windows(tmp_path):
    directory = write_bert(tmp_path / "bert")
    model = load(directory, precision="float32")
    tensors = load_file(directory / "model.safetensors")
    short_text, long_text = "We saw FILMS.", "the " * 20 + "plot " * 20
    windows = [[2, 15, 16, 8, 5, 6, 3], [2, *[7] * 20, 3], [2, *[11] * 20, 3]]
    short_states, *long_states = (compute_reference_bert_states(tensors, ids) for ids in windows)

    vectors = model.embed([short_text, "", long_text])
    expected = [short_states.mean(0), np.mean(long_states, (0, 1))]
    np.testing.assert_allclose(vectors[[0, 2]], expected, atol=2e-5)
    assert np.isnan(vectors[1]).all()
    word_vectors = model.embed_words(short_text)[0].vectors
    np.testing.assert_allclose(word_vectors, short_states[[1, 2, 3, 5]], atol=2e-5)


def test_imported_head_keeps_label_order_and_accepts_indices(bert_classifier):
    assert bert_classifier.labels == ("no", "maybe")
    assert bert_classifier.evaluate([("it", "0"), ("we", "1"), ("a", "1")])["examples/maybe"] == 2


def test_predict_compiles_three_programs_for_any_length_and_count(bert_classifier, caplog):
    bert_classifier.predict("the")
    with jax.log_compiles():
        for length in range(1, 201):
            count = 1 + length % 30
            assert len(bert_classifier.predict(["the " * length] * count)) == count
    assert 1 <= caplog.text.count("Compiling") <= 2
