"""Translation against PyTorch, transformers and CTranslate2."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import jax
import numpy as np

from ...models.layers.packing import Packed
from ...train import load
from ...train.config.parsing import parse_settings, read_recipe
from ...train.data.text.pairs import iter_aligned_lines
from ...train.metrics.translation import create_bleu
from ...train.report.run import read_log
from ...train.tasks.translation.packing import PairRows
from ...train.tasks.translation.predictor import TextTranslator
from .inputs import GERMAN_PREFIX, T5_SMALL
from .processes import (
    CURRENT_PYTHON,
    DEFAULT_PYTHONS,
    PeerPython,
    Pythons,
    TimedRun,
    format_exemplax_title,
    get_cli_command,
    print_table,
    run_peer_job,
    select_pythons,
    time_cli,
)
from .summaries import print_durations

PARITY_PAIRS = (
    ("A man in an orange hat starring at something.", "Ein Mann mit einem orangefarbenen Hut."),
    ("Fine.", "Gut, aber die Größe des Cafés überrascht uns \u2013 oder nicht?"),
    ("Two dogs run along the bank, and " * 20 + "stop.", "Zwei Hunde laufen und " * 30 + "halten."),
)
VALIDATION_MESSAGE = "validation BLEU"  # in the line that the training loop logs for each epoch


class CurvePoint(NamedTuple):
    seconds: float  # since the process started
    bleu: float


type Curve = list[CurvePoint]


def check_t5_parity(
    texts: Path, *, peer_python: PeerPython, source: str = T5_SMALL, lines: int = 1000
) -> None:
    """Compare T5's logits and greedy translations with transformers', in float32.

    Args:
        texts: The directory that holds multi30k/.
        source: The checkpoint.
        lines: The number of test sentences to translate.
    """
    with tempfile.TemporaryDirectory() as work_directory:
        input_path = _write_test_sources(texts, lines, Path(work_directory))
        output_path = Path(work_directory, "output.txt")
        run_peer_job(
            peer_python,
            "torch_translation.translate_with_transformers",
            source=source,
            texts=input_path,
            prefix=GERMAN_PREFIX,
            beam=1,
            out=output_path,
            dtype="float32",
        )
        model = load(source, precision="float32").as_type(TextTranslator)
        translations = model.predict(input_path, prefix=GERMAN_PREFIX, beam=1)
        equal_count = sum(
            actual == " ".join(expected.split())
            for actual, expected in zip(translations, iter_aligned_lines(output_path), strict=True)
        )
    difference = compare_t5_logits(source, peer_python)
    print_table(
        ["Checkpoint", "Logits", "Same greedy translation"],
        [[f"`{source}`", f"{difference:.0e}", f"{equal_count:,} of {len(translations):,}"]],
    )


def compare_t5_logits(source: str, peer_python: Path) -> float:
    """Return the maximum difference of the logits of `source`, padded or packed, from the peer's.

    It is infinite if the token ids differ.
    """
    model = load(source, precision="float32").as_type(TextTranslator)
    sources, targets = zip(*PARITY_PAIRS, strict=True)
    with tempfile.TemporaryDirectory() as work_directory:
        reference_path = Path(work_directory, "references.npz")
        run_peer_job(
            peer_python,
            "torch_translation.write_references",
            source=source,
            sources=[f"{GERMAN_PREFIX} {text}" for text in sources],
            targets=targets,
            out=reference_path,
        )
        with np.load(reference_path) as arrays:
            references = dict(arrays)
    token_pairs = model.encode_pairs(sources, targets, GERMAN_PREFIX)
    rows = PairRows.for_scoring(token_pairs, model.lexicon)
    packed = rows.take(np.arange(len(rows)))
    max_difference = 0.0
    with jax.default_matmul_precision("highest"):
        packed_logits = np.asarray(model.module(*packed))
        for index, row in zip(rows.row_pairs.items, rows.row_pairs.row_ids, strict=True):
            source_ids, target_ids = (side.items for side in token_pairs.take(np.array([index])))
            # Exemplax's targets include the start token, and the peer's include the end token.
            if not (
                np.array_equal(source_ids, references[f"source{index}"])
                and np.array_equal(target_ids[1:], references[f"target{index}"][:-1])
            ):
                return np.inf
            slot = rows.row_pairs.take(np.array([row])).items.tolist().index(index)
            padded_logits = model.module(
                Packed.padded(source_ids[None]), Packed.padded(target_ids[None])
            )[0]
            for logits in (
                padded_logits,
                packed_logits[row, packed.target.segment_ids[row] == slot],
            ):
                difference = float(np.abs(logits - references[f"logits{index}"]).max())
                max_difference = max(max_difference, difference)
    return max_difference


def benchmark_decoding(
    texts: Path,
    *,
    peer_python: PeerPython,
    source: str = T5_SMALL,
    python: Pythons = DEFAULT_PYTHONS,
    beam: int = 4,
    lines: int = 1000,
    rounds: int = 3,
) -> None:
    """Time English to German as whole cold processes. The peer also needs ctranslate2.

    Args:
        texts: The directory that holds multi30k/.
        source: A T5 checkpoint.
        beam: The beam width.
        lines: The number of test sentences to translate.
        rounds: The number of runs for CTranslate2 and the first Python. The others run once.
    """
    runs: dict[str, list[TimedRun]] = defaultdict(list)
    references = list(iter_aligned_lines(texts / "multi30k" / "test_2016_flickr.de"))[:lines]
    with tempfile.TemporaryDirectory() as work_directory:
        input_path = _write_test_sources(texts, lines, Path(work_directory))
        output_path = Path(work_directory, "output.txt")
        converted = Path(work_directory, "converted")

        def record_run(title: str, run: TimedRun) -> None:
            translations = list(iter_aligned_lines(output_path))
            bleu = create_bleu(references).corpus_score(translations, [references]).score
            runs[title].append(run._replace(result={"BLEU": bleu}))

        run_peer_job(
            peer_python, "torch_translation.convert_to_ctranslate2", source=source, out=converted
        )
        options = {"texts": input_path, "prefix": GERMAN_PREFIX, "beam": beam, "out": output_path}
        arguments = ["predict", source, input_path, "--out", output_path, "--overwrite"]
        arguments += ["--prefix", GERMAN_PREFIX, "--beam", beam]
        for round_index in range(rounds):
            if round_index == 0:
                for dtype in ("float32", "bfloat16"):
                    job = "torch_translation.translate_with_transformers"
                    run = run_peer_job(peer_python, job, source=source, dtype=dtype, **options)
                    record_run(f"transformers, {dtype}", run)
            for dtype in ("float32", "int8"):
                job = "torch_translation.translate_with_ctranslate2"
                run = run_peer_job(peer_python, job, source=converted, dtype=dtype, **options)
                record_run(f"CTranslate2, {dtype}", run)
            for executable in select_pythons(python, round_index):
                for precision in ("float32", "auto"):
                    run = time_cli(
                        executable,
                        *arguments,
                        f"--precision={precision}",
                        cache_directory=Path(tempfile.mkdtemp(dir=work_directory)),
                    )
                    record_run(f"{format_exemplax_title(executable)}, {precision}", run)
    print_durations(f"{source}, beam {beam}", runs)


def benchmark_translator_training(
    texts: Path,
    *,
    peer_python: PeerPython,
    epochs: int = 3,
    adamw_rate: float = 2e-3,
    goal: float = 30.0,
    seeds: int = 1,
) -> None:
    """Train German to English from a cold start, with greedy validation BLEU after each epoch.

    PyTorch gets Exemplax's vocabulary, sizes and weight average, with Muon and with AdamW alone.

    Args:
        texts: The directory that holds multi30k/.
        epochs: The number of epochs.
        adamw_rate: The learning rate of PyTorch's AdamW run.
        goal: The BLEU whose time to reach is reported.
        seeds: The number of seeds.
    """
    files = [texts / "multi30k" / name for name in ("train.de", "train.en", "val.de", "val.en")]
    arguments = [*files[:2], "--valid", *files[2:]]
    arguments += ["--model=transformer", "--set=dropout=0.1", f"--epochs={epochs}"]
    peer_overrides = {
        "PyTorch, Muon": {},
        "PyTorch, AdamW": {"optimizer": "adamw", "learning_rate": adamw_rate},
    }
    curves: dict[str, list[Curve]] = defaultdict(list)
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as work_directory:
            run_directory = Path(work_directory, "run")
            curves["Exemplax"].append(_measure_curve([*arguments, f"--seed={seed}"], run_directory))
            settings = asdict(parse_settings(read_recipe(run_directory / "config.toml")))
            for title, overrides in peer_overrides.items():
                run = run_peer_job(
                    peer_python,
                    "torch_translation.train_transformer",
                    files=files,
                    vocabulary=run_directory / "checkpoints/best/tokenizer.json",
                    settings=settings | overrides,
                    seed=seed,
                )
                curves[title].append([CurvePoint(*point) for point in run.result["curve"]])
    _print_curves(curves, goal)


def _print_curves(curves_by_title: Mapping[str, Sequence[Curve]], goal: float) -> None:
    end_seconds = median(curve[-1].seconds for curve in curves_by_title["Exemplax"])
    rows = []
    for title, curves in curves_by_title.items():
        # Both measures favor the peers: their time is interpolated between validations, and their
        # BLEU includes the epoch that is in progress at `end_seconds`.
        is_peer = title != "Exemplax"
        goal_seconds = median(_get_seconds_to_goal(curve, goal, is_peer) for curve in curves)
        bleu_by_end = median(
            next((point for point in curve if point.seconds >= end_seconds), curve[-1]).bleu
            for curve in curves
        )
        final_bleu = median(curve[-1].bleu for curve in curves)
        final_seconds = median(curve[-1].seconds for curve in curves)
        final = f"{final_bleu:.1f} in {final_seconds:.0f} s"
        rows.append([title, f"{goal_seconds:.0f} s", f"{bleu_by_end:.1f}", final])
    header = ["Transformer", f"BLEU {goal:g} after", f"BLEU by {end_seconds:.0f} s", "At the end"]
    print_table(header, rows)


def _get_seconds_to_goal(curve: Curve, goal: float, interpolate: bool) -> float:
    """Return when BLEU first reaches `goal`, or infinity. `interpolate` is between validations."""
    for index, point in enumerate(curve):
        if point.bleu < goal:
            continue
        if not interpolate or index == 0:
            return point.seconds
        previous = curve[index - 1]
        return float(
            np.interp(goal, [previous.bleu, point.bleu], [previous.seconds, point.seconds])
        )
    return np.inf


def _measure_curve(arguments: Sequence[object], run_directory: Path) -> Curve:
    """Run `exemplax train` with an empty cache, and time each validation as it is logged."""
    command = get_cli_command(CURRENT_PYTHON, "train", *arguments, "--out", run_directory)
    environment = os.environ | {"EXEMPLAX_CACHE_DIR": str(run_directory.with_name("cache"))}
    start_time = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        assert process.stderr
        times = [
            time.perf_counter() - start_time
            for line in process.stderr
            if VALIDATION_MESSAGE in line
        ]
    scores = [row["valid/bleu"] for row in read_log(run_directory) if "valid/bleu" in row]
    curve = [CurvePoint(seconds, bleu) for seconds, bleu in zip(times, scores, strict=True)]
    print(f"Exemplax: {curve}", file=sys.stderr)
    return curve


def _write_test_sources(text_directory: Path, line_count: int, output_directory: Path) -> Path:
    lines = list(iter_aligned_lines(text_directory / "multi30k" / "test_2016_flickr.en"))
    path = output_directory / "test.en"
    path.write_text("".join(f"{line}\n" for line in lines[:line_count]), "utf-8")
    return path
