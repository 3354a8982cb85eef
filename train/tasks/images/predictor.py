"""The image classifier that `load` returns, and its forward pass."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import tee
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from ....models.vision.staged import Images, StagedClassifier
from ...common.errors import ExemplaxError, create_unknown_name_error, format_names
from ...common.progress import log_info, track_progress
from ...data.examples import (
    Example,
    Listing,
    compute_image_digests,
    iter_decoded,
    report_unreadable,
)
from ...data.images.clipping import report_clipped_images
from ...data.images.decode import Pixels, Preprocessing, UnreadableImageError, crop_center
from ...data.images.digests import compute_content_digest, compute_name_digest
from ...data.images.discovery import list_evaluation_images, list_input_images
from ...data.images.packs import require_pack_intensity_range
from ...data.partition import ExampleDigests
from ...data.sources.items import Data
from ...engine.checkpoints import CheckpointContents
from ...engine.devices import Runtime
from ...engine.hosts import map_across_hosts
from ...engine.inference import BatchedForward, Outputs, PreparedModule, prepare_for_inference
from ...engine.weights import Weights, get_weights, load_weights
from ...metrics import Metrics
from ...metrics.classification import compute_classification_metrics
from ...metrics.prediction import Embedding, Prediction, create_prediction
from ...metrics.targets import TargetEncoding, get_target_encoding
from ...storage.card import serialize_card
from ...storage.image_card import ImageCard
from ..predictor import InputStream, Predictor, RawInputs

# Of one inference batch on one device. A CPU is fastest with a batch that fits in its cache.
CPU_BATCH_PIXEL_COUNT = 8 * 224**2
ACCELERATOR_BATCH_PIXEL_COUNT = 128 * 224**2
MAX_BATCH_SIZE = 256
MIN_CLASSES_FOR_GUESSING_WARNING = 10

type ImageNetwork = Callable[[Images], Float[Array, "batch classes"]]
type Crops = Iterable[Pixels]  # one by one, or stacked in an array on the host or a device
type _OutputRow = Float[np.ndarray, "features"] | UnreadableImageError


def normalize_pixels(
    pixels: UInt8[Array | np.ndarray, "batch height width 3"],
    preprocessing: Preprocessing,
    dtype: DTypeLike,
) -> Images:
    """Return `pixels` as `dtype`, standardized by the channel statistics of `preprocessing`.

    A NumPy array stays on the host.
    """
    mean = 255 * np.array(preprocessing.mean, np.float32)
    std = 255 * np.array(preprocessing.std, np.float32)
    return cast(Array, (pixels - mean) / std).astype(dtype)


def compute_network_outputs(
    card: ImageCard,
    dtype: DTypeLike,
    module: ImageNetwork,
    pixels: UInt8[Array, "batch size size 3"],
) -> dict[str, Float[Array, "batch _"]]:
    """Return the uncalibrated "logits" of `module` for `pixels`, and each stage's pooled output.

    `card` gives the normalization and the test-time augmentation, and `dtype` the activations'
    type. Only a `StagedClassifier` has stages, and one without a head has no logits.
    """
    if card.test_translation:
        shift = card.test_translation
        padded = jnp.pad(pixels, [(0, 0), (shift, shift), (shift, shift), (0, 0)], "reflect")
        margin = 2 * shift
        views = jnp.stack([pixels, padded[:, :-margin, :-margin], padded[:, margin:, margin:]], 1)
        batch = views.reshape(-1, *pixels.shape[1:])  # one pass, so that there is less to compile
        outputs = compute_network_outputs(replace(card, test_translation=0), dtype, module, batch)
        return jax.tree.map(_average_translations, outputs)
    if card.test_flip:
        flipped_pixels = jax.lax.rev(pixels, (2,))
        compute_outputs = partial(compute_network_outputs, replace(card, test_flip=False), dtype)
        return jax.tree.map(
            lambda original, flipped: (original + flipped) / 2,
            compute_outputs(module, pixels),
            compute_outputs(module, flipped_pixels),
        )
    images = normalize_pixels(pixels, card.preprocessing, dtype)
    if not isinstance(module, StagedClassifier):
        return {"logits": module(images).astype(jnp.float32)}
    pooled = module.pooled(images)
    return pooled if module.head is None else pooled | {"logits": module.classify(pooled)}


def _average_translations(
    outputs: Float[Array, "views features"],
) -> Float[Array, "batch features"]:
    """Weight each image's unshifted view by 1/2, and its two shifted views by 1/4."""
    views = outputs.reshape(-1, 3, outputs.shape[1])
    return views[:, 0] / 2 + (views[:, 1] + views[:, 2]) / 4


