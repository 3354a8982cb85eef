"""Word and document vectors against gensim, as whole processes with the same settings."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from cyclopts import Parameter

from ...train import export, fit, load
from ...train.data.text_file import TextFile
from ...train.tasks.vectors.scores import normalize_rows
from ..experiments.corpora import GCIDE_PATH, read_gcide_lines
from .inputs import get_sst2_path
from .processes import (
    CURRENT_PYTHON,
    DEFAULT_PYTHONS,
    JsonObject,
    Pythons,
    TimedRun,
    format_exemplax_title,
    format_settings,
    print_table,
    run_cold_training,
    run_peer_job,
    select_pythons,
)
from .summaries import print_durations

GensimPython = Annotated[Path, Parameter(help="A Python with gensim.")]

GENSIM_SETTING_NAMES = {"dim": "vector_size", "negatives": "negative", "learning_rate": "alpha"}
INFERENCE_EPOCHS = 20


class _Scorers(NamedTuple):
    score_run: Callable[[Path], JsonObject]  # takes an Exemplax run directory
    score_gensim_file: Callable[[Path], JsonObject]


def write_gcide_corpus(out: Path, *, dictionary: Path = GCIDE_PATH) -> None:
    """Write Debian's dict-gcide as a corpus of words of a to z, with 1,000 words per line.

    Args:
        out: The new file.
        dictionary: The compressed dictionary.
    """
    with out.open("x") as file:
        file.writelines(f"{line}\n" for line in read_gcide_lines(dictionary))


def benchmark_word_vectors(
    corpus: Path,
    questions: Path,
    *,
    peer_python: GensimPython,
    model: tuple[str, ...] = ("skipgram", "cbow", "fasttext"),
    dim: int = 100,
    python: Pythons = DEFAULT_PYTHONS,
    seeds: int = 3,
) -> None:
    """Train word vectors, and have gensim score both sides on analogies and word pairs.

    Args:
        corpus: The training text.
        questions: The directory of questions-words.txt, wordsim353.tsv and simlex999.txt.
        model: The architectures.
        dim: The length of a vector.
        seeds: The number of seeds for gensim and the first Python. The others run one.
    """

    def score_file(vector_path: Path) -> JsonObject:
        return run_peer_job(
            peer_python,
            "gensim_vectors.score_vectors",
            vectors=vector_path,
            analogies=questions / "questions-words.txt",
            pairs=[questions / "wordsim353.tsv", questions / "simlex999.txt"],
        ).result

    def score_run(run_directory: Path) -> JsonObject:
        vector_path = run_directory / "vectors.bin"
        return score_file(export(run_directory, format="word2vec-binary", out=vector_path))

    scorers = _Scorers(score_run, score_file)
    for name in model:
        settings = {"dim": dim, "epochs": 5, "learning_rate": 0.05 if name == "cbow" else 0.025}
        _compare_with_gensim(corpus, name, settings, scorers, peer_python, python, seeds)


def benchmark_document_vectors(
    corpus: Path,
    texts: Path,
    *,
    peer_python: GensimPython,
    model: tuple[str, ...] = ("doc2vec-dbow", "doc2vec-dm"),
    epochs: int = 5,
    python: Pythons = DEFAULT_PYTHONS,
    seeds: int = 3,
) -> None:
    """Train doc2vec, and score its inferred vectors on the Lee similarities and on SST-2.

    Args:
        corpus: The training text.
        texts: The directory that holds lee/ and sst2/.
        model: The architectures.
        epochs: The number of training epochs.
        seeds: The number of seeds for gensim and the first Python. The others run one.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    lee_documents = TextFile(texts / "lee" / "lee.cor").read_text().splitlines()
    lee_ratings = np.loadtxt(texts / "lee" / "similarities0-1.txt")
    lee_pairs = np.triu_indices(len(lee_documents), 1)
    train = TextFile(get_sst2_path(texts, "train")).read_text().splitlines()
    test = TextFile(get_sst2_path(texts, "dev")).read_text().splitlines()
    labels = [line[0] for line in train + test]
    documents = [
        " ".join(re.findall("[a-z]+", line.lower())) for line in lee_documents + train + test
    ]

    def score_vectors(vectors: np.ndarray) -> JsonObject:
        lee_vectors = normalize_rows(vectors[: len(lee_documents)])
        similarities = lee_vectors @ lee_vectors.T
        features = scale(vectors[len(lee_documents) :].astype(float))
        classifier = LogisticRegression(max_iter=1000)
        classifier.fit(features[: len(train)], labels[: len(train)])
        return {
            "Lee, Pearson": np.corrcoef(similarities[lee_pairs], lee_ratings[lee_pairs])[0, 1],
            "SST-2 accuracy": classifier.score(features[len(train) :], labels[len(train) :]),
        }

    def score_run(run_directory: Path) -> JsonObject:
        return score_vectors(np.nan_to_num(load(run_directory).embed(documents)))

    def score_gensim_file(model_path: Path) -> JsonObject:
        document_path = model_path.with_name("documents.txt")
        document_path.write_text("\n".join(documents) + "\n")
        vector_path = document_path.with_suffix(".npy")
        run_peer_job(
            peer_python,
            "gensim_vectors.infer_vectors",
            model=model_path,
            documents=document_path,
            out=vector_path,
            epochs=INFERENCE_EPOCHS,
        )
        return score_vectors(np.load(vector_path))

    scorers = _Scorers(score_run, score_gensim_file)
    for name in model:
        settings = {"dim": 100, "epochs": epochs, "learning_rate": 0.025}
        _compare_with_gensim(corpus, name, settings, scorers, peer_python, python, seeds)


