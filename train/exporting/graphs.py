"""Writing a classifier as an ONNX or StableHLO graph with a dynamic batch size."""

import json
import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ...models.kernels.compute import Compute, copy_for_inference
from ...models.layers.packing import Packed
from ..common.errors import ExemplaxError
from ..common.files import FORMAT_VERSION
from ..data.text.subwords import Subwords
from ..pretrained.errors import UnsupportedExportError
from ..storage.image_card import ImageCard
from ..storage.text_card import TextCard
from ..tasks.images.predictor import ImageClassifier, compute_network_outputs
from ..tasks.predictor import Predictor
from ..tasks.text.encoder import TextEncoder
from ..tasks.text.packing import create_text_windows
from .samples import create_sample_images, create_sample_texts
from .tokenizer_check import check_exported_tokenizer

OUTPUT_NAMES = ("logits", "probabilities")
ONNX_OPSET = 21
STABLEHLO_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_ONNX_RUNTIME_FATAL_SEVERITY = 4


class Graph(NamedTuple):
    """A classifier as a pure function, with what its export records and is checked on.

    Attributes:
        compute_outputs: Maps the inputs, in order, to the calibrated logits and probabilities.
        sample_inputs: A batch of each input, by name.
        dynamic_axes: The names of the leading axes of each input, which may have any size.
        select_logits: Maps the logits of `sample_inputs` to the rows that `predict` uses.
        metadata: JSON values that describe the labels and the preprocessing.
        files: Other files to export, by name.
    """

    compute_outputs: Callable[..., tuple[jax.Array, jax.Array]]
    sample_inputs: dict[str, np.ndarray]
    dynamic_axes: tuple[str, ...]
    select_logits: Callable[[np.ndarray], np.ndarray]
    metadata: dict[str, object]
    files: dict[str, bytes]

    def get_input_specs(self, dynamic_sizes: Sequence[object]) -> list[jax.ShapeDtypeStruct]:
        """Return the type of each input, with the symbolic `dynamic_sizes` for `dynamic_axes`."""
        axis_count = len(self.dynamic_axes)
        return [
            jax.ShapeDtypeStruct((*dynamic_sizes, *sample.shape[axis_count:]), sample.dtype)
            for sample in self.sample_inputs.values()
        ]

    def compute_sample_logits(self, run: Callable[[dict[str, np.ndarray]], object]) -> np.ndarray:
        """Return the logits that `run` computes for `sample_inputs`, in batches of two sizes."""
        batches = (
            {name: sample[rows] for name, sample in self.sample_inputs.items()}
            for rows in (slice(1), slice(1, None))
        )
        return self.select_logits(np.concatenate([np.asarray(run(batch)) for batch in batches]))


