"""The interface between one checkpoint family of one library and an Exemplax model."""

import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from ..data.text.subwords import Subwords
from ..storage.card import get_full_options
from ..storage.image_card import ImageCard
from ..storage.text_card import TextCard
from .checkpoint_files import Config
from .errors import OTHER_FORMATS_REMEDY, UnsupportedExportError
from .names import NameRule, TensorMapping, map_weight_name
from .registry import CONVERTER_SPECS, ConverterSpec, Library

type Arrays = dict[str, np.ndarray]

CHECKPOINT_FORMAT = "safetensors"  # the `--format` that writes these checkpoints


class Network(NamedTuple):
    """A model's constructor `options` and `weights`, with a `note` to log if export changed it."""

    options: Config
    weights: Arrays
    note: str = ""


class ExternalCheckpoint(NamedTuple):
    """A checkpoint that has not been written.

    Attributes:
        tensors: The contents of model.safetensors.
        configs: The JSON documents, by file name.
        tokenizer_files: Serialized files, by file name.
        note: A message to log, if the architecture differs from the source's.
    """

    tensors: Arrays
    configs: dict[str, Config]
    tokenizer_files: dict[str, bytes]
    note: str


class Converter[Card: (ImageCard, TextCard)](ABC):
    """Imports and exports one family's checkpoints for one library.

    A family subclasses the library's converter in `libraries/`, which handles labels,
    preprocessing and tokenizers.

    Attributes:
        library: The library that reads and writes these checkpoints.
        name_rules: The tensor name and layout for every weight.
        unused_tensors: A regular expression for tensors that import skips unless a rule maps them.
        can_export: Whether `export_checkpoint` accepts any model.
        example_config: The config.json of a tiny model, without labels, preprocessing or
            `model_type`. For torchvision it is constructor options. The contract tests use it.
    """

    library: ClassVar[Library]
    name_rules: ClassVar[Sequence[NameRule]]
    unused_tensors: ClassVar[str] = ""
    can_export: ClassVar[bool] = True
    example_config: ClassVar[Config]

    def __init__(self, spec: ConverterSpec) -> None:
        self.spec = spec

    @property
    def scheme(self) -> str:
        """The name by which `get_converter` finds this converter."""
        return f"{self.library}/{self.spec.name}"

    @abstractmethod
    def import_config(self, path: Path, tensor_names: Collection[str] = ()) -> Card:
        """Return the model card of the checkpoint at `path`.

        `tensor_names` tell which optional layers exist, where the configuration does not. The
        order of the card's `options` is part of the fingerprint of every fine-tuning run.

        Raises:
            UnsupportedConfigError: If an option that affects the outputs is not implemented.
        """

    @abstractmethod
    def export_checkpoint(
        self, card: Card, weights: Arrays, tokenizer: Subwords | None = None
    ) -> ExternalCheckpoint | None:
        """Return the model of `card`, `weights` and, for text, `tokenizer` as a checkpoint.

        Returns None to leave the model to the next converter for its family.

        Raises:
            UnsupportedExportError: If no converter can represent the model.
        """

    def adapt_network(self, card: Card, weights: Arrays) -> Network | None:
        """Return a network that the library implements, with the outputs of `card` and `weights`.

        Its options include the defaults. It returns None and raises as `export_checkpoint` does.
        """
        return Network(get_full_options(card.family, card.options), weights)

    def map_weights(self, weight_names: Collection[str]) -> dict[str, TensorMapping]:
        """Return the tensors for each of `weight_names`, which are all the weights of a model."""
        return {name: map_weight_name(name, self.name_rules) for name in weight_names}

    def normalize_tensor_name(self, stored_name: str) -> str:
        """Return the name that `name_rules` use for the tensor `stored_name` of a checkpoint."""
        return stored_name

    def is_unused_tensor(self, name: str) -> bool:
        """Return whether the tensor with the normalized `name` does not affect the outputs."""
        return name.endswith("num_batches_tracked") or bool(re.fullmatch(self.unused_tensors, name))

    def export_tensors(self, weights: Arrays) -> Arrays:
        """Return `weights` with the names and layouts of the checkpoint."""
        tensors = {}
        for weight_name, (names, layout) in self.map_weights(weights).items():
            parts = np.split(weights[weight_name], len(names), axis=-1)
            for name, part in zip(names, parts, strict=True):
                tensors[name] = np.ascontiguousarray(layout.export_tensor(part))
                if name.endswith(".running_var"):  # PyTorch's BatchNorm also stores a counter
                    tensors[name.replace("running_var", "num_batches_tracked")] = np.array(0)
        return tensors


def create_converter(spec: ConverterSpec, library: Library) -> Converter:
    """Import the module of `spec`, and return its converter for `library`."""
    return importlib.import_module(spec.module, __package__).CONVERTERS[library](spec)


def get_converter(scheme: str) -> Converter:
    """Return the converter whose `Converter.scheme` is `scheme`."""
    for spec in CONVERTER_SPECS:
        for library in spec.libraries:
            if scheme == f"{library}/{spec.name}":
                return create_converter(spec, library)
    raise ValueError(f"no converter has scheme={scheme!r}")


def list_export_converters(model_family: str) -> list[Converter]:
    """Return the converters that may export a model of `model_family`, in order of preference."""
    converters = [
        create_converter(spec, library)
        for spec in CONVERTER_SPECS
        if spec.model_family == model_family
        for library in spec.libraries
    ]
    return [converter for converter in converters if converter.can_export]


def require_options(family: str, options: Mapping[str, object], **expected: object) -> None:
    """Raise `UnsupportedExportError` unless the `options` of a `family` model are `expected`."""
    for key, value in expected.items():
        if options[key] != value:
            raise UnsupportedExportError(
                CHECKPOINT_FORMAT, f"{family} with {key}={options[key]}", OTHER_FORMATS_REMEDY
            )


def require_head_inputs(head_inputs: Collection[str], supported: Sequence[str]) -> None:
    """Raise `UnsupportedExportError` unless every stage in `head_inputs` is `supported`."""
    if not set(head_inputs) <= set(supported):
        raise UnsupportedExportError(
            CHECKPOINT_FORMAT,
            f"head_inputs={','.join(head_inputs)}",
            f"Fine-tune with --set head_inputs={','.join(supported)}, or use --format onnx.",
        )


def split_head_kernel(
    kernel: np.ndarray, head_inputs: Sequence[str], stage_widths: Mapping[str, int]
) -> Arrays:
    """Return the head's `kernel` split by stage, with zeros for stages not in `head_inputs`."""
    class_count = kernel.shape[1]
    kernels = {
        stage: np.zeros((width, class_count), np.float32) for stage, width in stage_widths.items()
    }
    boundaries = np.cumsum([stage_widths[stage] for stage in head_inputs])[:-1]
    return kernels | dict(zip(head_inputs, np.split(kernel, boundaries), strict=True))
