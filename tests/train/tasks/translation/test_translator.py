"""Decoding, scoring and reranking with trained translators, from Python and the command line."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from helpers import use_devices
from sentences import create_numeral_pairs

from exemplax.train import ExemplaxError, fit, load, rerank
from exemplax.train.common.errors import Interrupted
from exemplax.train.engine import signals
from exemplax.train.metrics.translation import compute_translation_metrics
from exemplax.train.tasks.translation import decoder, results

SETTINGS = {"dim": 32, "hidden": 64, "layers": 1, "dropout": 0, "precision": "float32"}
SETTINGS |= {"steps": 300, "batch_size": 512, "learning_rate": 0.01, "valid_fraction": 0}
OVERRIDES = {
    "seq2seq": {"cell": "gru"},
    "seq2seq-attention": {},
    "transformer": {"precision": "bfloat16"},
}
TEST_PAIRS = create_numeral_pairs(40, seed=1)
SOURCES = [source for source, _ in TEST_PAIRS]
TARGETS = [target for _, target in TEST_PAIRS]


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    @cache
    def train_model(name):
        directory = tmp_path_factory.mktemp(name)
        return fit(create_numeral_pairs(), model=name, out=directory, **SETTINGS | OVERRIDES[name])

    return train_model


@pytest.fixture(scope="module")
def get_model(get_run):
    """One loaded model for each name, so that tests share its compiled programs."""
    return cache(lambda name: load(get_run(name), precision="float32"))


@pytest.fixture(scope="module")
def model(get_model):
    return get_model("seq2seq-attention")


@pytest.fixture(scope="module")
def run_path(get_run):
    return get_run("seq2seq-attention").path


@pytest.fixture
def pair_files(tmp_path):
    for name, lines in (("a.de", SOURCES), ("a.en", TARGETS)):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return tmp_path / "a.de", tmp_path / "a.en"


@pytest.mark.parametrize(
    ("name", "min_bleu"), [("seq2seq", 70), ("seq2seq-attention", 95), ("transformer", 90)]
)
def test_model_learns_to_translate(get_run, name, min_bleu):
    assert get_run(name).model.evaluate(TEST_PAIRS)["bleu"] > min_bleu


def test_translation_is_independent_of_batch_and_device_count(get_run, get_model, monkeypatch):
    model = get_model("transformer")
    lines = [*SOURCES * 3, "eins zwei " * 14]
    batched = list(model.translations(lines, n_best=3))
    unbatched = {line: next(model.translations(line, n_best=3)) for line in set(lines)}
    use_devices(monkeypatch, 3)
    sharded = load(get_run("transformer"), precision="float32").translations(lines, n_best=3)
    for translations in (map(unbatched.get, lines), sharded):
        for actual, expected in zip(translations, batched, strict=True):
            assert [c.text for c in actual.candidates] == [c.text for c in expected.candidates]
            expected_score = pytest.approx(expected.candidates[0].score, abs=1e-4)
            assert actual.candidates[0].score == expected_score


def test_candidate_probability_matches_teacher_forcing(model):
    best = [translation.candidates[0] for translation in model.translations(SOURCES)]
    expected = model.log_probabilities(SOURCES, [candidate.text for candidate in best])
    actual = [candidate.log_probability for candidate in best]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(("threshold", "cache_lengths"), [(1, {4, 8}), (99, {4, 32})])
def test_cache_overflow_does_not_change_result(model, monkeypatch, threshold, cache_lengths):
    translations = dict(zip(SOURCES, model.predict(SOURCES), strict=True))
    lines = [line for line in SOURCES if len(line.split()) == 3]
    monkeypatch.setattr(decoder, "MIN_CACHE_LENGTH", 4)
    monkeypatch.setattr(decoder, "CACHE_LENGTH_RATIO", 1)
    monkeypatch.setattr(decoder, "MIN_BUCKET_TOKENS", 4 * threshold)
    monkeypatch.setattr(decoder, "MIN_OVERFLOWS_TO_DOUBLE", threshold)
    actual = model.predict(lines, n_best=4, length_penalty=2)
    assert actual == [translations[line] for line in lines]
    assert cache_lengths <= {key.cache_length for key in model.decoders if key.search.n_best == 4}


def test_sampling_depends_on_seed_and_line_index(model):
    first, repeated, reseeded = (
        model.predict(SOURCES, sample=True, temperature=2, seed=seed) for seed in (0, 0, 1)
    )
    assert first == repeated != reseeded
    assert model.predict(SOURCES[5:], sample=True, temperature=2, first_line_index=5) == first[5:]
    assert model.predict(SOURCES, sample=True, top_k=1) == model.predict(SOURCES, beam=1)


def test_alignment_maps_target_words_to_source_words(model):
    alignment = model.alignment("fünf eins zwölf drei")
    assert "".join(alignment.target).split() == ["five", "one", "twelve", "three"]
    np.testing.assert_allclose(alignment.weights.sum(3), 1, atol=1e-5)
    assert [target for _, target in alignment.align_words()] == [0, 1, 2, 3]
    one_hot = alignment._replace(weights=np.eye(5)[None, None, [2, 0, 0, 3, 4]])
    assert one_hot.align_words() == [(2, 0), (0, 1), (0, 2), (3, 3)]


def test_alignment_requires_attention(get_model):
    with pytest.raises(ExemplaxError, match="seq2seq-attention"):
        get_model("seq2seq").alignment("eins", "one")


def test_predict_writes_one_line_per_input_line(model, run_path, exemplax, tmp_path, capsys):
    lines = ["eins\rzwei", "", "  ", "drei eins zwei. " * 1700, "x" * 300_000, "zwei\u2028drei"]
    (tmp_path / "a.de").write_bytes("\n".join(lines).encode())
    exemplax("predict", run_path, "a.de", "--out", "a.en")
    outputs = (tmp_path / "a.en").read_text().split("\n")
    assert outputs[:3] + outputs[4:] == ["one two", "", "", "", "two three", ""]
    (sentence,) = model.predict(["drei eins zwei."])
    assert sentence and outputs[3] == " ".join([sentence] * 1700)

    model.predict([*lines[:3], "drei eins zwei. " * 40, lines[4]])
    expected = f"Line 4: {results.SPLIT_STATUS}.\nLine 5: {results.SKIPPED_STATUS}."
    assert expected in capsys.readouterr().err


def test_metrics_match_sacrebleu_command(run_path, exemplax, pair_files):
    source, target = pair_files
    target.write_text(target.read_text().replace("three", "Three,").replace("two one\n", "\n"))
    metrics = json.loads(exemplax("evaluate", run_path, source, target, "--json"))
    output = exemplax("predict", run_path, source)
    command = [sys.executable, "-m", "sacrebleu", target, "-m", "bleu", "chrf", "-w", "6"]
    bleu, chrf = json.loads(subprocess.check_output(command, input=output.encode()))
    assert 5 < metrics["bleu"] < 90
    assert [metrics["bleu"], metrics["chrf"]] == pytest.approx([bleu["score"], chrf["score"]])
    assert metrics["signature"] == bleu["signature"]
    assert metrics["signature"] in exemplax("evaluate", run_path, source, target)


@pytest.mark.parametrize(
    ("text", "tokenizer"), [("我们明天去北京看朋友", "zh"), ("わたしは東京へ行きます", "char")]
)
def test_bleu_tokenizes_unspaced_script(text, tokenizer):
    metrics = compute_translation_metrics([text[:-1] + "了"], [text], ["x"])
    assert 70 < metrics["bleu"] < 100
    assert f"tok:{tokenizer}|" in metrics["signature"]


def test_predict_table_keeps_columns(run_path, exemplax, tmp_path):
    (tmp_path / "a.csv").write_text("id,source\n7,zwei eins\n8,\n")
    rows = csv.DictReader(exemplax("predict", run_path, "a.csv").splitlines())
    assert [(row["label"], row["id"]) for row in rows] == [("two one", "7"), ("", "8")]
    exemplax("predict", run_path, "a.csv", "--out", "a.jsonl")
    record = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])
    assert (record["input"], record["label"]) == ("zwei eins", "two one")


def test_predict_writes_candidates_and_alignments(run_path, exemplax, tmp_path):
    arguments = ["predict", run_path, "--text", "zwei eins", "--n-best", 3, "--alignments"]
    record = json.loads(exemplax(*arguments))
    scores = [candidate["score"] for candidate in record["candidates"]]
    assert (record["translation"], len(record["alignment"])) == ("two one", 2)
    assert scores[0] > scores[1] > scores[2]
    exemplax(*arguments, "--out", "a.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pylist() == [record]


@pytest.mark.slow
def test_predict_from_stdin_flushes_each_line(run_path):
    command = [sys.executable, "-m", "exemplax.launch", "predict", run_path, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for line, expected in (("fünf eins\r\n", b"five one\n"), ("\n", b"\n")):
            process.stdin.write(line.encode())
            process.stdin.flush()
            assert process.stdout.readline() == expected
        assert process.communicate(b"eins\rdrei")[0] == b"one three\n"
    assert process.returncode == 0


def test_reranking_improves_undertrained_translator(exemplax, pair_files, tmp_path):
    pairs = create_numeral_pairs()
    settings = SETTINGS | {"model": "seq2seq-attention"}
    fit(pairs, out=tmp_path / "forward", **settings | {"steps": 25})
    fit([pair[::-1] for pair in pairs], out=tmp_path / "reverse", **settings)
    fit([target for _, target in pairs], model="ngram-lm", out=tmp_path / "language")
    flags = ["--reverse", "reverse", "--language-model", "language", "--precision", "float32"]
    exemplax("rerank", "forward", *pair_files, *flags, "--out", "reranked")
    forward_model, reverse_model, language_model = (
        load(tmp_path / name, precision="float32") for name in ("forward", "reverse", "language")
    )
    shutil.rmtree(tmp_path / "reverse")  # the reranked model has its own copy
    model = load(tmp_path / "reranked", precision="float32")
    test_pairs = create_numeral_pairs(60, seed=2)
    initial_bleu = forward_model.evaluate(test_pairs, beam=8)["bleu"]
    assert model.evaluate(test_pairs)["bleu"] > initial_bleu + 5

    source, source_length = "drei eins zwei zwei", 5
    reverse_weight, language_weight, length_weight = model.card.reranking

    def compute_expected_score(candidate):
        reverse_term = reverse_model.log_probabilities([candidate.text], [source])[0]
        language_metrics = language_model.compute_metrics([candidate.text])
        language_term = -language_metrics["loss"] * language_metrics["examples"]
        total = reverse_weight * reverse_term + language_weight * language_term
        return candidate.score + (total + length_weight * candidate.tokens) / source_length

    candidates = next(forward_model.translations(source, n_best=8)).candidates
    expected = sorted(map(compute_expected_score, candidates), reverse=True)
    reranked = next(model.translations(source, n_best=8)).candidates
    assert [candidate.score for candidate in reranked] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ExemplaxError, match=re.escape(str(tmp_path / "reranked"))):
        rerank("forward", TEST_PAIRS, language_model="language", out=tmp_path / "reranked")


@pytest.mark.parametrize(
    ("command", "pattern"),
    [
        ("predict RUN a.de --beam 0", "beam.*0"),
        ("predict RUN a.de --beam 2 --n-best 3", "--n-best 3.*--beam"),
        ("predict RUN a.de --top-k 2", "--top-k.*--sample"),
        ("predict RUN a.de --prefix English:", "'English:'.*--prefix"),
        ("predict RUN a.de --out a.de --overwrite", r"a\.de.*input"),
        ("evaluate RUN a.de", "two files"),
        ("embed RUN a.de --out a.npy", "translator.*embed"),
        ("rerank RUN a.de a.en --out b", "--reverse"),
        ("train a.de a.en --model=seq2seq --valid a.en a.de", r"a\.en.*a\.de.*reverse"),
        ("train a.de a.en --model=seq2seq --set=attention=dot", "attention.*seq2seq"),
        ("train a.de a.en --model=transformer --lowercase", "lowercase.*transformer"),
    ],
)
def test_cli_rejects_invalid_arguments(run_path, exemplax, pair_files, command, pattern):
    arguments = [run_path if word == "RUN" else word for word in command.split()]
    assert re.search(pattern, exemplax(*arguments, status=2))


@pytest.mark.parametrize("name", ["transformer", "reranked"])
def test_format_1_model_has_recorded_output(name):
    directory = Path(__file__).with_name("format-1")
    text, score = json.loads((directory / "expected.json").read_text())[name]
    model = load(directory / name, precision="float32")
    best = next(model.translations("zwei eins")).candidates[0]
    assert (best.text, best.score) == (text, pytest.approx(score, abs=1e-4))


def test_unfinished_translation_is_reported(model, monkeypatch, capsys):
    monkeypatch.setattr(model.lexicon, "end", model.lexicon.start)  # which is never predicted
    assert model.predict(SOURCES[:1], beam=1)[0]
    assert results.UNFINISHED_STATUS in capsys.readouterr().err


def test_decoding_stops_on_deferred_signal(model):
    with signals.defer_signals():
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(Interrupted):
            model.predict(SOURCES)
