"""Training classifiers and taggers from scratch, on embeddings, and by each strategy."""

import csv
import logging

import jax
import numpy as np
import pytest
from sentences import (
    FILLER_WORDS,
    TINY_SETTINGS,
    create_reviews,
    create_tagged_sentences,
    write_bert,
)

from exemplax.train import ExemplaxError, finetune, fit, load
from exemplax.train.engine.weights import get_weights
from exemplax.train.tasks.text.classification_objective import ClassificationObjective

TUNING = {"learning_rate": 0.01, "epochs": 6, "dropout": 0, "precision": "float32"}


@pytest.fixture(scope="module")
def bert_directory(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("checkpoints") / "bert")


@pytest.fixture(scope="module")
def elmo_run(tmp_path_factory):
    lines = [" ".join(words) for words, _ in create_tagged_sentences()]
    sizes = TINY_SETTINGS | {"hidden": 8, "filters": 1, "kernel_sizes": (1, 2)}
    return fit(lines, model="elmo", out=tmp_path_factory.mktemp("elmo"), **sizes)


def test_train_multi_label_classifier_on_text_pairs(exemplax, tmp_path):
    second_reviews = create_reviews(400, 1)
    rows = [("q", "r", "label")]
    for index, (first_text, first_label) in enumerate(create_reviews(200)):
        second_text, second_label = second_reviews[index // 2]
        sentiments = {"x": first_label, "y": second_label}
        labels = [name for name, sentiment in sentiments.items() if sentiment == "good"]
        rows.append((first_text, second_text, "|".join(labels)))
    with (tmp_path / "a.csv").open("w") as file:
        csv.writer(file).writerows(rows)
    model_flags = "--model text-fasttext --set buckets=64 --learning-rate 0.05 --epochs 12"
    data_flags = "--text-column q r --label-separator | --out run"
    exemplax("train", "a.csv", *model_flags.split(), *data_flags.split())

    model = load(tmp_path / "run")
    predictions = model.predict([("lovely great", "dull poor"), ("lovely great", "superb great")])
    assert [prediction.labels for prediction in predictions] == [("x",), ("x", "y")]
    with pytest.raises(ExemplaxError, match="--text-column"):
        model.predict("lovely")


def test_sorted_data_is_shuffled_and_second_epoch_compiles_nothing(tmp_path, monkeypatch, caplog):
    create_batch = ClassificationObjective.load_batch
    batches = {}

    def record_batch(objective, step, rows):
        return batches.setdefault(step, create_batch(objective, step, rows))

    monkeypatch.setattr(ClassificationObjective, "load_batch", record_batch)
    examples = [(f"{'word ' * (n % 200)}w{n}", "a" if n < 200 else "b") for n in range(400)]
    logger = logging.getLogger("exemplax")
    logger.addHandler(caplog.handler)
    try:
        with jax.log_compiles():
            fit(examples, model="text-fasttext", buckets=8, epochs=2, out=tmp_path)
    finally:
        logger.removeHandler(caplog.handler)
    assert set(batches[0].targets[batches[0].weights > 0].tolist()) == {0, 1}
    first_epoch_log, remaining_log = caplog.text.split("Epoch 1/2")
    assert "Compiling" in first_epoch_log
    assert "Compiling" not in remaining_log


def test_word_vectors_generalize_to_words_outside_training_text(tmp_path):
    vectors = {
        "great lovely superb splendid": "1 0",
        "awful dull poor dire": "-1 0",
        " ".join(FILLER_WORDS): "0 1",
    }
    lines = [f"{word} {vector}" for words, vector in vectors.items() for word in words.split()]
    (tmp_path / "glove.txt").write_text("\n".join(lines))
    settings = {"filters": 8, "learning_rate": 0.02, "dropout": 0.1, "epochs": 8}
    run = fit(
        create_reviews(),
        model="text-cnn",
        source=tmp_path / "glove.txt",
        out=tmp_path / "run",
        precision="float32",
        **settings,
    )
    predictions = run.model.predict(["a splendid film splendid", "a dire film dire"])
    assert [prediction.label for prediction in predictions] == ["good", "bad"]


def test_elmo_word_embeddings_depend_only_on_own_sentence(elmo_run, exemplax, tmp_path):
    model = elmo_run.model
    first, reordered, repeated = model.embed_words(["we saw anna", "anna saw it", "we saw anna"])
    np.testing.assert_allclose(first.vectors, repeated.vectors, atol=1e-6)
    (unbatched,) = model.embed_words("we saw anna")
    np.testing.assert_allclose(first.vectors, unbatched.vectors, atol=0.02)
    assert np.abs(first.vectors[1] - reordered.vectors[1]).max() > 1e-3
    exemplax("embed", elmo_run.path, "--text", "we saw", "anna", "--per-word", "--out", "a.npy")
    assert (tmp_path / "a.index.csv").read_text().splitlines()[-1] == "anna,ok,2"


def test_elmo_stays_frozen_under_tagger(elmo_run, tmp_path):
    run = finetune(
        create_tagged_sentences(), source=elmo_run, out=tmp_path, steps=3, valid_fraction=0
    )
    weights = get_weights(run.model.module)
    source_weights = get_weights(elmo_run.model.module)
    for name in (name for name in source_weights if name.startswith("forward.")):
        np.testing.assert_array_equal(weights[f"embed.elmo.{name}"], source_weights[name])
    assert "embed.elmo.forward.lstms.0.kernel" in weights
    assert np.any(weights["embed.mix.scores"])


@pytest.mark.parametrize(("strategy", "first_tuned_index"), [("head", 4), ("last", 2), ("all", 0)])
def test_strategy_selects_tuned_layers(bert_directory, tmp_path, strategy, first_tuned_index):
    run = finetune(
        create_reviews(300), source=bert_directory, strategy=strategy, out=tmp_path, **TUNING
    )
    assert run.metrics["valid"]["accuracy"] > 0.75
    initial_weights = get_weights(load(bert_directory).module)
    changed_layers = {
        name.split(".")[0]
        for name, array in get_weights(run.model.module).items()
        if name in initial_weights and not np.array_equal(array, initial_weights[name])
    }
    assert len(run.model.layers) == 4
    assert changed_layers & set(run.model.layers) == set(run.model.layers[first_tuned_index:])


def test_bert_tags_sentence_longer_than_window(bert_directory, tmp_path):
    settings = TUNING | {"strategy": "all", "valid_fraction": 0}
    run = finetune(create_tagged_sentences(300), source=bert_directory, out=tmp_path, **settings)
    words = ["we", "saw", "anna", "films"] * 30
    (tagging,) = run.model.predict([words])
    is_correct = (np.array(tagging.labels) != "O") == (np.array(words) == "anna")
    assert is_correct.mean() > 0.95
