"""Defaults, summaries and resuming for a run whose classes are imbalanced."""

import itertools
import json

import numpy as np
import pytest
from bs4 import BeautifulSoup
from sentences import FILLER_WORDS

from exemplax.launch.output.summaries import format_run_summary
from exemplax.train import Settings, check, compare, fit
from exemplax.train.common.errors import Interrupted
from exemplax.train.data.imbalance import resolve_class_balance
from exemplax.train.engine import signals
from exemplax.train.tasks.text.classification_objective import ClassificationObjective

CLASS_SIZES = {"common": 150, "rare": 12, "rarest": 8}
OPTIONS = {"model": "text-fasttext", "buckets": 16, "steps": 100}


def generate_texts(class_sizes, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (" ".join(rng.permutation([*rng.choice(FILLER_WORDS, 9), label])), label)
        for label, size in class_sizes.items()
        for _ in range(size)
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    test_data = generate_texts(dict.fromkeys(CLASS_SIZES, 20), seed=1)
    output_directory = tmp_path_factory.mktemp("imbalanced")
    return fit(generate_texts(CLASS_SIZES), test=test_data, out=output_directory, **OPTIONS)


def test_default_fit_recalls_every_class(run):
    assert run.settings.balance_classes is True
    assert min(run.metrics["test"][f"recall/{name}"] for name in CLASS_SIZES) >= 0.4


def test_summary_and_report_show_baseline_macro_f1_and_weakest_class(run):
    page = BeautifulSoup((run.path / "report.html").read_text("utf-8"), "html.parser")
    for metrics in json.loads((run.path / "metrics.json").read_bytes()).values():
        (weakest_key,) = (key for key in metrics if key.startswith("weakest_class/"))
        for summary in (format_run_summary(run), page.p.text):
            assert f"baseline {metrics['majority_baseline']:.1%}" in summary
            assert f"macro F1 {metrics['macro_f1']:.1%}" in summary
            assert f"weakest class {weakest_key.partition('/')[2]} " in summary


def test_compare_ranks_imbalanced_runs_by_macro_f1(run):
    assert [row.metric for row in compare(run.path)] == ["macro_f1"]
    assert [row.metric for row in compare(run.path, metric="accuracy")] == ["accuracy"]


def test_every_report_figure_names_its_split(run):
    page = BeautifulSoup((run.path / "report.html").read_text("utf-8"), "html.parser")
    sections = [section for section in page.select("details") if section.summary.text != "Settings"]
    figures = [figure for section in sections for figure in section.select("figure, div > table")]
    assert len(figures) >= 7
    for figure in figures:
        label = figure.select_one("figcaption, caption, thead").text.lower()
        assert "validation" in label or "training" in label


@pytest.mark.parametrize(
    ("class_sizes", "requested", "expected"),
    [
        (CLASS_SIZES, None, True),
        (CLASS_SIZES, False, False),
        ({"a": 70, "b": 30}, None, False),
        ({"a": 200, "b": 30}, None, False),
        ({"a": 30, "b": 30, "typo": 1}, None, False),
    ],
)
def test_balance_classes_default(class_sizes, requested, expected):
    data = check(generate_texts(class_sizes))
    settings = resolve_class_balance(Settings(balance_classes=requested), data)
    assert settings.balance_classes is expected


def test_resume_rescores_checkpoint_that_was_ranked_by_accuracy(run, tmp_path, monkeypatch):
    data = generate_texts(CLASS_SIZES)
    poll_counter = itertools.count()

    def receive_signal():
        return signals.STOP_SIGNALS[0] if next(poll_counter) > 60 else 0

    with monkeypatch.context() as patch:
        patch.setattr(signals, "get_pending_signal", receive_signal)
        # An unbeatable (accuracy, -loss), which must not be compared with macro F1.
        patch.setattr(ClassificationObjective, "get_selection_score", lambda *_: (2.0, 0.0))
        with pytest.raises(Interrupted):
            fit(data, out=tmp_path, **OPTIONS)
    assert fit(data, out=tmp_path, **OPTIONS).metrics["valid"] == run.metrics["valid"]
