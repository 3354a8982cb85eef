"""Without attention, a decoder receives its source as one fixed-length vector, which loses more
of a long sentence. The same LSTMs translate Multi30k from German with and without attention.
"""

from ...train import fit
from ...train.report.charts import Chart, Series
from .base import Claim, ExperimentConfig, ExperimentResult, Overrides
from .corpora import fetch_dataset

RECIPES = {"without attention": "multi30k-seq2seq", "with attention": "multi30k-attention"}
LENGTH_GROUPS = ("short", "medium", "long")


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    dataset = fetch_dataset("multi30k", config)
    files = dataset.read_lines()  # German and then English, for each split
    train, valid, test = (
        list(zip(german, english, strict=True))
        for german, english in zip(files[::2], files[1::2], strict=True)
    )
    overrides: Overrides = {}
    if config.quick:
        valid, test = valid[:6], test[:6]
        overrides = {"steps": 2, "dim": 16, "hidden": 16, "beam": 1}
    metrics = {}
    for name, recipe in RECIPES.items():
        run_path = config.scratch_directory / recipe
        run = fit(train, recipe=recipe, valid=valid, test=test, out=run_path, **overrides)
        metrics[name] = run.metrics["test"]

    baseline, attention = metrics.values()
    relative_drops = {
        group: 1 - baseline[f"bleu/{group}"] / max(attention[f"bleu/{group}"], 1e-9)
        for group in LENGTH_GROUPS
    }
    claims = [
        Claim(
            "Attention raises BLEU",
            "higher",
            f"{attention['bleu']:.1f} against {baseline['bleu']:.1f}",
            dataset.get_verdict(attention["bleu"] > baseline["bleu"]),
        ),
        Claim(
            "Long sentences lose more without it",
            "more",
            f"{relative_drops['long']:.0%} of their BLEU, "
            f"and short ones {relative_drops['short']:.0%}",
            dataset.get_verdict(relative_drops["long"] > relative_drops["short"]),
        ),
    ]
    series = [
        Series(name, (1, 2, 3), [scores[f"bleu/{group}"] for group in LENGTH_GROUPS])
        for name, scores in metrics.items()
    ]
    return ExperimentResult(claims, [Chart("Test BLEU", "third of the sources, by length", series)])
