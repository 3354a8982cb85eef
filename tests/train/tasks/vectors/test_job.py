"""Training, resuming and fine-tuning vectors, and inferring document vectors."""

import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    TOPICS,
    assert_weights_equal,
    create_topic_lines,
    read_saved_weights,
    use_devices,
)

from exemplax.models import VECTOR_MODELS
from exemplax.train import ExemplaxError, export, finetune, fit, load
from exemplax.train.common.errors import Interrupted
from exemplax.train.tasks.vectors.batches import WordBatches
from exemplax.train.tasks.vectors.scores import normalize_rows

CONFIGURATIONS = [(name, {}) for name in VECTOR_MODELS]
CONFIGURATIONS += [
    ("doc2vec-dm", {"concatenate": True}),
    ("cbow", {"negatives": 0, "learning_rate": 0.02}),
]
DOC2VEC_CONFIGURATIONS = [pair for pair in CONFIGURATIONS if pair[0].startswith("doc2vec")]


def read_losses(run):
    return [json.loads(row)["loss"] for row in (run.path / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("model", "overrides"), CONFIGURATIONS)
def test_nearest_neighbors_share_a_topic(vector_run, model, overrides):
    run = vector_run(model, **overrides)
    for words in TOPICS.values():
        assert {word for word, _ in run.model.similar(words[0], top=7)} == set(words[1:])
    assert len(read_losses(run)) == 20
    assert 0 < read_losses(run)[-1] < 0.8 * read_losses(run)[0]


@pytest.mark.parametrize(("model", "overrides"), DOC2VEC_CONFIGURATIONS)
def test_inferred_document_vector_is_independent_of_batch(vector_run, model, overrides):
    model = vector_run(model, **overrides).model
    lines = create_topic_lines(60, seed=1)
    long_line = " ".join(lines[::3] * 3)
    vectors = model.embed([*lines, "", "unknown", long_line, lines[0]])
    np.testing.assert_array_equal(
        vectors[[0, -1, -2]], model.embed([lines[0], lines[0], long_line])
    )
    np.testing.assert_array_equal(vectors[7], model.embed([lines[7].split()])[0])
    assert np.isnan(vectors).any(1).nonzero()[0].tolist() == [60, 61]
    if not overrides:  # with concatenated context, the document vector adds little here
        nearest = (normalize_rows(vectors[:60]) @ normalize_rows(model.documents).T).argmax(1)
        assert np.mean(nearest % 3 == np.arange(60) % 3) > 0.8
    np.testing.assert_array_equal(model.embed("pear", layer="words")[0], model["pear"])


def test_vectors_depend_on_seed_but_not_on_resume_or_devices(
    corpus, vector_run, tmp_path, monkeypatch
):
    expected = read_saved_weights(vector_run("skipgram"))
    options = {"recipe": vector_run("skipgram").path / "config.toml"}
    create_batch = WordBatches.__call__

    def interrupt_batch(self, step, rows):
        if step == 9:
            os.kill(os.getpid(), signal.SIGTERM)
        return create_batch(self, step, rows)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(WordBatches, "__call__", interrupt_batch)
        fit(corpus, out=tmp_path / "a", **options)
    assert "pear" in load(tmp_path / "a")
    with pytest.raises(ExemplaxError, match="train data"):
        fit(create_topic_lines(seed=1), out=tmp_path / "a", **options)
    assert_weights_equal(
        read_saved_weights(fit(iter(create_topic_lines()), out=tmp_path / "a", **options)), expected
    )
    other = read_saved_weights(fit(corpus, out=tmp_path / "b", seed=1, **options))
    assert (other["inputs"] != expected["inputs"]).all()
    use_devices(monkeypatch, 3)
    assert_weights_equal(
        read_saved_weights(fit(corpus, out=tmp_path / "c", **options)), expected, 1e-3
    )


@pytest.mark.parametrize(("model", "overrides"), CONFIGURATIONS)
def test_training_on_repetitive_corpus_does_not_diverge(tmp_path, model, overrides):
    lines = ["ha " * 20_000, "a b " * 5000, *create_topic_lines(30)]
    options = {"sample": 0, "dim": 16, "epochs": 8, "batch_size": 2048}
    run = fit(lines, model=model, out=tmp_path, **options, **overrides)
    assert max(np.abs(table).max() for table in read_saved_weights(run).values()) < 10
    assert read_losses(run)[-1] < 0.9 * read_losses(run)[0]


def test_default_subsampling_keeps_tiny_corpus(tmp_path):
    run = fit(["the cat sat", "the dog sat"], model="skipgram", min_count=1, out=tmp_path)
    assert 0 < read_losses(run)[-1] < read_losses(run)[0]


def test_long_line_is_trained_to_its_end_and_context_stops_at_line_ends(tmp_path):
    line = "a b " * 15_000 + "x y " * 100
    single_words = ["p", "q"] * 100
    run = fit([line, *single_words], model="skipgram", sample=0, dim=8, epochs=5, out=tmp_path)
    lengths = {word: np.linalg.norm(run.model[word]) for word in "xyp"}
    assert min(lengths["x"], lengths["y"]) > 0.6 > 8**-0.5 > lengths["p"]


@pytest.mark.parametrize("model", ["skipgram", "fasttext", "doc2vec-dbow", "file"])
def test_finetune_extends_vocabulary(vector_run, tmp_path, model):
    source = vector_run("skipgram" if model == "file" else model).path
    before = load(source)
    if model == "file":
        source = export(before, format="word2vec-text", out=tmp_path / "vectors.txt")
    lines = [
        line.replace("plum", "damson")
        for index, line in enumerate(create_topic_lines(300))
        if index % 3 < 2
    ]
    after = finetune(lines, source=source, sample=0, epochs=20, out=tmp_path / "run").model
    assert after.words == [*before.words, "damson"]
    assert after.similar("damson", top=1)[0].word in TOPICS["fruit"]
    np.testing.assert_array_equal(after["東京"], before["東京"])
    with pytest.raises(ExemplaxError, match=r"dim=16.*dim=8"):
        finetune(lines, source=source, dim=8, out=tmp_path / "other")


def test_finetune_from_file_requires_input_vectors(vector_run, corpus, tmp_path):
    file = export(vector_run("cbow").model, format="fasttext", out=tmp_path / "v.bin")
    options = {"source": file, "out": tmp_path / "run", "epochs": 1}
    with pytest.raises(ExemplaxError, match="model=doc2vec-dbow"):
        finetune(corpus, model="doc2vec-dbow", **options)
    assert len(finetune(corpus, model="doc2vec-dm", concatenate=True, **options).model) == 24
    with pytest.raises(ExemplaxError, match=r"nothing\.vec"):
        finetune(corpus, source=tmp_path / "nothing.vec")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "skip-gram"}, "'skip-gram'.*'skipgram'"),
        ({"model": "cbow", "dropout": 0.1}, "dropout.*(cbow|word vectors)"),
        ({"model": "cbow", "buckets": 10}, "buckets.*cbow"),
        ({"model": "resnet18", "dim": 10}, "dim.*image"),
        ({"model": "fasttext", "min_ngram": 7}, "min_ngram=7.*max_ngram=6"),
        ({"model": "cbow", "test": "missing.txt"}, r"missing\.txt"),
    ],
)
def test_fit_rejects_invalid_or_inapplicable_setting(corpus, tmp_path, options, message):
    with pytest.raises(ExemplaxError, match=message):
        fit(corpus, out=tmp_path, **options)


