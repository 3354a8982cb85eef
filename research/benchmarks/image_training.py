"""Whole image training processes, from a cold start to a test score."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Annotated

from cyclopts import Parameter

from ...train.config.recipes import load_recipe
from ...train.pretrained.hub import DEFAULT_SOURCE, find_checkpoint
from .inputs import RESNET18, write_crops
from .processes import (
    CURRENT_PYTHON,
    DEFAULT_PYTHONS,
    PeerPython,
    Pythons,
    TimedRun,
    format_exemplax_title,
    get_jax_version,
    print_table,
    run_cold_training,
    run_peer_job,
    select_pythons,
)
from .summaries import format_mean

SCORE_COLUMNS = {
    "Test accuracy": ("test", "accuracy"),
    "Validation accuracy": ("valid", "accuracy"),
    "Test calibration error": ("test", "calibration_error"),
}


def benchmark_finetune(
    data: Path,
    *,
    peer_python: PeerPython,
    python: Pythons = DEFAULT_PYTHONS,
    source: tuple[str, ...] = (),
    seeds: int = 3,
) -> None:
    """Compare `exemplax finetune` at its default settings with timm.

    Args:
        data: A directory with train/ and test/.
        source: Further checkpoints, which run only the last seed, as stock timm does.
        seeds: The number of seeds.
    """
    for checkpoint in (RESNET18, DEFAULT_SOURCE, *source):
        find_checkpoint(checkpoint)  # so that no download is timed
    runs: dict[str, list[TimedRun]] = defaultdict(list)
    for seed in range(seeds):
        variants = ["tuned"]
        jobs = [(executable, DEFAULT_SOURCE) for executable in python]
        if seed == seeds - 1:
            variants.append("stock")
            jobs += [(python[0], checkpoint) for checkpoint in source]
        for variant in variants:
            run = run_peer_job(
                peer_python,
                "torch_images.finetune_classifier",
                source=RESNET18,
                train=data / "train",
                test=data / "test",
                seed=seed,
                tuned=variant == "tuned",
            )
            runs[f"timm, {variant}"].append(_to_test_result(run))
        for executable, checkpoint in jobs:
            run = run_cold_training(
                executable, "finetune", data, "--from", checkpoint, "--seed", seed
            )
            runs[f"`{checkpoint}`, JAX {get_jax_version(executable)}"].append(run)
    _print_runs(runs, baseline_title="timm, tuned")


def benchmark_fashion_mnist(
    data: Annotated[Path, Parameter(name="--folder")],
    *,
    peer_python: PeerPython,
    python: Pythons = DEFAULT_PYTHONS,
    resnet_epochs: tuple[int, ...] = (2,),
    seeds: int = 3,
) -> None:
    """Compare the recipe fashion-mnist with tuned PyTorch, on it and on a CIFAR-style ResNet-18.

    Args:
        data: The directory of the four gzipped IDX files.
        resnet_epochs: The epochs of each ResNet-18 run. The last is the baseline.
        seeds: The number of seeds for the first Python. The others, and PyTorch, run one.
    """
    peer_jobs = [("PyTorch, same recipe", "small-cnn", load_recipe("fashion-mnist")["epochs"])]
    for epochs in resnet_epochs:
        peer_jobs.append((f"PyTorch, ResNet-18, {epochs} epochs", "resnet18", epochs))
    runs: dict[str, list[TimedRun]] = defaultdict(list)
    for index in range(max(seeds, len(peer_jobs))):  # the two sides alternate
        if index < seeds:
            for executable in select_pythons(python, index):
                run = run_cold_training(
                    executable, "train", data, "--recipe", "fashion-mnist", "--seed", index
                )
                runs[format_exemplax_title(executable)].append(run)
        if index < len(peer_jobs):
            title, recipe, epochs = peer_jobs[index]
            run = run_peer_job(
                peer_python,
                "torch_training.train_fashion_mnist",
                directory=data,
                recipe=recipe,
                epochs=epochs,
                seed=0,
            )
            runs[title].append(_to_test_result(run))
    _print_runs(runs, baseline_title=peer_jobs[-1][0])


def benchmark_cifar10(data: Path, *, peer_python: PeerPython) -> None:
    """Train the recipe cifar10-fast once, and airbench's recipe in PyTorch once.

    Each time is of a whole process, which reads the files, compiles, trains and tests.

    Args:
        data: CIFAR-10 as image files, in train/CLASS/ and test/CLASS/.
    """
    recipe = load_recipe("cifar10-fast")
    run = run_cold_training(CURRENT_PYTHON, "train", data, "--recipe", "cifar10-fast")
    peer_run = run_peer_job(
        peer_python,
        "torch_airbench.train_cifar10",
        directory=data,
        epochs=recipe["epochs"],
        batch_size=recipe["batch_size"],
        warm_runs=0,
    )
    runs = {"Exemplax, `cifar10-fast`": run, "PyTorch, airbench": _to_test_result(peer_run)}
    rows = [
        [
            title,
            f"{run.result['test']['accuracy']:.2%}",
            f"{run.seconds:,.0f} s",
            f"{run.peak_gigabytes:.1f} GB",
        ]
        for title, run in runs.items()
    ]
    print_table(["Job", "Test accuracy", "Time", "Peak memory"], rows)


def benchmark_scaling(photos: Path, *, sizes: tuple[int, ...] = (1200, 12000)) -> None:
    """Measure the time and memory of a linear probe on ResNet-18, by the number of images.

    Args:
        photos: A directory of photos, from which the images are cropped at random.
        sizes: The numbers of images.
    """
    rows = []
    for image_count in sizes:
        with tempfile.TemporaryDirectory() as crop_directory:
            write_crops(Path(crop_directory), image_count, photos)
            run = run_cold_training(
                CURRENT_PYTHON, "finetune", crop_directory, "--from", RESNET18, "--strategy", "head"
            )
        rows.append([f"{image_count:,}", f"{run.seconds:.0f} s", f"{run.peak_gigabytes:.1f} GB"])
    print_table(["Images", "Time", "Peak memory"], rows)


def _to_test_result(peer_run: TimedRun) -> TimedRun:
    """Nest a peer's metrics under "test", as in `metrics.json`."""
    return peer_run._replace(result={"test": peer_run.result})


def _print_runs(runs_by_title: Mapping[str, Sequence[TimedRun]], baseline_title: str) -> None:
    baseline_seconds = median(run.seconds for run in runs_by_title[baseline_title])
    rows = []
    for title, runs in runs_by_title.items():
        seconds = median(run.seconds for run in runs)
        row = [title, str(len(runs)), f"{seconds:.0f} s", f"{baseline_seconds / seconds:.1f}"]
        for split, name in SCORE_COLUMNS.values():
            scores = [run.result[split][name] for run in runs if name in run.result.get(split, {})]
            row.append(format_mean(scores, ".1%"))
        row.append(f"{max(run.peak_gigabytes for run in runs):.1f} GB")
        rows.append(row)
    print_table(["Job", "Seeds", "Time", "Speedup", *SCORE_COLUMNS, "Peak memory"], rows)
