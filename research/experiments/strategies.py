"""Which part of a pretrained network to train, with little or much data that is similar to
ImageNet (animals) or different from it (digits). Little data is 5 images per class. Each strategy
takes 100 steps on images of 96 pixels, with one seed, and accuracies within one point count as
tied.
"""

from ...train import finetune, fit
from ...train.report.charts import Chart, Series
from ...train.report.page import Table
from .animals import LabeledImages, load_animal_photos, select_checkpoint
from .base import Claim, ExperimentConfig, ExperimentResult, Overrides
from .digits import Digits, load_digits

STRATEGIES = ("head", "last", "all", "scratch")
# By the amount of data and its domain: the recommended strategy, and the published advice.
RECOMMENDATIONS = {
    ("little", "similar"): ("head", "replace the classifier"),
    ("much", "similar"): ("last", "tune a few layers"),
    ("much", "different"): ("all", "tune more layers"),
    ("little", "different"): ("scratch", "no gain from transfer"),
}
DIGIT_AUGMENTATION: Overrides = {"augment.flip": False, "augment.crop": 0.7}
TIE_MARGIN = 0.01


def limit_per_class(examples: LabeledImages, max_count: int) -> LabeledImages:
    """Return the first `max_count` of each class in `examples`, grouped by class."""
    examples_by_label: dict[str, LabeledImages] = {}
    for image, label in examples:
        examples_by_label.setdefault(label, []).append((image, label))
    return [example for group in examples_by_label.values() for example in group[:max_count]]


def convert_digits(digits: Digits) -> LabeledImages:
    return [(image, str(label)) for image, label in zip(*digits, strict=True)]


def measure_accuracy(
    strategy: str, train: LabeledImages, config: ExperimentConfig, overrides: Overrides
) -> float:
    """Return the test accuracy of `strategy` on `train`. `overrides` must give `test` and `out`."""
    checkpoint = select_checkpoint(config)
    overrides = overrides | {"valid_fraction": 0, "image_size": 64 if config.quick else 96}
    if strategy != "head":  # a linear probe takes no optimizer steps
        overrides["steps"] = 1 if config.quick else 100
        overrides["batch_size"] = 16 if config.quick else 32
    if strategy == "scratch":
        run = fit(train, model=checkpoint.architecture, **overrides)
    else:
        run = finetune(train, source=checkpoint.source, strategy=strategy, **overrides)
    return run.metrics["test"]["accuracy"]


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    train_digits, test_digits = load_digits(1197)
    splits_by_domain = {
        "similar": load_animal_photos(config),
        "different": (convert_digits(train_digits), convert_digits(test_digits)),
    }
    architecture = select_checkpoint(config).architecture
    strategies = STRATEGIES[:1] if config.quick else STRATEGIES
    claims = []
    series = []
    rows = []
    for (amount, domain), (recommended, advice) in RECOMMENDATIONS.items():
        train, test = splits_by_domain[domain]
        if config.quick:
            train, test = limit_per_class(train, 6), test[:20]
        if amount == "little":
            train = limit_per_class(train, 5)
        accuracies = {}
        for strategy in strategies:
            run_path = config.scratch_directory / amount / domain / strategy
            overrides: Overrides = {"test": test, "out": run_path}
            if domain == "different":
                overrides |= DIGIT_AUGMENTATION
            accuracies[strategy] = measure_accuracy(strategy, train, config, overrides)

        threshold = max(accuracies.values()) - TIE_MARGIN
        best = [strategy for strategy in strategies if accuracies[strategy] >= threshold]
        holds = None if len(best) == len(strategies) else recommended in best  # None if all tie
        title = f"{amount.capitalize()} {domain} data"
        measured = ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in accuracies.items())
        claims.append(Claim(f"{title}, {architecture}", advice, measured, holds))
        series.append(Series(title, range(len(strategies)), list(accuracies.values())))
        rows.append([title, *(f"{accuracy:.1%}" for accuracy in accuracies.values())])
    chart = Chart("Test accuracy", ", ".join(strategies), series)
    return ExperimentResult(claims, [chart, Table(["", *strategies], rows)])
