"""Kim's language model embeds each word from its characters, so neighboring words are often
spelled alike, and it can embed a word that it has never seen. It trains for 3 of its recipe's 14
epochs.
"""

from difflib import SequenceMatcher
from itertools import pairwise, starmap
from statistics import mean

from ...train import fit
from ...train.report.charts import Chart, Series
from ...train.report.page import Table
from ...train.tasks.text.language_model import NeuralLanguageModel
from .base import Claim, ExperimentConfig, ExperimentResult, Overrides
from .corpora import fetch_dataset

QUERY_WORDS = ("richard", "trading", "while", "computer-aided", "misinformed", "looooook")
PUBLISHED_NEIGHBORS = ("eduard", "gerard", "edward", "carl")  # of richard
NEIGHBOR_COUNT = 20
MAX_SAMPLE_SIZE = 200


def compute_spelling_similarity(first: str, second: str) -> float:
    """Return the fraction of the characters of `first` and `second` that are in matching blocks."""
    return SequenceMatcher(None, first, second).ratio()


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    dataset = fetch_dataset("ptb", config)
    train, valid, _ = dataset.read_lines()
    duration: Overrides = {"steps": 2} if config.quick else {"epochs": 3}
    run = fit(train, recipe="ptb-char-small", valid=valid, out=config.scratch_directory, **duration)
    vectors = run.model.as_type(NeuralLanguageModel).get_word_vectors(QUERY_WORDS)

    def find_neighbors(word: str) -> list[str]:
        return [neighbor.word for neighbor in vectors.similar(word, top=NEIGHBOR_COUNT)]

    sample = vectors.words[:: 1 + len(vectors.words) // MAX_SAMPLE_SIZE]
    similarities = [
        [compute_spelling_similarity(word, neighbor) for neighbor in find_neighbors(word)]
        for word in sample
    ]
    similarity_by_rank = [mean(column) for column in zip(*similarities, strict=True)]
    baseline_similarity = mean(starmap(compute_spelling_similarity, pairwise(sample)))
    neighbors = {word: find_neighbors(word)[:5] for word in QUERY_WORDS}
    claims = [
        Claim(
            "Nearest to richard",
            ", ".join(PUBLISHED_NEIGHBORS),
            ", ".join(neighbors["richard"]),
            None,
        ),
        Claim(
            "Neighbors share characters",
            "more than arbitrary pairs",
            f"{similarity_by_rank[0]:.0%} against {baseline_similarity:.0%}",
            dataset.get_verdict(similarity_by_rank[0] > 2 * baseline_similarity),
        ),
        Claim(
            "The unseen looooook",
            "near related words",
            ", ".join(neighbors["looooook"]),
            dataset.get_verdict(any("look" in word for word in neighbors["looooook"])),
        ),
    ]
    ranks = range(1, len(similarity_by_rank) + 1)
    chart = Chart("Characters in common", "neighbor rank", [Series("", ranks, similarity_by_rank)])
    rows = [[word, ", ".join(neighbors[word])] for word in QUERY_WORDS]
    return ExperimentResult(
        claims, [chart, Table(["Word", "Neighbors"], rows, text_column_count=2)]
    )
