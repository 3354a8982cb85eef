"""Man is to king as woman is to what? Three word embedding models are trained on a dictionary of
5.4 million words, and answer Mikolov's analogies among its 30,000 most frequent words, where a
random guess has an accuracy of 0.003%. The first five sections are semantic, and the rest
syntactic.
"""

from itertools import islice
from statistics import mean

from ...train import fit
from ...train.report.charts import Chart, Series
from ...train.tasks.vectors.predictor import WordVectors
from .base import Claim, ExperimentConfig, ExperimentResult
from .corpora import GCIDE_PATH, Dataset, fetch_dataset, read_gcide_lines

MODELS = ("cbow", "skipgram", "fasttext")
QUICK_LINE_COUNT = 100
MIN_GCIDE_LINE_COUNT = 5000  # a shorter file is not that dictionary


def evaluate_sections(model: WordVectors, questions: Dataset) -> dict[str, float]:
    """Return the accuracy of `model` on each section of `questions`."""
    metrics = model.evaluate(questions.paths)
    return {key.rpartition("/")[2]: value for key, value in metrics.items() if "/" in key}


def compute_mean_accuracy(accuracies: dict[str, float], *, syntactic: bool) -> float:
    """Return the mean of `accuracies` over the `syntactic` sections, or over the semantic ones."""
    selected = [value for name, value in accuracies.items() if name.startswith("gram") == syntactic]
    return mean(selected or [0])


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    dictionary_path = config.find_data(GCIDE_PATH.name) or GCIDE_PATH
    questions = fetch_dataset("questions", config)
    lines = list(
        islice(read_gcide_lines(dictionary_path), QUICK_LINE_COUNT if config.quick else None)
    )
    if len(lines) < MIN_GCIDE_LINE_COUNT:
        questions = questions._replace(is_comparable=False)
    models = {}
    for name in MODELS:
        run = fit(lines, model=name, epochs=5, out=config.scratch_directory / name)
        models[name] = run.model.as_type(WordVectors)
    accuracies = {name: evaluate_sections(model, questions) for name, model in models.items()}
    semantic = {name: compute_mean_accuracy(accuracies[name], syntactic=False) for name in MODELS}
    syntactic = {name: compute_mean_accuracy(accuracies[name], syntactic=True) for name in MODELS}

    word = [word for word in models["fasttext"].words if len(word) > 5][:100][-1]
    misspelling = word + 2 * word[-1]
    neighbors = [neighbor.word for neighbor in models["fasttext"].similar(misspelling, top=3)]
    claims = [
        Claim(
            f"{name} learns semantic and syntactic regularities",
            "both",
            f"{semantic[name]:.1%} and {syntactic[name]:.1%}",
            questions.get_verdict(min(semantic[name], syntactic[name]) > 0.01),
        )
        for name in MODELS
    ]
    claims += [
        Claim(
            "Subwords improve syntactic accuracy",
            "higher",
            f"{syntactic['fasttext']:.1%} against {syntactic['skipgram']:.1%}",
            questions.get_verdict(syntactic["fasttext"] > syntactic["skipgram"]),
        ),
        Claim(
            f"Subwords embed the unseen {misspelling}",
            "near related words",
            ", ".join(neighbors),
            questions.get_verdict(word in neighbors),
        ),
    ]
    series = [
        Series(name, range(1, len(sections) + 1), list(sections.values()))
        for name, sections in accuracies.items()
    ]
    return ExperimentResult(claims, [Chart("Accuracy", "section", series)])
