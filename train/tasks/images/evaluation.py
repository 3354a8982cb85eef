"""Running a classifier over a split of its data set, and scoring its logits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ...common.progress import Progress
from ...common.threads import map_ordered
from ...data.images.dataset import ImageDataset
from ...data.images.decode import Pixels
from ...data.images.store import Indices
from ...engine.hosts import map_across_hosts
from ...metrics import Metrics
from ...metrics.calibration import fit_temperature
from ...metrics.classification import compute_classification_metrics
from ...metrics.targets import Logits
from ...report.classifiers import ClassifierPredictions
from ..base import Evaluation
from .predictor import Crops, ImageClassifier

CROP_BLOCK_BYTES = 2**28


def compute_split_outputs(
    model: ImageClassifier,
    data: ImageDataset,
    indices: Indices,
    output_names: Sequence[str],
    progress_title: str,
    load_blocks: Callable[[Indices], Iterable[Crops]] | None = None,
) -> Float[np.ndarray, "examples features"]:
    """Return outputs of `model` for the center crops of `data`, with the work divided among hosts.

    Args:
        model: The classifier.
        data: The data set.
        indices: The examples, each of which gets one row.
        output_names: "logits" or stages. Their outputs are concatenated along each row.
        progress_title: The title of the progress line.
        load_blocks: Loads one host's shard of `indices`. By default, `iter_crop_blocks`.
    """
    load_shard = load_blocks or partial(iter_crop_blocks, model, data)

    def compute_shard(shard: Indices) -> Iterator[np.ndarray]:
        progress = Progress(progress_title, len(shard), "images")
        for outputs in chain.from_iterable(map(model.iter_outputs, load_shard(shard))):
            rows = np.hstack([outputs[name] for name in output_names])
            yield rows
            progress.advance(len(rows))

    return np.concatenate(map_across_hosts(compute_shard, indices))


def iter_crop_blocks(
    model: ImageClassifier, data: ImageDataset, indices: Indices
) -> Iterable[Crops]:
    """Return the center crops of `data` at `indices`, in blocks that suit the runtime of `model`.

    A CPU gets one stream. An accelerator gets arrays of nearly equal length, each of which is
    loaded while the previous one runs.
    """
    if model.runtime.is_cpu:
        return [data.iter_crops(indices)]
    block_count = math.ceil(len(indices) * 3 * data.images.preprocessing.size**2 / CROP_BLOCK_BYTES)
    return map_ordered(
        data.stack_crops, np.array_split(indices, block_count), buffer_size=1, worker_count=1
    )


def evaluate_validation_logits(logits: Logits, data: ImageDataset) -> tuple[float, Evaluation]:
    """Return the temperature fitted to the validation `logits` of `data`, and the scores."""
    if not data.valid.size:
        return 1.0, Evaluation()
    targets = data.targets[data.valid]
    temperature = fit_temperature(logits, targets)
    logits = logits / temperature

    def load_example(row: int) -> tuple[str, Pixels]:
        index = int(data.valid[row])
        short_name = "/".join(Path(data.examples[index].name).parts[-2:])
        return short_name, data.load_crop(index)

    metrics = compute_classification_metrics(
        logits, targets, data.label_names, data.groups[data.valid]
    )
    predictions = ClassifierPredictions(logits, targets, data.label_names, load_example)
    return temperature, Evaluation(metrics, partial(predictions.create_sections, metrics))


def compute_test_metrics(model: ImageClassifier, data: ImageDataset) -> Metrics:
    """Return the metrics of `model` on the test split of `data`."""
    logits = compute_split_outputs(model, data, data.test, ["logits"], "Testing")
    metrics = compute_classification_metrics(
        logits / model.card.temperature, data.targets[data.test], data.label_names
    )
    examples = [data.examples[index] for index in data.test]
    return metrics | {"trained_on": model.count_trained_examples(examples)}