class ImageClassifier(Predictor[Example, Prediction]):
    """A Flax module with its labels and preprocessing.

    Inputs are paths of images, directories or tables, PIL images, or arrays (height x width, with
    channels last if any): one, or a list; or a data frame. Keywords such as `path_column` and
    `encoding` say how to read a table.

    Args:
        card: The classes, the preprocessing and the temperature.
        module: A built-in or a custom NNX module from normalized images to logits.
        runtime: The devices and the precision.
        example_digests: The images on which it was trained and validated.
        forward: The compiled forward pass of a model with the same architecture, to reuse.
    """

    description = "an image classifier"
    reading_keys = ("path_column", "encoding")
    evaluation_keys = (*reading_keys, "label_column", "label_separator")

    def __init__(
        self,
        card: ImageCard,
        module: Any,
        runtime: Runtime,
        example_digests: ExampleDigests,
        forward: BatchedForward | None = None,
    ) -> None:
        self.card = card
        self.module = module
        self.runtime = runtime
        self.example_digests = example_digests
        self._forward = forward or _create_forward(card, runtime)
        self.batch_size = self._forward.batch_size

    @property
    def labels(self) -> tuple[str, ...]:
        return self.card.labels

    @property
    def target_encoding(self) -> TargetEncoding:
        return get_target_encoding(self.card.label_separator)

    @property
    def staged_module(self) -> StagedClassifier:
        """`module`, which must be a `StagedClassifier`."""
        if not isinstance(self.module, StagedClassifier):
            raise ExemplaxError(
                f"{self.card.family} has no named stages, which embedding and fine-tuning need. "
                "Make it a subclass of exemplax.models.vision.staged.StagedClassifier."
            )
        return self.module

    @property
    def stages(self) -> tuple[str, ...]:
        """The names of the network's stages, from the input to the head."""
        return self.staged_module.stage_names

    def read_inputs(self, inputs: RawInputs, **reading: object) -> InputStream[Example]:
        listing = list_input_images(inputs, self.card.get_read_options(reading))
        self._check_listing(listing)
        return InputStream(listing.examples)

    def evaluate(self, data: Data, **reading: object) -> Metrics:
        """Return the metrics on the labeled `data`, as a flat dictionary.

        `reading` holds settings in `evaluation_keys`, such as `label_column`.
        """
        listing = list_evaluation_images(data, self.card.get_read_options(reading))
        log_info(f"Image classification: {listing.format_summary()}.")
        self._require_head()
        encoding = self.target_encoding
        if listing.separator and not encoding.is_multi_label:
            raise ExemplaxError(
                "This model is single-label, but the data is multi-label "
                f"(label_separator={listing.separator!r})."
            )
        self._check_listing(listing)
        report_clipped_images(listing.examples, self.card.preprocessing)

        examples, logits = self._compute_readable_logits(listing)
        targets, names = encoding.encode_targets(examples, self.labels)
        if unknown_labels := names[len(self.labels) :]:
            log_info(
                "These labels are unknown to the model, and count as errors: "
                f"{format_names(unknown_labels)}"
            )
        metrics = compute_classification_metrics(logits / self.card.temperature, targets, names)
        if (
            not encoding.is_multi_label
            and len(self.labels) >= MIN_CLASSES_FOR_GUESSING_WARNING
            and metrics["accuracy_low"] <= 1 / len(self.labels)
        ):
            log_info(
                "The accuracy is no better than random guessing. Check that the labels name the "
                "same classes as the model's."
            )
        return metrics | {
            "trained_on": self.count_trained_examples(examples),
            "unreadable": len(listing.examples) - len(examples),
        }

    def iter_predictions(self, inputs: Iterable[Example]) -> Iterator[Prediction]:
        self._require_head()
        examples = list(inputs)
        statuses = report_clipped_images(examples, self.card.preprocessing)
        for index, (example, row) in enumerate(self._iter_rows(examples, "logits", "Predicting")):
            if isinstance(row, UnreadableImageError):
                yield Prediction(example.name, None, None, str(row))
            else:
                yield create_prediction(example.name, row, self.card, statuses.get(index, "ok"))

    def iter_embeddings(self, inputs: Iterable[Example], layer: str | None) -> Iterator[Embedding]:
        nan_vector = np.full(self.get_embedding_width(layer), np.nan, np.float32)
        examples = list(inputs)
        report_clipped_images(examples, self.card.preprocessing)
        for example, row in self._iter_rows(examples, layer or self.stages[-1], "Embedding"):
            if isinstance(row, UnreadableImageError):
                yield Embedding(example.name, nan_vector, str(row))
            else:
                yield Embedding(example.name, row, "ok")

    def get_embedding_width(self, layer: str | None, *, per_word: bool = False) -> int:
        layer = layer or self.stages[-1]
        if layer not in self.stages:
            raise create_unknown_name_error("layer", layer, self.stages)
        return self.staged_module.stage_widths[self.stages.index(layer)]

    def count_trained_examples(self, examples: Sequence[Example]) -> int:
        """Return how many of `examples` are in the model's training data."""
        trained = self.example_digests.trained
        if not trained.size:
            return 0
        content_digests = compute_image_digests(examples, compute_content_digest)
        # Format 1 recorded streamed files by name.
        name_digests = compute_image_digests(examples, compute_name_digest)
        return int((np.isin(content_digests, trained) | np.isin(name_digests, trained)).sum())

    def iter_outputs(self, crops: Crops) -> Iterator[Outputs]:
        """Yield batches of `compute_network_outputs` for `crops`, which have the model's size."""
        return self._forward(self._prepared_module, crops)

    def compute_output(self, crops: Crops, name: str = "logits") -> Float[np.ndarray, "images _"]:
        """Return the output `name` of `iter_outputs` for all of `crops`."""
        return np.concatenate([outputs[name] for outputs in self.iter_outputs(crops)])

    def measure_memory(self, crops: list[Pixels]) -> int:
        """Return the bytes that each device needs for a forward pass on the batch `crops`."""
        return self._forward.measure_memory(self._prepared_module, crops)

    def with_weights(self, weights: Weights, temperature: float = 1.0) -> ImageClassifier:
        """Return a copy with some `weights` and the `temperature` replaced, without recompiling."""
        module = load_weights(self.module, get_weights(self.module) | weights, "The update")
        card = replace(self.card, temperature=temperature)
        return ImageClassifier(card, module, self.runtime, self.example_digests, self._forward)

    def get_contents(self) -> CheckpointContents:
        return {
            **serialize_card(self.card, self.example_digests),
            "weights": get_weights(self.module),
        }

    @cached_property
    def _prepared_module(self) -> PreparedModule:
        return prepare_for_inference(self.module, self.runtime)

    def _require_head(self) -> None:
        if not self.labels:
            raise ExemplaxError("This checkpoint has no classifier. Use it to embed or finetune.")

    def _check_listing(self, listing: Listing) -> None:
        for omission in listing.format_omissions():
            log_info(omission)
        require_pack_intensity_range(self.card.preprocessing, listing)

    def _compute_readable_logits(
        self, listing: Listing
    ) -> tuple[list[Example], Float[np.ndarray, "examples classes"]]:
        """Return the readable examples of `listing` and their logits, and log the others."""

        def compute_shard(shard: Sequence[Example]) -> Iterator[_OutputRow]:
            return (row for _, row in self._iter_rows(shard, "logits", "Evaluating"))

        rows = map_across_hosts(compute_shard, listing.examples)
        examples, logits, failures = [], [], []
        for example, row in zip(listing.examples, rows, strict=True):
            if isinstance(row, UnreadableImageError):
                failures.append((example, row))
            else:
                examples.append(example)
                logits.append(row)
        report_unreadable(failures)
        if not examples:
            raise ExemplaxError(f"No readable images in {format_names(listing.origins)}.")
        return examples, np.stack(logits)

    def _iter_rows(
        self, examples: Sequence[Example], output_name: str, progress_title: str
    ) -> Iterator[tuple[Example, _OutputRow]]:
        """Yield each of `examples`, in order, with its row of `output_name` or its error."""
        preprocessing = self.card.preprocessing
        crops, lookahead = tee(
            iter_decoded(
                examples, preprocessing, lambda pixels, _: crop_center(pixels, preprocessing)
            )
        )
        readable = (crop for crop in lookahead if not isinstance(crop, UnreadableImageError))
        rows = (row for outputs in self.iter_outputs(readable) for row in outputs[output_name])
        tracked_examples = track_progress(examples, progress_title, len(examples))
        for example, crop in zip(tracked_examples, crops, strict=True):
            yield example, crop if isinstance(crop, UnreadableImageError) else next(rows)


def _create_forward(card: ImageCard, runtime: Runtime) -> BatchedForward:
    pixel_count = CPU_BATCH_PIXEL_COUNT if runtime.is_cpu else ACCELERATOR_BATCH_PIXEL_COUNT
    batch_size = int(np.clip(pixel_count // card.preprocessing.size**2, 1, MAX_BATCH_SIZE))
    compute_outputs = partial(compute_network_outputs, card, runtime.compute.dtype)
    return BatchedForward(compute_outputs, runtime, batch_size)
