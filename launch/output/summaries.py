"""Summaries of data, runs and evaluations, for standard output."""

from typing import TYPE_CHECKING

from ...train import Run
from ...train.common.progress import escape_control_characters
from .display import print_table

if TYPE_CHECKING:
    from ...train.data.partition import Partition
    from ...train.data.text.corpus import Vocabulary
    from ...train.metrics import Metrics

MAX_LISTED_WORDS = 10


def print_data_summary(data: Partition | Vocabulary) -> None:
    """Print the class counts of labeled `data`, or the most frequent words of a vocabulary."""
    from ...train.data.partition import Partition

    if isinstance(data, Partition):
        _print_class_counts(data)
        return
    word_counts = zip(data.words[:MAX_LISTED_WORDS], data.counts.tolist(), strict=False)
    rows = ([word, f"{count:,}"] for word, count in word_counts)
    print_table(["most frequent words", "count"], rows)


def print_evaluation(metrics: Metrics) -> None:
    """Print the `metrics` that `Predictor.evaluate` returned, in the layout of their task."""
    if "coverage" in metrics:
        print(escape_control_characters("\n".join(_format_vector_metrics(metrics))))
    elif "bleu" in metrics:
        _print_translation_metrics(metrics)
    elif "perplexity" in metrics:
        _print_language_model_metrics(metrics)
    else:
        _print_classification_metrics(metrics)


def format_run_summary(run: Run) -> str:
    """Return the main metrics of each split of `run`, and its directory, as lines of text."""
    lines = []
    if "train" in run.metrics:
        lines.append(f"Training loss {run.metrics['train']['loss']:.3f}")
    for title, split in (("Validation", "valid"), ("Test", "test")):
        metrics = run.metrics.get(split, {})
        if "coverage" in metrics:
            lines += [f"{title}, {line}" for line in _format_vector_metrics(metrics)]
        elif metrics:
            from ...train.metrics.formatting import format_summary_lines

            lines += map(escape_control_characters, format_summary_lines(title, metrics))
    return "\n".join([*lines, f"The model is in {run.path}"])


def _print_class_counts(data: Partition) -> None:
    import numpy as np

    from ...train.data.imbalance import has_imbalanced_validation, should_balance_classes

    indices_by_column = {f"{data.noun}s": np.arange(len(data.examples))}
    for split, indices in (("train", data.train), ("valid", data.valid), ("test", data.test)):
        if indices.size:
            indices_by_column[split] = indices
    columns = [
        [f"{count:,}" for count in (*data.count_labels(indices).tolist(), len(indices))]
        for indices in indices_by_column.values()
    ]
    print_table(
        ["class", *indices_by_column], zip([*data.label_names, "(all)"], *columns, strict=True)
    )
    if should_balance_classes(data):
        print("\nThe classes are imbalanced, so balance_classes is true by default.")
    elif has_imbalanced_validation(data):
        print(
            "\nThe classes are imbalanced. If rare ones matter as much: --set balance_classes=true"
        )


def _print_classification_metrics(metrics: Metrics) -> None:
    from ...train.metrics.formatting import (
        format_class_rows,
        format_class_summary,
        format_headline,
        format_leakage,
    )

    class_rows = format_class_rows(metrics)
    print_table(["class", "examples", "precision", "recall", "F1"], class_rows)
    print(f"\n{_capitalize_first(format_headline(metrics))}")
    print(escape_control_characters(format_class_summary(metrics)))
    if "top5" in metrics and (len(class_rows) > 5 or metrics["top5"] < 1):
        print(f"Top-1 {metrics['accuracy']:.1%}, top-5 {metrics['top5']:.1%}")
    print(f"Loss {metrics['loss']:.3f}, calibration error {metrics['calibration_error']:.1%}")
    counts = (
        f"{format_leakage(metrics)}, and "
        f"{metrics['unknown_labels']:,} have a label that the model lacks"
    )
    if "unreadable" in metrics:
        counts += f"; {metrics['unreadable']:,} more were unreadable"
    print(counts)


def _print_language_model_metrics(metrics: Metrics) -> None:
    from ...train.metrics.formatting import format_headline, format_leakage

    print(f"{_capitalize_first(format_headline(metrics))}; loss {metrics['loss']:.4f} nats")
    if unknown_count := metrics.get("unknown_words"):
        print(f"{unknown_count:,} of those are not in the vocabulary, and were scored as <unk>")
    if "trained_on" in metrics:
        print(format_leakage(metrics))


def _print_translation_metrics(metrics: Metrics) -> None:
    from ...train.metrics.formatting import format_headline, format_leakage

    headline = format_headline(metrics)
    if "loss" in metrics:
        headline += f"; loss {metrics['loss']:.4f} nats"
    print(headline)
    bleu_by_length = [
        f"{key.removeprefix('bleu/')} {value:.2f}"
        for key, value in metrics.items()
        if key.startswith("bleu/")
    ]
    if bleu_by_length:
        print(f"BLEU by source length, in thirds: {', '.join(bleu_by_length)}")
    print(f"The output is {metrics['length_ratio']:.1%} of the references' length")
    print(format_leakage(metrics))
    print(f"BLEU signature: {metrics['signature']}")
    print(f"chrF signature: {metrics['chrf_signature']}")


def _format_vector_metrics(metrics: Metrics) -> list[str]:
    """Return a line for each evaluation file. With several, each key ends in `/FILE`."""
    suffixes = [key.removeprefix("coverage") for key in metrics if key.startswith("coverage/")]
    lines = []
    for suffix in suffixes or [""]:
        accuracy = metrics.get(f"analogy_accuracy{suffix}")
        spearman = metrics.get(f"spearman{suffix}")
        if accuracy is not None:
            score = f"analogy accuracy {accuracy:.1%}"
        elif spearman is not None:
            score = f"Spearman {spearman:.3f}, Pearson {metrics[f'pearson{suffix}']:.3f}"
        else:
            score = "too few known words for a score"
        title = suffix.removeprefix("/") or "Score"
        lines.append(
            f"{title}: {score}, on {metrics[f'examples{suffix}']:,} questions "
            f"(coverage {metrics[f'coverage{suffix}']:.1%})"
        )
    return lines


def _capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]
