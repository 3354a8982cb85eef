"""Text classification, tagging and language modeling against PyTorch and transformers."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter

from ...train import fit
from ...train.data.text_file import iter_lines
from ...train.tasks.text.scoring import decode_spans
from .inputs import (
    DISTILBERT,
    DISTILBERT_SST2,
    MINILM,
    get_sst2_path,
    read_sst2_sentences,
    read_tagged_sentences,
)
from .processes import (
    CURRENT_PYTHON,
    DEFAULT_PYTHONS,
    PeerPython,
    Pythons,
    TimedRun,
    format_exemplax_title,
    print_table,
    run_cold_training,
    run_exemplax_job,
    run_peer_job,
    select_pythons,
    time_cli,
)
from .summaries import TORCH_VARIANTS, TimedJob, compare_rates, format_mean, print_durations

# The schedule and the data that peers/torch_text.py fine-tunes with.
PEER_MATCHING_OPTIONS = ("--set=schedule=linear", "--set=valid_fraction=0")
PEER_TITLE = "transformers, tuned"
LSTM_REPEATS = 30


def benchmark_sentiment(
    texts: Path,
    *,
    peer_python: PeerPython,
    source: str = DISTILBERT,
    strategy: str = "auto",
    python: Pythons = DEFAULT_PYTHONS,
    seeds: int = 3,
) -> None:
    """Time one epoch of SST-2 as a whole process, and score it on the development split.

    Args:
        texts: The directory that holds sst2/.
        source: The checkpoint to fine-tune.
        strategy: Exemplax's fine-tuning strategy. The peer tunes every layer.
        seeds: The number of seeds for the peer and the first Python. The others run one.
    """
    train, test = get_sst2_path(texts, "train"), get_sst2_path(texts, "dev")
    arguments = ["finetune", train, "--test", test, "--from", source, "--strategy", strategy]
    arguments += ["--epochs=1", *PEER_MATCHING_OPTIONS]
    runs: dict[str, list[TimedRun]] = defaultdict(list)
    for seed in range(seeds):
        run = run_peer_job(
            peer_python,
            "torch_text.finetune_classifier",
            source=source,
            train=train,
            test=test,
            epochs=1,
            seed=seed,
        )
        runs[PEER_TITLE].append(run)
        for executable in select_pythons(python, seed):
            run = run_cold_training(executable, *arguments, f"--seed={seed}")
            runs[format_exemplax_title(executable)].append(run._replace(result=run.result["test"]))
    print_durations(source, runs)


def benchmark_entities(
    texts: Path,
    *,
    peer_python: PeerPython,
    source: str = "google-bert/bert-base-cased",
    seeds: int = 1,
) -> None:
    """Tune every layer on WNUT17 for two epochs in batches of 16, and score the test split.

    Args:
        texts: The directory that holds wnut17/.
        source: The checkpoint to fine-tune.
        seeds: The number of seeds.
    """
    train = texts / "wnut17" / "wnut17train.conll"
    test = texts / "wnut17" / "emerging.test.annotated"
    expected_spans = _collect_spans(sentence.tags for sentence in read_tagged_sentences(test))
    arguments = ["finetune", train, "--test", test, "--from", source, "--strategy=all"]
    arguments += ["--epochs=2", "--batch-size=16", *PEER_MATCHING_OPTIONS]
    runs: dict[str, list[TimedRun]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as work_directory:
        train_json = _convert_conll_to_json(train, Path(work_directory, "train.json"))
        test_json = _convert_conll_to_json(test, Path(work_directory, "test.json"))
        for seed in range(seeds):
            run = run_peer_job(
                peer_python,
                "torch_text.finetune_tagger",
                source=source,
                train=train_json,
                test=test_json,
                epochs=2,
                batch_size=16,
                seed=seed,
            )
            spans = _collect_spans(run.result["tags"])
            f1 = 2 * len(spans & expected_spans) / (len(spans) + len(expected_spans))
            runs[PEER_TITLE].append(run._replace(result={"span F1": f1}))
            run = run_cold_training(CURRENT_PYTHON, *arguments, f"--seed={seed}")
            runs["Exemplax"].append(run._replace(result={"span F1": run.result["test"]["span_f1"]}))
    print_durations(source, runs)


def benchmark_text_inference(
    texts: Path,
    *,
    peer_python: PeerPython,
    classifier: str = DISTILBERT_SST2,
    encoder: str = MINILM,
    python: Pythons = DEFAULT_PYTHONS,
    verbs: tuple[str, ...] = ("predict", "embed"),
    count: int = 10_000,
    rounds: int = 3,
) -> None:
    """Time `predict` and `embed` as whole processes, on texts of one to eight sentences of SST-2.

    Args:
        texts: The directory that holds sst2/.
        classifier: The checkpoint for `predict`.
        encoder: The checkpoint for `embed`.
        verbs: The commands to time.
        count: The number of texts.
        rounds: The number of runs for the peer and the first Python. The others run once.
    """
    sentences = read_sst2_sentences(texts, "train")
    rng = np.random.default_rng(0)
    lines = [
        " ".join(sentences[index] for index in rng.integers(len(sentences), size=sentence_count))
        for sentence_count in rng.geometric(0.55, count).clip(max=8)
    ]
    cases = {
        "predict": (classifier, "output.csv", "torch_text.predict_labels"),
        "embed": (encoder, "output.npy", "torch_text.embed_texts"),
    }
    for verb in verbs:
        source, output_name, peer_job = cases[verb]
        runs: dict[str, list[TimedRun]] = defaultdict(list)
        for round_index in range(rounds):
            with tempfile.TemporaryDirectory() as work_directory:
                input_path = Path(work_directory, "texts.txt")
                input_path.write_text("\n".join(lines) + "\n", "utf-8")
                output_path = Path(work_directory, output_name)
                runs[PEER_TITLE].append(
                    run_peer_job(
                        peer_python, peer_job, source=source, texts=input_path, out=output_path
                    )
                )
                arguments = [verb, source, input_path, "--out", output_path, "--overwrite"]
                cache_directory = Path(work_directory, "cache")
                for executable in select_pythons(python, round_index):
                    run = time_cli(executable, *arguments, cache_directory=cache_directory)
                    runs[format_exemplax_title(executable)].append(run)
        print_durations(f"{verb}, {source}", runs)


def benchmark_lstm_step(
    *,
    peer_python: PeerPython,
    widths: tuple[int, ...] = (200, 650),
    python: Pythons = DEFAULT_PYTHONS,
    rounds: int = 3,
) -> None:
    """Time one step of a two-layer LSTM language model of 10,000 words, on 20 x 35 tokens.

    Args:
        widths: The sizes of the embedding and the hidden state.
        rounds: The number of runs of each side.
    """
    for width in widths:
        options = {"width": width, "repeats": LSTM_REPEATS}
        run_peer_step = partial(
            run_peer_job, peer_python, "torch_text.measure_lstm_step", **options
        )
        jobs: dict[str, TimedJob] = {
            title: partial(run_peer_step, tuned=tuned) for title, tuned in TORCH_VARIANTS.items()
        }
        for executable in python:
            jobs[format_exemplax_title(executable)] = partial(
                run_exemplax_job, executable, "throughput_jobs.measure_lstm_step", **options
            )
        compare_rates(f"LSTM, 2 x {width}", jobs, rounds, "Tokens")


def benchmark_elmo(
    texts: Path,
    *,
    labeled_count: Annotated[int, Parameter(name="--labelled")] = 200,
    epochs: int = 4,
    seeds: int = 3,
) -> None:
    """Score a chunker trained on few labels, with and without an ELMo pretrained on plain text.

    Args:
        texts: The directory that holds conll2000/ and multi30k/.
        labeled_count: The number of labeled sentences.
        epochs: The number of pretraining epochs.
        seeds: The number of samples of labeled sentences.
    """
    test = texts / "conll2000" / "test.txt"
    sentences = read_tagged_sentences(texts / "conll2000" / "train.txt")
    unlabeled_lines = list(iter_lines(texts / "multi30k" / "train.en"))
    unlabeled_lines += [" ".join(sentence.words) for sentence in sentences]
    scores: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as work_directory:
        elmo_run = fit(
            np.random.default_rng(0).permutation(unlabeled_lines).tolist(),
            model="elmo",
            tokenizer="words",
            epochs=epochs,
            out=Path(work_directory, "elmo"),
        )
        sources = {"text-lstm": None, "text-lstm on ELMo": str(elmo_run.path)}
        for seed in range(seeds):
            indices = np.random.default_rng(seed).permutation(len(sentences))[:labeled_count]
            train = [(list(sentences[i].words), list(sentences[i].tags)) for i in indices]
            for title, source in sources.items():
                run_directory = Path(work_directory, f"{title}-{seed}")
                run = fit(
                    train, model="text-lstm", source=source, test=test, seed=seed, out=run_directory
                )
                scores[title].append(run.metrics["test"]["span_f1"])
    print(f"ELMo's validation perplexity: {elmo_run.metrics['valid']['perplexity']:.1f}")
    rows = [[title, format_mean(values, ".3f")] for title, values in scores.items()]
    print_table([f"{labeled_count} labeled sentences", "Span F1"], rows)


def _collect_spans(tag_sequences: Iterable[Sequence[str]]) -> set[tuple[int, object]]:
    """Return each entity span with the index of its sentence."""
    return {
        (index, span) for index, tags in enumerate(tag_sequences) for span in decode_spans(tags)
    }


def _convert_conll_to_json(conll_path: Path, json_path: Path) -> Path:
    sentences = read_tagged_sentences(conll_path)
    json_path.write_text(json.dumps([(sentence.words, sentence.tags) for sentence in sentences]))
    return json_path
