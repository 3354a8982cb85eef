"""A run's report, parsed as HTML and rendered in a browser."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from bs4 import BeautifulSoup
from sentences import create_numeral_pairs, create_reviews

from exemplax.train import fit
from exemplax.train.common.progress import log_info, log_status
from exemplax.train.metrics.classification import compute_classification_metrics
from exemplax.train.report.classifiers import ClassifierPredictions
from exemplax.train.report.page import write_page
from exemplax.train.tasks.text.task import TextTask

MARKUP_LABELS = ["<script>alert(1)</script>", '$x$ "猫" & {{ 7 * 7 }}']


def read_sections(path):
    """Return the sections of the page at `path` by title, and check that it is self-contained."""
    page = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    assert not page.select("script, link, iframe, [href]")
    assert all(element["src"].startswith("data:image/") for element in page.select("[src]"))
    return {section.summary.text: section for section in page.select("details")}


def read_cells(section):
    return [[cell.text for cell in row.select("td")] for row in section.select("tr")[1:]]


@pytest.fixture(scope="module")
def text_run(tmp_path_factory):
    """A classifier with markup in its labels, one empty text and one mislabeled validation text."""
    reviews = create_reviews(300)
    renamed = dict(zip(sorted({label for _, label in reviews}), MARKUP_LABELS, strict=True))
    data = [(text, renamed[label]) for text, label in reviews]
    text, label = data[0]
    (wrong_label,) = set(MARKUP_LABELS) - {label}
    train = [*data[:200], ("", MARKUP_LABELS[0])]
    valid = [*data[200:], (f"<img src=x> {text} {text}", wrong_label)]
    options = {"model": "text-fasttext", "buckets": 16, "steps": 200, "dropout": 0}
    return fit(train, valid=valid, out=tmp_path_factory.mktemp("run"), **options)


def test_report_escapes_markup_and_lists_mislabeled_example_first(text_run):
    sections = read_sections(text_run.path / "report.html")
    class_names = [row[0] for row in read_cells(sections["Per-class metrics"])]
    assert sorted(class_names) == sorted(MARKUP_LABELS)
    errors = sections.get("Likely label errors") or sections["Highest-loss errors"]
    assert read_cells(errors)[0][0].startswith("<img src=x>")


def test_report_describes_data_methods_and_settings(text_run):
    sections = read_sections(text_run.path / "report.html")
    assert " 1 (" in sections["Data"].text  # the count of skipped texts, and the reason
    assert "AdamW ran for 200 steps" in sections["Methods"].text
    assert ["model", '"text-fasttext"'] in read_cells(sections["Settings"])


def test_confusion_matrix_agrees_with_accuracy(text_run):
    cells = read_cells(read_sections(text_run.path / "report.html")["Confusion matrix"])
    matrix = np.array([[int(cell or 0) for cell in row] for row in cells])
    assert matrix.sum() == 101
    assert matrix.trace() / 101 == text_run.metrics["valid"]["accuracy"]


def test_data_section_holds_info_messages_but_not_status_messages(tmp_path, monkeypatch, capsys):
    create_job = TextTask.create_job

    def log_then_create_job(*arguments):
        log_info("Running on: an info message, whatever its wording.")
        log_status("Skipped 1: a status message.")
        return create_job(*arguments)

    monkeypatch.setattr(TextTask, "create_job", log_then_create_job)
    log_info("A message from before the run.")
    fit(["one two three"] * 9, model="ngram-lm", out=tmp_path)
    paragraphs = [p.text for p in read_sections(tmp_path / "report.html")["Data"].select("p")]
    assert paragraphs.count("Running on: an info message, whatever its wording.") == 1
    output = capsys.readouterr().err
    assert all(paragraph in output for paragraph in paragraphs)
    for message in ("Skipped 1: a status message.", "A message from before the run."):
        assert message in output
        assert message not in paragraphs


def create_classifier_sections(class_count, is_multi_label=False):
    """Return the sections of a synthetic image classifier that confidently contradicts row 7."""
    labels = np.arange(3000) % class_count
    names = [f"a long name for class {index}" for index in range(class_count)]
    one_hot = np.eye(class_count, dtype=bool)[labels]
    logits = np.random.default_rng(0).normal(size=one_hot.shape).astype(np.float32) + 2.0 * one_hot
    logits[7, 0] += 30
    targets = one_hot if is_multi_label else labels
    pixels = np.zeros((64, 64, 3), np.uint8)
    predictions = ClassifierPredictions(logits, targets, names, lambda row: (f"{row}.jpg", pixels))
    return predictions.create_sections(compute_classification_metrics(logits, targets, names))


@pytest.mark.parametrize(("class_count", "is_multi_label"), [(2, False), (1000, False), (3, True)])
def test_page_size_is_bounded_for_any_class_count(class_count, is_multi_label, tmp_path):
    path = tmp_path / "page.html"
    write_page(path, "Title", "", create_classifier_sections(class_count, is_multi_label))
    sections = read_sections(path)
    assert len(read_cells(sections["Per-class metrics"])) == class_count
    if is_multi_label:
        assert "Confusion matrix" not in sections
    else:
        assert len(read_cells(sections["Confusion matrix"])) == min(class_count, 20)
    assert sections["Likely label errors"].figcaption.text.endswith(" 7.jpg")
    assert sections["Reliability diagram"].svg
    assert path.stat().st_size < 500_000


def test_linear_probe_report_names_its_method(finished):
    assert "logistic regression" in read_sections(finished.path / "report.html")["Methods"].text


def test_word_vector_report_lists_neighbors(vector_run):
    run = vector_run("skipgram")
    sections = read_sections(run.path / "report.html")
    word, neighbors = read_cells(sections["Nearest neighbors"])[0]
    assert neighbors.split(", ")[0] == run.model.similar(word)[0][0]
    assert "decayed linearly" in sections["Methods"].text


def test_translation_report_shows_samples_and_alignment(tmp_path):
    options = {"dim": 16, "hidden": 16, "steps": 60, "learning_rate": 0.02}
    run = fit(create_numeral_pairs(), model="seq2seq-attention", out=tmp_path, **options)
    sections = read_sections(tmp_path / "report.html")
    source, output, _ = read_cells(sections["Translations"])[0]
    assert run.model.predict(source) == [output]
    assert "Alignment" in sections
    assert len(sections["Learning curves"].select("svg")) == 3


def test_compare_overlays_learning_curves(text_run, exemplax, tmp_path):
    exemplax("compare", text_run.path, "--out", "runs.html")
    sections = read_sections(tmp_path / "runs.html")
    assert len(sections["Learning curves"].select("polyline")) == 3
    assert sections["Metrics"].caption.text == "Validation data"
    assert "--overwrite" in exemplax("compare", text_run.path, "--out", "runs.html", status=2)


# Renders a page in an iframe, and sets the title to [fits the width, every image is drawn].
LAYOUT_SCRIPT = """<body><script>
const frame = document.body.appendChild(document.createElement("iframe"));
frame.width = %d;
frame.srcdoc = %s;
frame.onload = () => {
  const page = frame.contentDocument, root = page.documentElement;
  const images = [...page.querySelectorAll("img, svg")];
  const isDrawn = images.every(image => image.naturalWidth !== 0 && image.clientWidth);
  document.title = JSON.stringify([root.scrollWidth <= root.clientWidth, isDrawn]);
};</script>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [360, 1280])
def test_browser_draws_images_without_horizontal_overflow(text_run, width, tmp_path):
    write_page(tmp_path / "classes.html", "Title", "", create_classifier_sections(1000))
    harness = tmp_path / "harness.html"
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    options += ["--no-first-run", f"--user-data-dir={tmp_path}/profile", "--dump-dom"]
    for path in (tmp_path / "classes.html", text_run.path / "report.html"):
        page = json.dumps(path.read_text("utf-8")).replace("<", "\\u003c")
        harness.write_text(LAYOUT_SCRIPT % (width, page))
        command = ["chromium", *options, harness.as_uri()]
        result = subprocess.run(command, capture_output=True, timeout=120)
        assert b"<title>[true,true]</title>" in result.stdout
