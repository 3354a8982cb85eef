"""Metrics as text, for the terminal and the report."""

from . import Metrics
from .selection import find_weakest_class, list_scored_classes

# Translation, language modeling and classification each report one of these.
_BUILT_IN_TASK_KEYS = frozenset({"signature", "unit", "majority_baseline"})


def format_summary_lines(split_title: str, metrics: Metrics) -> list[str]:
    """Return the lines that summarize `metrics` of the split named `split_title`."""
    lines = [f"{split_title} {format_headline(metrics)}"]
    if "signature" in metrics:
        lines[0] += f" ({metrics['signature']})"
    if "majority_baseline" in metrics:
        lines[0] += f", calibration error {metrics['calibration_error']:.1%}"
        lines.append(f"  {format_class_summary(metrics)}")
    if metrics.get("trained_on"):
        lines.append(f"  Data leakage: {format_leakage(metrics)}, which inflates the score")
    return lines


def format_headline(metrics: Metrics) -> str:
    """Return the primary values in `metrics` and the size of the data, as one phrase."""
    count = f"{metrics['examples']:,}"
    if _BUILT_IN_TASK_KEYS.isdisjoint(metrics):
        scores = [f"{name} {value:.4g}" for name, value in metrics.items() if name != "examples"]
        return f"{', '.join(scores)} on {count} examples"
    if "bleu" in metrics:
        return f"BLEU {metrics['bleu']:.2f}, chrF {metrics['chrf']:.2f} on {count} pairs"
    if "perplexity" in metrics:
        return f"perplexity {metrics['perplexity']:,.2f} per {metrics['unit']} ({count} tokens)"
    if "span_f1" in metrics:
        return (
            f"span F1 {metrics['span_f1']:.1%} (precision {metrics['span_precision']:.1%}, recall "
            f"{metrics['span_recall']:.1%}) on {count} sentences"
        )
    size = f"{metrics['words']:,} words" if "words" in metrics else f"{count} examples"
    if "micro_f1" in metrics:
        return (
            f"mean average precision {metrics['mean_average_precision']:.1%}, micro F1 "
            f"{metrics['micro_f1']:.1%}, exact match {metrics['accuracy']:.1%} on {size}"
        )
    return (
        f"accuracy {metrics['accuracy']:.1%} (95% interval {metrics['accuracy_low']:.1%} to "
        f"{metrics['accuracy_high']:.1%}) on {size}"
    )


def format_class_summary(metrics: Metrics) -> str:
    """Return the majority baseline, macro F1 and weakest class in a classifier's `metrics`."""
    summary = (
        f"Majority baseline {metrics['majority_baseline']:.1%}, macro F1 {metrics['macro_f1']:.1%}"
    )
    if "span_f1" in metrics:  # the headline has no accuracy to compare the baseline with
        summary = f"Word accuracy {metrics['accuracy']:.1%}. {summary}"
    name = find_weakest_class(metrics)
    if name is not None:
        recall, f1 = metrics[f"recall/{name}"], metrics[f"f1/{name}"]
        summary += f", weakest class {name} (recall {recall:.1%}, F1 {f1:.1%})"
    return summary


def format_class_rows(metrics: Metrics) -> list[list[str]]:
    """Return the name, example count, precision, recall and F1 of each class in `metrics`."""

    def format_row(name: str) -> list[str]:
        percentages = [f"{metrics[f'{key}/{name}']:.1%}" for key in ("precision", "recall", "f1")]
        return [name, f"{metrics[f'examples/{name}']:,}", *percentages]

    return [format_row(name) for name in list_scored_classes(metrics)]


def format_leakage(metrics: Metrics) -> str:
    """Return how many of the inputs behind `metrics` are in the model's training data."""
    if "perplexity" in metrics:
        noun = "lines"
    elif "bleu" in metrics:
        noun = "sources"
    else:
        noun = "examples"
    return f"{metrics['trained_on']:,} of the {noun} were trained on"