def benchmark_vector_scaling(
    corpus: Path, *, vocabularies: tuple[int, ...] = (10_000, 100_000, 1_000_000)
) -> None:
    """Time skip-gram on a corpus and on ten copies of it, and its update by vocabulary size.

    Args:
        corpus: The training text.
        vocabularies: The vocabulary sizes, each of a generated corpus.
    """
    rows = []
    for copy_count in (1, 10):
        files = [corpus] * copy_count
        options = ["--model=skipgram", "--epochs=5", f"--min-count={5 * copy_count}"]
        run = run_cold_training(CURRENT_PYTHON, "train", *files, *options)
        token_count = run.result["train"]["examples"]
        rows.append([f"{token_count:,}", f"{run.seconds:.1f} s", f"{run.peak_gigabytes:.2f} GB"])
    print_table(["Tokens", "Time", "Peak memory"], rows)

    rows = []
    rng = np.random.default_rng(0)
    for vocabulary_size in vocabularies:
        zipf_ids = (vocabulary_size ** rng.random(5_000_000)).astype(int)
        words = rng.permutation(np.concatenate([np.arange(vocabulary_size), zipf_ids])).astype(str)
        lines = (" ".join(line) for line in np.array_split(words, 5000))
        plan = fit(lines, model="skipgram", min_count=1, sample=0, dry_run=True).plan
        assert plan
        rows.append([f"{vocabulary_size:,}", f"{1e6 * plan.batch_size / plan.model_rate:.0f} µs"])
    print_table(["Vocabulary", "Time per update"], rows)


def _compare_with_gensim(
    corpus: Path,
    model: str,
    settings: JsonObject,
    scorers: _Scorers,
    peer_python: Path,
    pythons: tuple[Path, ...],
    seed_count: int,
) -> None:
    settings = settings | {"negatives": 5, "min_count": 5, "sample": 1e-3}
    if model != "doc2vec-dbow":
        settings["window"] = 5
    gensim_settings = {GENSIM_SETTING_NAMES.get(key, key): value for key, value in settings.items()}
    arguments = ["train", corpus, "--model", model, *format_settings(settings)]
    runs: dict[str, list[TimedRun]] = defaultdict(list)
    for seed in range(seed_count):
        with tempfile.TemporaryDirectory() as work_directory:
            model_path = Path(work_directory, "gensim")
            run = run_peer_job(
                peer_python,
                "gensim_vectors.train_vectors",
                corpus=corpus,
                out=model_path,
                model=model,
                seed=seed,
                **gensim_settings,
            )
            runs["gensim"].append(run._replace(result=scorers.score_gensim_file(model_path)))
        for python in select_pythons(pythons, seed):
            run = run_cold_training(
                python, *arguments, f"--seed={seed}", score_run=scorers.score_run
            )
            runs[format_exemplax_title(python)].append(run)
    print_durations(model, runs)
