"""Perplexity and generation with each language model architecture."""

import json
from functools import cache

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import log_softmax
from sentences import TINY_SETTINGS, create_counting_lines

from exemplax.models.text.sampling import Sampling
from exemplax.train import ExemplaxError, fit, load
from exemplax.train.engine.weights import get_weights

NETWORK = TINY_SETTINGS | {
    "epochs": 3,
    "learning_rate": 0.02,
    "batch_size": 2,
    "context": 12,
    "dropout": 0,
}
NETWORK |= {"valid_fraction": 0}
SETTINGS = {
    "ngram-lm": {},
    "nnlm": NETWORK | {"hidden": 16},
    "rnn-lm": NETWORK,
    "gru-lm": NETWORK | {"layers": 1},
    "lstm-lm": NETWORK | {"layers": 1},
    "char-lstm-lm": NETWORK | {"hidden": 16, "layers": 1, "filters": 4, "kernel_sizes": (1, 2, 3)},
    "transformer-lm": NETWORK | {"layers": 1, "learning_rate": 0.01},
}


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    @cache
    def train_model(name):
        return fit(
            create_counting_lines(), model=name, out=tmp_path_factory.mktemp(name), **SETTINGS[name]
        )

    return train_model


@pytest.fixture(scope="module")
def get_model(get_run):
    """One loaded model for each name, so that tests share its compiled programs."""
    return cache(lambda name: load(get_run(name), precision="float32"))


@pytest.mark.parametrize("name", SETTINGS)
def test_model_learns_counting_sequence(get_model, name):
    model = get_model(name)
    metrics = model.evaluate(create_counting_lines(30))
    assert metrics["perplexity"] < 1.8
    assert metrics["examples"] == 180 or "subword" in metrics["unit"]
    assert model.generate("one two three", tokens=3, temperature=0) == "one two three four five six"


def test_uniform_model_perplexity_is_vocabulary_size(get_model):
    model = get_model("lstm-lm")
    zeros = {name: np.zeros_like(array) for name, array in get_weights(model.module).items()}
    uniform_model = model.with_weights(zeros)
    for lines, token_count in ((["one zebra"], 3), (create_counting_lines(600), 3600)):
        metrics = uniform_model.evaluate(lines)
        assert metrics["examples"] == token_count
        assert metrics["perplexity"] == pytest.approx(8, rel=1e-2)
    assert uniform_model.evaluate(["one zebra"])["unknown_words"] == 1


def test_windowed_loss_matches_single_pass(get_model):
    model, lines = get_model("nnlm"), create_counting_lines(400)
    words = [word for line in lines for word in [*line.split(), "</s>"]]
    ids = np.array([model.lexicon.start, *(model.lexicon.index[word] for word in words)])
    logits = nnx.jit(lambda module, inputs: module(inputs))(model.module, ids[None, :-1])
    log_probabilities = log_softmax(np.asarray(logits)[0], -1)
    expected = -log_probabilities[np.arange(len(ids) - 1), ids[1:]].mean()
    assert model.evaluate(lines)["loss"] == pytest.approx(expected, rel=1e-4)


def test_log_probabilities_match_separate_evaluation(get_model):
    model = get_model("lstm-lm")
    lines = ["one two", "three", "two " * 20]
    line_metrics = [model.evaluate([line]) for line in lines]
    expected = [-metrics["loss"] * metrics["examples"] for metrics in line_metrics]
    assert model.log_probabilities(lines) == pytest.approx(expected, abs=1e-3)


def test_generate_is_seeded_and_continues_past_context(get_model):
    model = get_model("transformer-lm")
    first, repeated, reseeded = (
        model.generate("two " * 40, tokens=40, seed=seed, temperature=3) for seed in (0, 0, 1)
    )
    assert first == repeated != reseeded


@pytest.mark.parametrize(
    ("arguments", "pattern"), [({"prompt": ["one"]}, "prompt.*list"), ({"tokens": 0}, "tokens.*0")]
)
def test_generate_rejects_invalid_argument(get_model, arguments, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        get_model("ngram-lm").generate(**arguments)


@pytest.mark.parametrize(
    ("options", "expected_ratios"),
    [
        ({}, [2, 5, 3]),
        ({"top_k": 2}, [0, 5, 3]),
        ({"top_p": 0.4}, [0, 1, 0]),
        ({"temperature": 0.5}, [4, 25, 9]),
    ],
)
def test_sampling_matches_expected_distribution(options, expected_ratios):
    keys = jax.random.split(jax.random.key(0), 3000)
    samples = jax.vmap(Sampling(**options).sample_token, (0, None))(keys, np.log([0.2, 0.5, 0.3]))
    expected = np.divide(expected_ratios, sum(expected_ratios))
    np.testing.assert_allclose(np.bincount(samples, minlength=3) / 3000, expected, atol=0.03)


def test_similar_accepts_unseen_word_only_with_character_model(get_run, exemplax):
    assert exemplax("similar", get_run("char-lstm-lm").path, "threee").startswith("three\t")
    assert "threee" in exemplax("similar", get_run("rnn-lm").path, "threee", status=2)


def test_cli_evaluate_and_generate(get_run, exemplax, tmp_path):
    path = get_run("ngram-lm").path
    (tmp_path / "a.txt").write_text("one two\r\nthree\r\n")
    assert json.loads(exemplax("evaluate", path, "a.txt", "--json"))["examples"] == 5
    assert "word or line end" in exemplax("evaluate", path, "a.txt")
    assert exemplax("generate", path, "four", "--tokens", 2, "--top-k", 1) == "four five six\n"


def test_cli_rejects_labels_for_language_model(get_run, exemplax, tmp_path):
    (tmp_path / "a.txt").write_text("one two\nthree\n")
    assert "predict" in exemplax("predict", get_run("ngram-lm").path, "--text", "one", status=2)
    assert "--task lm" in exemplax("finetune", "a.txt", "--from", get_run("rnn-lm").path, status=2)
