"""Exemplax's side of the loader benchmarks: loader_jobs.py JOB JSON_ARGUMENTS."""

import time
from collections.abc import Sequence

import jax
import numpy as np

from ...train import check
from ...train.common.threads import CPU_COUNT, map_ordered
from ...train.config.parsing import parse_settings
from ...train.config.recipes import load_recipe
from ...train.config.settings import ReadOptions, Settings
from ...train.data.images.dataset import ImageDataset
from ...train.data.images.discovery import list_splits
from ...train.data.sources.description import resolve_data
from ...train.engine.devices import configure_process
from ...train.engine.prefetch import MAX_PREFETCH_THREADS
from ...train.tasks.images.augmentation import augment_pixels
from ...train.tasks.images.batches import Batch, ImageBatches
from ...train.tasks.images.predictor import normalize_pixels
from .peers.rates import measure_rate
from .processes import run_requested_job

WARMUP_SECONDS = 3  # for workers to start and open their files


def measure_loader(
    directory: str, batch_size: int, repeats: int, include_device_work: bool = False
) -> dict[str, float]:
    """Time augmented batches of the images or the pack in `directory`.

    `include_device_work` adds the flips and normalization that training leaves to the device.
    """
    settings = _create_settings(batch_size)
    dataset = _load_dataset(directory, settings)
    batches = ImageBatches(dataset, settings)

    @jax.jit
    def prepare_images(batch: Batch) -> jax.Array:
        pixels = augment_pixels(batch.pixels, batch.parameters, settings.augment)
        return normalize_pixels(pixels, dataset.images.preprocessing, "float32")

    def load_batch(step: int) -> None:
        batch = batches(step, np.arange(batch_size))
        if include_device_work:
            jax.block_until_ready(prepare_images(batch))

    return measure_rate(load_batch, batch_size, repeats)


def measure_lock_time(
    directory: str,
    recipe: str,
    batch_size: int,
    image_size: int,
    step_count: int,
    on_accelerator: bool,
) -> dict[str, float]:
    """Return this process's CPU time per image, an upper bound on the time it holds the GIL."""
    settings = _create_settings(batch_size, recipe, image_size=image_size)
    dataset = _load_dataset(directory, settings)
    batches = ImageBatches(dataset, settings, on_accelerator=on_accelerator)
    deadline = time.perf_counter() + WARMUP_SECONDS
    while time.perf_counter() < deadline:
        _load_batches(batches, range(2 * MAX_PREFETCH_THREADS))
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    image_count = _load_batches(batches, range(step_count))
    return {
        "cpu_microseconds": 1e6 * (time.process_time() - start_cpu_time) / image_count,
        "per_second": image_count / (time.perf_counter() - start_time),
    }


def measure_large_index(directory: str, step_count: int) -> dict[str, float]:
    """Time the listing of `directory`, its first batch, and `step_count` steps across an epoch."""
    start_time = time.perf_counter()
    list_splits(resolve_data(directory, None, None, ReadOptions()))
    listing_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    settings = _create_settings(256, stream=None, valid_fraction=None, group_similar=False)
    batches = ImageBatches(_load_dataset(directory, settings), settings)
    _load_batches(batches, [0])
    first_batch_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    steps = np.linspace(1, batches.steps_per_epoch - 1, step_count, dtype=int).tolist()
    image_count = _load_batches(batches, steps)
    return {
        "listing_seconds": listing_seconds,
        "first_batch_seconds": first_batch_seconds,
        "per_second": image_count / (time.perf_counter() - start_time),
    }


def _create_settings(batch_size: int, recipe: str = "resnet50-90", **overrides: object) -> Settings:
    streaming = {"batch_size": batch_size, "stream": True, "valid_fraction": 0}
    return parse_settings(load_recipe(recipe), streaming, overrides)


def _load_dataset(directory: str, settings: Settings) -> ImageDataset:
    dataset = check(directory, recipe=settings, thorough=True)
    assert isinstance(dataset, ImageDataset)
    return dataset


def _load_batches(batches: ImageBatches, steps: Sequence[int]) -> int:
    """Load `steps` from as many threads as training uses, and return the number of images."""
    rows = np.arange(batches.batch_size)
    thread_count = min(CPU_COUNT, MAX_PREFETCH_THREADS)
    loaded_batches = map_ordered(
        lambda step: batches(step, rows), steps, buffer_size=thread_count, worker_count=thread_count
    )
    return sum(len(batch.pixels) for batch in loaded_batches)


if __name__ == "__main__":
    configure_process()
    run_requested_job(measure_loader, measure_lock_time, measure_large_index)
