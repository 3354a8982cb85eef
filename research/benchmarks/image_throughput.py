"""Images per second through a network, in inference and in training."""

from functools import partial

from .inputs import RESNET18
from .processes import (
    DEFAULT_PYTHONS,
    PeerPython,
    Pythons,
    TimedRun,
    format_exemplax_title,
    run_exemplax_job,
    run_peer_job,
)
from .summaries import TORCH_VARIANTS, TimedJob, compare_rates

INFERENCE_REPEATS = 5


def benchmark_inference(
    *,
    peer_python: PeerPython,
    source: str = RESNET18,
    python: Pythons = DEFAULT_PYTHONS,
    batch_sizes: tuple[int, ...] = (8, 32),
    rounds: int = 3,
) -> None:
    """Compare the inference rate of a timm checkpoint with PyTorch's.

    Args:
        source: The checkpoint.
        batch_sizes: PyTorch's rate is its best over these.
        rounds: The number of runs of each side.
    """

    def run_best_batch_size(tuned: bool) -> TimedRun:
        runs = [
            run_peer_job(
                peer_python,
                "torch_images.measure_inference",
                source=source,
                batch_size=batch_size,
                repeats=INFERENCE_REPEATS,
                tuned=tuned,
            )
            for batch_size in batch_sizes
        ]
        return max(runs, key=lambda run: run.result["per_second"])

    jobs: dict[str, TimedJob] = {
        title: partial(run_best_batch_size, tuned) for title, tuned in TORCH_VARIANTS.items()
    }
    for executable in python:
        jobs[format_exemplax_title(executable)] = partial(
            run_exemplax_job,
            executable,
            "throughput_jobs.measure_inference",
            source=source,
            image_count=max(batch_sizes),
            repeats=INFERENCE_REPEATS,
        )
    compare_rates(source, jobs, rounds)


def benchmark_step(
    *,
    peer_python: PeerPython,
    model: tuple[str, ...] = ("resnet18", "resnet50"),
    python: Pythons = DEFAULT_PYTHONS,
    batch_size: int = 32,
    repeats: int = 5,
    rounds: int = 3,
) -> None:
    """Compare one step of SGD with momentum with PyTorch's, at 224 pixels and 1,000 classes.

    Args:
        model: Architectures that torchvision also has.
        batch_size: The number of images in a step.
        repeats: The number of timed steps in a run.
        rounds: The number of runs of each side.
    """
    for name in model:
        options = {"model": name, "batch_size": batch_size, "repeats": repeats}
        run_peer_step = partial(run_peer_job, peer_python, "torch_training.measure_step", **options)
        jobs: dict[str, TimedJob] = {
            title: partial(run_peer_step, tuned=tuned) for title, tuned in TORCH_VARIANTS.items()
        }
        for executable in python:
            jobs[format_exemplax_title(executable)] = partial(
                run_exemplax_job, executable, "throughput_jobs.measure_image_step", **options
            )
        compare_rates(f"{name} step", jobs, rounds)