def test_cli_train_evaluate_embed_and_export(corpus, exemplax):
    Path("pairs.tsv").write_text("Apple\tpear\t9\napple\tsaw\t1\nsaw\tyak\t2\n")
    Path("words.txt").write_text("pear\n\n=yak\nsaw pear\n")
    train = ["train", corpus, "--model", "cbow", "--dim", 8, "--set", "sample=0"]
    assert re.search("frequent words", exemplax("check", corpus))
    assert "words/s" in exemplax(*train, "--dry-run")
    assert "Spearman 1.000" in exemplax(*train, "--test", "pairs.tsv")
    run = "runs/topics-cbow"
    model = load(run)
    metrics = json.loads(exemplax("evaluate", run, "pairs.tsv", "--json"))
    assert (metrics["examples"], metrics["coverage"]) == (2, 2 / 3)

    expected = model.similar(["pear", "saw"], minus="plum", top=1)[0]
    for query in (["pear - plum + saw"], ["pear", "-", "plum", "+", "saw"]):
        assert exemplax("similar", run, *query, "--top", 1) == "{}\t{:.4f}\n".format(*expected)
    assert "'pear'" in exemplax("similar", run, "paer", status=2)
    assert "word vectors" in exemplax("predict", run, "words.txt", status=2)

    exemplax("embed", run, "words.txt", "--text", "saw", "--out", "v.npy")
    pear, saw, missing = model["pear"], model["saw"], np.full(8, np.nan)
    np.testing.assert_allclose(np.load("v.npy"), [pear, missing, missing, (pear + saw) / 2, saw])
    assert "'=yak,no known words" in Path("v.index.csv").read_text()

    command = ["export", run, "--format", "word2vec-binary", "--out"]
    exemplax(*command, "v.bin")
    assert "--overwrite" in exemplax(*command, "v.bin", status=2)
    assert exemplax("similar", "v.bin", "pear") == exemplax("similar", run, "pear")
    command[1] = "v.bin"
    assert re.search(r"v\.bin.*input", exemplax(*command, "v.bin", "--overwrite", status=2))


def test_model_is_saved_before_validation(corpus, tmp_path, monkeypatch):
    def raise_error(*arguments):
        raise ZeroDivisionError

    monkeypatch.setattr("exemplax.train.tasks.vectors.job.VectorJob._score_split", raise_error)
    with pytest.raises(ZeroDivisionError):
        fit(corpus, model="skipgram", dim=16, steps=1, out=tmp_path)
    assert "apple" in load(tmp_path).words


def test_check_accepts_vector_settings_without_model(corpus, exemplax):
    assert "apple" in exemplax("check", corpus, "--window", 3, "--negatives", 2)
