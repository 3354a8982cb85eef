"""Imported image checkpoints against the outputs of their source libraries."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from cyclopts import Parameter
from flax import nnx

from ...models.kernels.compute import copy_for_inference
from ...models.vision.staged import StagedClassifier
from ...train import load
from ...train.common.progress import log_info
from ...train.config.settings import Precision
from ...train.pretrained.hub import KNOWN_CHECKPOINTS
from ...train.tasks.images.predictor import ImageClassifier
from .inputs import list_image_files
from .processes import PeerPython, print_table, run_peer_job

type References = Mapping[str, np.ndarray]  # as peers/torch_references.py saves them

MAX_COMPARED_TENSORS = 8  # images whose preprocessed tensors go through both libraries
HEAD_NAMES = ("logits", "auxiliary1", "auxiliary2")
PRECISIONS: tuple[Precision, ...] = ("float32", "bfloat16")


def check_image_parity(
    images: Path,
    *,
    peer_python: PeerPython,
    max_images: Annotated[int, Parameter(name="--most")] = 200,
) -> None:
    """Compare each known image checkpoint, and a random one of each other kind, with its library.

    Args:
        images: A directory of photos.
        max_images: The maximum number of photos, which are evenly spaced.
    """
    files = list_image_files(images)
    sampled_files = files[:: math.ceil(len(files) / max_images)]
    rows = []
    with tempfile.TemporaryDirectory() as work_directory:
        random_sources = write_random_checkpoints(Path(work_directory), peer_python)
        files_by_source = dict.fromkeys(KNOWN_CHECKPOINTS, sampled_files)
        files_by_source |= dict.fromkeys(random_sources, files[:2])
        for source, result in compare_image_checkpoints(files_by_source, peer_python):
            log_info(f"{source}: {result}")
            differences = [f"{result[key]:.0e}" for key in ("outputs", "stages")]
            if source in random_sources:
                rows.append([f"{Path(source).stem}, random weights", *differences, "", ""])
            else:
                agreements = [f"{result[precision]:.1%}" for precision in PRECISIONS]
                rows.append([f"`{source}`", *differences, *agreements])
    print_table(["Checkpoint", "Logits", "Stages", "Top-1, float32", "Top-1, bfloat16"], rows)


def write_random_checkpoints(directory: Path, peer_python: Path) -> list[str]:
    """Have `peer_python` save checkpoints with random weights in `directory`. Returns the paths."""
    return run_peer_job(
        peer_python, "torch_references.write_random_checkpoints", out=directory
    ).result["paths"]


def compare_image_checkpoints(
    files_by_source: Mapping[str, Sequence[Path]], peer_python: Path
) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield each source in `files_by_source`, with how it compares under `peer_python`.

    "outputs" and "stages" are the maximum differences on identical input tensors. "float32" and
    "bfloat16" are the top-1 agreement from the files, so they include preprocessing. The class
    token replaces the logits of a checkpoint with no classifier.
    """
    with tempfile.TemporaryDirectory() as work_directory:
        reference_paths = {
            source: Path(work_directory, f"{index}.npz")
            for index, source in enumerate(files_by_source)
        }
        jobs = [
            {"source": source, "files": files, "out": reference_paths[source]}
            for source, files in files_by_source.items()
        ]
        run_peer_job(peer_python, "torch_references.write_references", jobs=jobs)
        for source, files in files_by_source.items():
            with np.load(reference_paths[source]) as arrays:
                references = dict(arrays)
            result = _compute_max_differences(source, references)
            for precision in PRECISIONS:
                model = load(source, precision=precision).as_type(ImageClassifier)
                result[precision] = _compute_agreement(model, files, references["outputs"])
            yield source, result


def _compute_max_differences(source: str, references: References) -> dict[str, float]:
    model = load(source, precision="float32").as_type(ImageClassifier)
    module = model.module
    assert isinstance(module, StagedClassifier)

    @nnx.jit
    def compute_outputs(module: StagedClassifier, images: jax.Array) -> jax.Array:
        return module(images) if model.labels else module.pooled(images)["token"]

    @nnx.jit
    def compute_stages(module: StagedClassifier, images: jax.Array) -> dict[str, jax.Array]:
        stages = module.activations(images)
        if model.labels:
            heads = zip(HEAD_NAMES, module.compute_weighted_logits(images), strict=False)
            stages = stages | {name: logits for name, (_, logits) in heads}
        return stages

    inputs = jnp.asarray(references["inputs"][:MAX_COMPARED_TENSORS])
    expected_outputs = references["outputs"][:MAX_COMPARED_TENSORS]
    # Stage references are named "SIZE/STAGE", and their input is "SIZE/input".
    prefixes = [key.removesuffix("input") for key in references if key.endswith("/input")]
    stage_differences = []
    with jax.default_matmul_precision("highest"):
        output_differences = [
            np.abs(compute_outputs(variant, inputs) - expected_outputs).max()
            for variant in (module, copy_for_inference(module, model.runtime.compute))
        ]
        for prefix in prefixes:
            stages = compute_stages(module, jnp.asarray(references[f"{prefix}input"]))
            for key, expected in references.items():
                if key.startswith(prefix) and key != f"{prefix}input":
                    # Relative to a maximum above 1, since ConvNeXt's values reach the thousands.
                    scale = max(1, np.abs(expected).max())
                    actual = stages[key.removeprefix(prefix)]
                    stage_differences.append(np.abs(actual - expected).max() / scale)
    return {"outputs": float(max(output_differences)), "stages": float(max(stage_differences))}


def _compute_agreement(
    model: ImageClassifier, files: Sequence[Path], expected_outputs: np.ndarray
) -> float:
    if model.labels:
        probabilities = np.array([prediction.probabilities for prediction in model.predict(files)])
        return float(np.mean(probabilities.argmax(1) == expected_outputs.argmax(1)))
    # Without a classifier, an image agrees if its nearest reference embedding is its own.
    distances = np.linalg.norm(model.embed(files)[:, None] - expected_outputs, axis=2)
    return float(np.mean(distances.argmin(1) == np.arange(len(files))))
