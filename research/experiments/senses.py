"""Static word vectors have one vector per word. ELMo and BERT have one per occurrence, and
occurrences of one sense should be more similar than occurrences of different senses. This ELMo is
small, and trains for one epoch on only the Penn Treebank and Multi30k's captions. The sentences and
their senses are model-written.
"""

from typing import NamedTuple

import numpy as np

from ...train import fit, load
from ...train.report.charts import Chart, Series
from ...train.tasks.predictor import Predictor
from ...train.tasks.text.encoder import TextEncoder
from .base import Claim, ExperimentConfig, ExperimentResult, Overrides
from .corpora import fetch_dataset

BERT_SOURCE = "google-bert/bert-base-uncased"
QUICK_BERT_SOURCE = "sentence-transformers/all-MiniLM-L6-v2"
SAME_SENSE_INDICES = [1, 0, 3, 2]  # for each of a word's sentences, the other one with its sense
SENTENCES = {  # two with one sense of the word, and two with another
    "bank": (
        "a man is fishing on the bank of a river",
        "two dogs run along the muddy bank near the water",
        "the bank raised its interest rate on loans",
        "she said the bank would lend the company more money",
    ),
    "plant": (
        "a woman is watering a green plant in her garden",
        "the tall plant has yellow flowers and wide leaves",
        "the company will close its plant and lay off workers",
        "output at the steel plant fell in the third quarter",
    ),
    "play": (
        "three children play in the sand by the sea",
        "the boys play soccer after school",
        "the new play opened at a theater last night",
        "critics called his first play too long",
    ),
    "rose": (
        "she holds a red rose in her hand",
        "a white rose grows beside the door",
        "sales rose sharply in october",
        "the dollar rose against the yen",
    ),
}


class SenseSeparation(NamedTuple):
    within_sense: float  # the mean correlation of two occurrences with the same sense
    between_senses: float
    neighbor_accuracy: float  # how often the nearest occurrence has the same sense


def measure_sense_separation(model: Predictor, layer: str | None = None) -> SenseSeparation:
    """Return how well `layer` of the text encoder `model` separates the senses in `SENTENCES`."""
    encoder = model.as_type(TextEncoder)
    within_sense = []
    between_senses = []
    is_correct = []
    for word, sentences in SENTENCES.items():
        embeddings = encoder.embed_words(sentences, layer=layer)
        correlations = np.corrcoef([vectors[words.index(word)] for words, vectors in embeddings])
        within_sense += [correlations[0, 1], correlations[2, 3]]
        between_senses += correlations[:2, 2:].ravel().tolist()
        nearest_indices = (correlations - 2 * np.eye(4)).argmax(1)  # excludes the diagonal
        is_correct += (nearest_indices == SAME_SENSE_INDICES).tolist()
    return SenseSeparation(
        float(np.mean(within_sense)), float(np.mean(between_senses)), float(np.mean(is_correct))
    )


def train_elmo(config: ExperimentConfig) -> Predictor:
    news = fetch_dataset("ptb", config).read_lines()[0]
    english_captions = fetch_dataset("multi30k", config).read_lines()[1]
    lines = np.random.default_rng(0).permutation(news + english_captions).tolist()
    overrides: Overrides = {"steps": 2, "hidden": 16} if config.quick else {"epochs": 1}
    run_path = config.scratch_directory
    run = fit(lines, model="elmo", tokenizer="words", lowercase=True, out=run_path, **overrides)
    return run.model


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    elmo = train_elmo(config).as_type(TextEncoder)
    bert = load(QUICK_BERT_SOURCE if config.quick else BERT_SOURCE).as_type(TextEncoder)
    claims = []
    series = []
    for name, model in (("ELMo", elmo), ("BERT", bert)):
        scores = measure_sense_separation(model)
        measured = (
            f"correlations of {scores.within_sense:.2f} and {scores.between_senses:.2f}; "
            f"{scores.neighbor_accuracy:.0%} of nearest neighbors have the same sense"
        )
        is_comparable = model is bert and not config.quick
        holds = scores.within_sense > scores.between_senses + 0.1 if is_comparable else None
        claims.append(Claim(f"{name} separates senses", "a vector for each", measured, holds))
        layers = model.layers[:2] if config.quick else model.layers
        layer_scores = [measure_sense_separation(model, layer) for layer in layers]
        gaps = [scores.within_sense - scores.between_senses for scores in layer_scores]
        series.append(Series(name, range(len(gaps)), gaps))
    chart = Chart("Correlation within a sense, minus that between senses", "layer", series)
    return ExperimentResult(claims, [chart])