def write_onnx(model: Predictor, file: Path) -> np.ndarray:
    """Write `model` to `file`, and return the logits of the samples in ONNX Runtime."""
    graph = _create_graph(model, "onnx")
    try:
        import onnx
        import onnxruntime
        from jax2onnx import to_onnx
    except ImportError:
        raise ExemplaxError(
            'ONNX needs an extra: `pip install ".[onnx]"` in the checkout.'
        ) from None

    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    onnxruntime.set_default_logger_severity(_ONNX_RUNTIME_FATAL_SEVERITY)
    properties = {key: json.dumps(value) for key, value in graph.metadata.items()}
    properties |= {name: content.decode() for name, content in graph.files.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            onnx_model = to_onnx(
                graph.compute_outputs,
                graph.get_input_specs(graph.dynamic_axes),
                opset=ONNX_OPSET,
                input_names=list(graph.sample_inputs),
                output_names=OUTPUT_NAMES,
            )
        onnx.helper.set_model_props(onnx_model, properties)
        content = onnx_model.SerializeToString()
        session = onnxruntime.InferenceSession(content)
        logits = graph.compute_sample_logits(lambda inputs: session.run(["logits"], inputs)[0])
    except Exception as error:  # both libraries raise arbitrary types for an unsupported operation
        raise _create_conversion_error("onnx", error) from error
    file.write_bytes(content)
    return logits


def write_stablehlo(model: Predictor, directory: Path) -> np.ndarray:
    """Write `model` to `directory`, and return the logits of the samples in the saved program."""
    graph = _create_graph(model, "stablehlo")
    export = jax.export.export(jax.jit(graph.compute_outputs), platforms=STABLEHLO_PLATFORMS)
    input_specs = graph.get_input_specs(jax.export.symbolic_shape(",".join(graph.dynamic_axes)))
    try:
        with jax.default_matmul_precision("highest"):  # on whichever platform runs the export
            program = export(*input_specs).serialize()
    except Exception as error:  # a user's module may raise anything for a symbolic size
        raise _create_conversion_error("stablehlo", error) from error
    interface = graph.metadata | {"inputs": list(graph.sample_inputs), "outputs": OUTPUT_NAMES}
    files = {"model.stablehlo": program, "interface.json": json.dumps(interface, indent=2).encode()}
    directory.mkdir()
    for name, content in (files | graph.files).items():
        (directory / name).write_bytes(content)
    saved = jax.export.deserialize(bytearray((directory / "model.stablehlo").read_bytes()))
    return graph.compute_sample_logits(lambda inputs: saved.call(*inputs.values())[0])


def _create_graph(model: Predictor, format: str) -> Graph:
    if isinstance(model, ImageClassifier) and model.labels:
        return _create_image_graph(model)
    if isinstance(model, TextEncoder) and model.labels:
        return _create_text_graph(model, format)
    raise UnsupportedExportError(format, "a model that is not a classifier or a tagger")


def _create_image_graph(model: ImageClassifier) -> Graph:
    card = model.card
    module = copy_for_inference(model.module, Compute())

    def compute_outputs(pixels: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = compute_network_outputs(card, jnp.float32, module, pixels)["logits"]
        return _calibrate_logits(logits, card)

    preprocessing = asdict(card.preprocessing)
    # The graph normalizes its input, and `clipped_fraction` is only a training statistic.
    for key in ("mean", "std", "clipped_fraction"):
        del preprocessing[key]
    preprocessing["resize_mode"] = card.preprocessing.get_resize_mode()
    return Graph(
        compute_outputs,
        sample_inputs={"pixels": create_sample_images(card.preprocessing.size)},
        dynamic_axes=("batch",),
        select_logits=lambda logits: logits,
        metadata=_describe_outputs(card) | {"preprocessing": preprocessing},
        files={},
    )


def _create_text_graph(model: TextEncoder, format: str) -> Graph:
    if model.module.reads_characters:
        raise UnsupportedExportError(format, "a model with character-level inputs")
    card = model.card
    is_tagger = card.task == "tagging"
    module = copy_for_inference(model.module, Compute())
    tokenizer_json = model.lexicon.create_standalone_files()[Subwords.FILE]
    check_exported_tokenizer(model, tokenizer_json, format)
    tokenizer = json.loads(tokenizer_json)
    tokenizer["truncation"] = {
        "direction": "Right",
        "strategy": "LongestFirst",
        "stride": 0,
        "max_length": card.window,
    }

    samples = create_text_windows(model, create_sample_texts(model), by_word=is_tagger)
    tokens = samples.windows.tokens
    sample_positions = np.arange(tokens.sizes.max())
    sample_mask = sample_positions < tokens.sizes[:, None]
    sample_ids = np.zeros(sample_mask.shape, np.int64)
    sample_ids[sample_mask] = samples.input_mapper.map_targets(tokens.items)
    inputs = {"input_ids": sample_ids, "attention_mask": sample_mask}
    # An imported checkpoint does not record whether it takes pairs, but may if it has token types.
    if card.pairs or (card.pairs is None and card.options.get("parts")):
        is_second_text = sample_positions >= samples.windows.first_segment_lengths[:, None]
        inputs["token_type_ids"] = sample_mask & is_second_text

    def compute_outputs(
        input_ids: jax.Array, attention_mask: jax.Array, token_type_ids: ArrayLike = 0
    ) -> tuple[jax.Array, jax.Array]:
        zeros = jnp.zeros_like(input_ids)
        positions = jax.lax.broadcasted_iota(input_ids.dtype, input_ids.shape, 1)
        # Each row has one text, whose index is 0. Padding has the index -1.
        text_indices = attention_mask - 1
        packed = Packed(input_ids, text_indices, positions, zeros + token_type_ids, zeros[:, :1])
        logits = module(packed)
        return _calibrate_logits(logits if is_tagger else logits[:, 0], card)

    return Graph(
        compute_outputs,
        sample_inputs={name: array.astype(np.int32) for name, array in inputs.items()},
        dynamic_axes=("batch", "length"),
        select_logits=lambda logits: (
            logits[sample_mask][samples.word_indices] if is_tagger else logits
        ),
        metadata=_describe_outputs(card) | {"max_length": card.window},
        files={Subwords.FILE: json.dumps(tokenizer).encode()},
    )


def _describe_outputs(card: ImageCard | TextCard) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "task": card.task,
        "labels": card.labels,
        "multi_label": bool(card.label_separator),
    }


def _calibrate_logits(logits: jax.Array, card: ImageCard | TextCard) -> tuple[jax.Array, jax.Array]:
    """Return `logits` divided by the temperature of `card`, and their probabilities."""
    logits = logits / card.temperature
    return logits, jax.nn.sigmoid(logits) if card.label_separator else jax.nn.softmax(logits)


def _create_conversion_error(format: str, error: Exception) -> UnsupportedExportError:
    cause = " ".join(str(error).split())[:200]
    return UnsupportedExportError(format, f"this model ({cause})")
