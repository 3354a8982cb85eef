# pyright: reportMissingImports=false
"""The gensim and fastText side of the word vector benchmarks and format tests."""

import os
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from gensim import models

CPU_COUNT = os.process_cpu_count() or 1
MAX_ANALOGY_VOCABULARY = 30_000
ARCHITECTURES = {
    "cbow": (models.Word2Vec, {"sg": 0}),
    "skipgram": (models.Word2Vec, {"sg": 1}),
    "fasttext": (models.FastText, {"sg": 1}),
    "doc2vec-dm": (models.Doc2Vec, {"dm": 1}),
    "doc2vec-dbow": (models.Doc2Vec, {"dm": 0}),
}


class LookupJob(TypedDict):
    file: str
    reader: str  # word2vec-text, word2vec-binary, gensim-fasttext or fasttext
    words: list[str]


def load_binary_vectors(path: str) -> models.KeyedVectors:
    return models.KeyedVectors.load_word2vec_format(path, binary=True)


def train_vectors(
    corpus: str, out: str, model: str, seed: int, **settings: Any
) -> dict[str, float]:
    """Train `model` on the file `corpus` with every core, and save it to `out`.

    `settings` have gensim's names. Word vectors are saved in word2vec's binary format.
    """
    constructor, options = ARCHITECTURES[model]
    trained = constructor(corpus_file=corpus, workers=CPU_COUNT, seed=seed, **options, **settings)
    if model.startswith("doc2vec"):
        trained.save(out)
    else:
        trained.wv.save_word2vec_format(out, binary=True)
    return {"training_seconds": trained.total_train_time}


def score_vectors(vectors: str, analogies: str, pairs: list[str]) -> dict[str, float]:
    """Return the accuracy of `vectors` on `analogies`, and Spearman's rho on each of `pairs`."""
    model = load_binary_vectors(vectors)
    accuracy, _ = model.evaluate_word_analogies(analogies, restrict_vocab=MAX_ANALOGY_VOCABULARY)
    scores = {"analogies": accuracy}
    for path in pairs:
        _, spearman, _ = model.evaluate_word_pairs(path)
        scores[Path(path).stem] = float(spearman.statistic)
    return scores


def find_neighbors(vectors: str, word: str) -> dict[str, float]:
    """Return the nearest words to `word` in the file `vectors`, with their cosine similarity."""
    return dict(load_binary_vectors(vectors).most_similar(word))


def infer_vectors(model: str, documents: str, out: str, epochs: int) -> dict[str, float]:
    """Save to `out` the vector that the doc2vec `model` infers for each line of `documents`."""
    doc2vec = models.Doc2Vec.load(model)
    lines = Path(documents).read_text().splitlines()
    np.save(out, [doc2vec.infer_vector(line.split(), epochs=epochs) for line in lines])
    return {}


def write_reference_files(corpus: str, directory: str) -> dict[str, float]:
    """Train small models on `corpus` with gensim and fastText. Save each format in `directory`."""
    import fasttext

    gensim_model = models.FastText(
        corpus_file=corpus,
        epochs=2,
        vector_size=12,
        min_count=1,
        bucket=5000,
        min_n=1,
        max_n=4,
        workers=1,
    )
    gensim_model.wv.save_word2vec_format(f"{directory}/gensim.txt")
    gensim_model.wv.save_word2vec_format(f"{directory}/gensim.bin", binary=True)
    models.fasttext.save_facebook_model(gensim_model, f"{directory}/gensim-fasttext.bin")
    fasttext_model = fasttext.train_unsupervised(
        corpus, epoch=2, dim=12, minCount=1, bucket=5000, thread=1, verbose=0
    )
    fasttext_model.save_model(f"{directory}/fasttext.bin")
    return {}


def look_up_vectors(jobs: list[LookupJob]) -> dict[str, list[list[list[float]]]]:
    """Return, for each of `jobs`, the vectors of its words."""
    import fasttext

    readers = {
        "word2vec-text": models.KeyedVectors.load_word2vec_format,
        "word2vec-binary": load_binary_vectors,
        "gensim-fasttext": lambda path: models.fasttext.load_facebook_model(path).wv,
        "fasttext": fasttext.load_model,
    }
    vectors = []
    for job in jobs:
        model = readers[job["reader"]](job["file"])
        vectors.append([model[word].tolist() for word in job["words"]])
    return {"vectors": vectors}
