"""`sweep` and `compare`."""

import json
import shutil
from pathlib import Path
from statistics import mean, stdev

import pytest
from sentences import create_counting_lines

from exemplax.launch.cluster import sweeps
from exemplax.train import compare, fit


@pytest.fixture
def train_command(exemplax, corpus):
    shutil.copy(corpus, "corpus.txt")
    return ["train", "corpus.txt", "--model", "ngram-lm"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--grid", "oder=2,3"], "'order'"),
        (["--grid", "order=2,99"], "99"),
        (["--grid", "model=nnlm,rnn-lm"], "varies model"),
        (["--random", "order=2:5"], "--trials"),
        (["--random", "order=5:2", "--trials", 2], "LOW:HIGH"),
        (["--random", "order=2.2:2.8", "--trials", 2], "integer"),
        (["--grid", "order=,"], "KEY=VALUES"),
        (["--seeds", 10**6], "10,000"),
        (["--seeds", 0], "--seeds"),
        ([], "--grid"),
    ],
)
def test_sweep_rejects_invalid_arguments(exemplax, corpus, tmp_path, options, expected):
    command = ["train", corpus, "--model", "ngram-lm"]
    assert expected in exemplax("sweep", *options, "--", *command, status=2)
    assert not any(tmp_path.iterdir())


def test_sweep_prints_commands_with_own_run_directories(exemplax, train_command):
    stdout = exemplax("sweep", "--grid=order=2,3", "--print", "--", *train_command, "--out", "s")
    assert stdout.splitlines() == [
        f"exemplax {' '.join(train_command)} --set=order={order} --out=s/order={order}"
        for order in (2, 3)
    ]


@pytest.mark.slow
def test_sweep_continues_after_failed_trial_and_resumes(exemplax, train_command):
    command = ["--", *train_command, "--out", "s"]
    assert "1 trial of 2" in exemplax("sweep", "--grid", "min_count=99999,1", *command, status=1)
    assert "--min-count" in Path("s/min_count=99999.log").read_text()
    metrics_path = Path("s/min_count=1/metrics.json")
    modification_time = metrics_path.stat().st_mtime_ns
    header, *rows = exemplax("sweep", "--grid", "min_count=1,2", *command).splitlines()
    assert metrics_path.stat().st_mtime_ns == modification_time
    assert " ".join(header.split()) == "run min_count seeds perplexity sd time parameters"
    assert len(rows) == 2


def test_slurm_sweep_rejects_changed_data_or_settings(exemplax, train_command, monkeypatch):
    scripts = []
    monkeypatch.setattr(sweeps, "submit_script", scripts.append)
    for order in (2, 3):
        exemplax(*train_command, f"--set=order={order}", f"--out=sweep/order={order}")
    sweep = ["sweep", "--grid=order=4,2,3", "--time=10", "--out=sweep", "--", *train_command]
    assert exemplax(*sweep).count("finished") == 2
    assert "--out" in exemplax(*sweep, "--min-count=2", status=2)
    with Path("corpus.txt").open("a") as file:
        file.write("one more line\n")
    assert "--out" in exemplax(*sweep, status=2)
    assert len(scripts) == 1


def test_compare_merges_seeds_and_shows_differing_settings(exemplax, tmp_path):
    settings = {"model": "nnlm", "dim": 4, "hidden": 4, "context": 8}
    short_run = fit(create_counting_lines(), steps=1, out=tmp_path / "short", **settings)
    long_runs = [
        fit(create_counting_lines(), steps=50, seed=seed, out=tmp_path / f"long-{seed}", **settings)
        for seed in range(3)
    ]
    perplexities = [run.metrics["valid"]["perplexity"] for run in long_runs]
    best, worst = compare(tmp_path)
    assert (best.mean, best.deviation) == pytest.approx((mean(perplexities), stdev(perplexities)))
    assert (best.settings, worst.settings, worst.deviation) == ({"steps": 50}, {"steps": 1}, None)
    vocabulary_size = short_run.model.lexicon.size
    assert best.parameters == 4 * vocabulary_size + (16 * 4 + 4) + 5 * vocabulary_size
    assert best.seconds > 0
    run_paths = [run.path for run in (short_run, *long_runs)]
    rows = json.loads(exemplax("compare", *run_paths, "--metric", "loss", "--json"))
    assert [len(row["runs"]) for row in rows] == [3, 1]

    explicit_default = fit(
        create_counting_lines(), steps=1, optimizer="adamw", out=tmp_path / "adamw", **settings
    )
    assert [row.settings for row in compare([short_run, explicit_default])] == [{}, {}]
    assert "perplexity" in exemplax("compare", ".", "--metric", "bleu", status=2)
    assert "--split" in exemplax("compare", ".", "--split", "test", status=2)


def test_compare_separates_vocabularies_and_data(exemplax, corpus):
    Path("half.txt").write_text("\n".join(corpus.read_text().splitlines()[::2]))
    fit(corpus, model="ngram-lm", order=2, out="runs/a")
    fit(corpus, model="ngram-lm", order=3, out="runs/b")
    fit(corpus, model="ngram-lm", vocabulary_size=8, out="runs/c")
    fit(Path("half.txt"), model="ngram-lm", order=2, out="runs/d")
    rows = compare("runs")
    assert {row.runs[0].name: row.group for row in rows} == {"a": 1, "b": 1, "c": 2, "d": 3}
    assert rows[2].mean < rows[0].mean <= rows[1].mean
    assert exemplax("compare", "runs", "--out", "runs.html").count("perplexity") == 3
    json_rows = json.loads(exemplax("compare", "runs", "--json"))
    assert [row["group"] for row in json_rows] == [1, 1, 2, 3]


def test_compare_separates_runs_that_group_their_splits_differently(finished, tmp_path):
    run_path = finished.path.copy(tmp_path / "ungrouped")
    config_path = run_path / "config.toml"
    config_path.write_text(config_path.read_text().replace("similar = true", "similar = false"))
    record = json.loads((run_path / "run.json").read_bytes())
    record["requested"]["group_similar"] = False
    (run_path / "run.json").write_text(json.dumps(record))
    assert [row.group for row in compare([finished.path, run_path])] == [1, 2]


def test_compare_overlay_skips_damaged_log_rows(exemplax, finished, tmp_path):
    with (finished.path.copy(tmp_path / "run") / "log.jsonl").open("ab") as log_file:
        log_file.write(b'[]\n{"step": \xff')
    exemplax("compare", "run", "--out", "runs.html")
    assert (tmp_path / "runs.html").exists()
