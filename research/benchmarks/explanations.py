"""Attributions against Captum's, on the same weights, in float32."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from ...train import load
from ...train.common.allocator import configure_allocator
from ...train.data.images.decode import crop_center, decode_image
from ...train.tasks.images.predictor import ImageClassifier
from ...train.tasks.text.encoder import TextEncoder
from ..explain import saliency, tokens
from .inputs import DISTILBERT_SST2, RESNET18, list_image_files, read_sst2_sentences
from .processes import JsonObject, PeerPython, print_table, run_peer_job

OCCLUSION_WINDOW = 32  # as in peers/torch_explanations.py
OCCLUSION_STRIDE = 16
POSITIVE_LABEL = 1


class MethodComparison(NamedTuple):
    method: str
    min_correlation: float
    seconds: tuple[float, ...]  # Exemplax's and Captum's for the first input, then for later ones


def benchmark_explanations(
    photos: Path, texts: Path, *, peer_python: PeerPython, count: int = 6
) -> None:
    """Compare attributions and their durations with Captum's. The peer also needs captum.

    Args:
        photos: A directory of photos.
        texts: The directory that holds sst2/.
        count: The number of photos, and of texts.
    """
    files = list_image_files(photos)[:count]
    sentences = read_sst2_sentences(texts, "dev")[:count]
    rows = [
        [method, f"{correlation:.4f}", *(f"{seconds:.3f} s" for seconds in durations)]
        for method, correlation, durations in compare_with_captum(files, sentences, peer_python)
    ]
    header = ["Method", "Minimum correlation", "First input", "Captum", "Once compiled", "Captum"]
    print_table(header, rows)


def compare_with_captum(
    files: list[Path], sentences: list[str], peer_python: Path
) -> Iterator[MethodComparison]:
    """Compare Grad-CAM and occlusion on `files`, and integrated gradients on `sentences`."""
    configure_allocator()
    image_model = load(RESNET18, precision="float32").as_type(ImageClassifier)
    text_model = load(DISTILBERT_SST2, precision="float32").as_type(TextEncoder)
    preprocessing = image_model.card.preprocessing
    crops = [crop_center(decode_image(file, preprocessing)[0], preprocessing) for file in files]
    labels = image_model.compute_output(crops).argmax(1).tolist()
    texts = [tokens.tokenize_text(text_model, text) for text in text_model.read_inputs(sentences)]
    grad_cam = saliency.compile_grad_cam(image_model, "stage4")
    integrated_gradients = tokens.compile_integrated_gradients(text_model)
    image_methods: dict[str, Callable[[int], np.ndarray]] = {
        "grad-cam": lambda index: grad_cam(crops[index], labels[index]),
        "occlusion": lambda index: saliency.compute_occlusion(
            image_model, crops[index], labels[index], OCCLUSION_WINDOW, OCCLUSION_STRIDE
        ),
    }

    def attribute_text(index: int) -> np.ndarray:
        return integrated_gradients(texts[index], POSITIVE_LABEL).values

    with tempfile.TemporaryDirectory() as work_directory:
        input_path = Path(work_directory, "inputs.npz")
        reference_path = Path(work_directory, "references.npz")
        images = np.concatenate([saliency.create_input_batch(image_model, crop) for crop in crops])
        np.savez(input_path, images=images, labels=labels)
        for method, attribute_image in image_methods.items():
            peer_run = run_peer_job(
                peer_python,
                "torch_explanations.explain_images",
                source=RESNET18,
                method=method,
                inputs_path=input_path,
                out=reference_path,
            )
            yield _compare_method(method, attribute_image, reference_path, peer_run.result)
        peer_run = run_peer_job(
            peer_python,
            "torch_explanations.explain_texts",
            source=DISTILBERT_SST2,
            lines=sentences,
            labels=[POSITIVE_LABEL] * len(sentences),
            out=reference_path,
        )
        yield _compare_method(
            "integrated-gradients", attribute_text, reference_path, peer_run.result
        )


def _compare_method(
    method: str,
    attribute: Callable[[int], np.ndarray],
    reference_path: Path,
    peer_seconds: JsonObject,
) -> MethodComparison:
    with np.load(reference_path) as arrays:
        references = list(arrays.values())
    durations = []
    correlations = []
    for _ in range(2):  # the first pass compiles for each new text length
        for index, expected in enumerate(references):
            start_time = time.perf_counter()
            actual = attribute(index)
            durations.append(time.perf_counter() - start_time)
            correlations.append(np.corrcoef(actual.ravel(), expected.ravel())[0, 1])
    compiled_seconds = median(durations[len(references) + 1 :])
    seconds = durations[0], peer_seconds["first"], compiled_seconds, peer_seconds["later"]
    return MethodComparison(method, min(correlations), seconds)
