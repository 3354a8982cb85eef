"""An n-gram model, a feed-forward network and an LSTM predict each word of the Penn Treebank. A
perplexity agrees with the published one if it is within 3% of it. A much lower one indicates a
different recipe, and is not comparable.
"""

from ...train import fit
from ...train.report.charts import Chart, Series
from ...train.report.run import extract_series, read_log
from .base import Claim, ExperimentConfig, ExperimentResult, Overrides
from .corpora import fetch_dataset

NGRAM_RECIPE = "ptb-ngram"
LSTM_RECIPE = "ptb-lstm-small"
PUBLISHED_PERPLEXITIES = {NGRAM_RECIPE: 141.2, "ptb-nnlm": 140.2, LSTM_RECIPE: 115.9}


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    dataset = fetch_dataset("ptb", config)
    train, valid, test = dataset.read_lines()
    metrics = {}
    claims = []
    series: list[Series] = []
    for recipe, published in PUBLISHED_PERPLEXITIES.items():
        duration: Overrides = {"steps": 2} if config.quick and recipe != NGRAM_RECIPE else {}
        run_path = config.scratch_directory / recipe
        run = fit(train, recipe=recipe, valid=valid, test=test, out=run_path, **duration)
        metrics[recipe] = run.metrics
        series += extract_series(recipe, read_log(run.path), "valid/perplexity")
        measured = run.metrics["test"]["perplexity"]
        ratio = measured / published
        holds = None if ratio < 0.97 else dataset.get_verdict(ratio <= 1.03)
        claims.append(Claim(recipe, str(published), f"{measured:.1f}", holds))

    ngram_perplexity = metrics[NGRAM_RECIPE]["test"]["perplexity"]
    lstm_perplexity = metrics[LSTM_RECIPE]["test"]["perplexity"]
    claims.append(
        Claim(
            "A neural model outperforms n-grams",
            "lower",
            f"{1 - lstm_perplexity / ngram_perplexity:.0%} lower",
            dataset.get_verdict(lstm_perplexity < ngram_perplexity),
        )
    )
    baseline = metrics[NGRAM_RECIPE]["valid"]["perplexity"]
    last_step = series[-1].x[-1]
    series.append(Series(NGRAM_RECIPE, [0, last_step], [baseline, baseline], dashed=True))
    return ExperimentResult(claims, [Chart("Validation perplexity", "step", series)])
