"""The checkpoint families. A row names its module as a string, so this does not import JAX."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

type Library = Literal["timm", "transformers", "torchvision"]

IMAGE_TASK = "image-classification"
ENCODER_TASK = "masked-lm"
WORDPIECE_FILES = ("vocab.txt",)
BYTE_PAIR_FILES = ("vocab.json", "merges.txt")


@dataclass(frozen=True)
class ConverterSpec:
    """What is known of a checkpoint family before its module is imported.

    Attributes:
        module: The module that defines the family's `CONVERTERS`, relative to this package.
        model_family: The class in `models/registry.py` that its checkpoints are loaded into.
        task: The task that its checkpoints are pretrained on.
        model_type: The `model_type` of its transformers checkpoints, if it has any.
        timm_pattern: A regular expression for the `architecture` of its timm checkpoints.
        torchvision_tensors: Tensor names that together identify its torchvision state dictionary.
        vocabulary_files: The files that can replace tokenizer.json.
    """

    module: str
    model_family: str
    task: str = IMAGE_TASK
    model_type: str = ""
    timm_pattern: str = ""
    torchvision_tensors: tuple[str, ...] = ()
    vocabulary_files: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2]

    @property
    def is_text(self) -> bool:
        return self.task != IMAGE_TASK

    @property
    def libraries(self) -> list[Library]:
        """The libraries that have this family, in the order in which export tries them."""
        selectors: dict[Library, object] = {
            "timm": self.timm_pattern,
            "transformers": self.model_type,
            "torchvision": self.torchvision_tensors,
        }
        return [library for library, selector in selectors.items() if selector]


# Export uses the first row that accepts a model. Among rows with the same `model_family`, a
# special case therefore precedes the general one.
CONVERTER_SPECS = (
    ConverterSpec(
        ".families.resnet", "ResNet", model_type="resnet", timm_pattern="resnet(18|34|50|101|152)"
    ),
    ConverterSpec(
        ".families.convnext",
        "ConvNeXt",
        model_type="convnext",
        timm_pattern="convnext_(tiny|small|base|large)",
    ),
    ConverterSpec(
        ".families.dinov2",
        "ViT",
        model_type="dinov2",
        timm_pattern="vit_(small|base)_patch14_dinov2",
    ),
    ConverterSpec(
        ".families.vit",
        "ViT",
        model_type="vit",
        timm_pattern="vit_(tiny|small|base|large)_patch(8|16|32)_(224|384)",
    ),
    ConverterSpec(
        ".families.alexnet",
        "AlexNet",
        torchvision_tensors=("features.10.weight", "classifier.6.weight"),
    ),
    ConverterSpec(
        ".families.googlenet",
        "GoogLeNet",
        torchvision_tensors=("inception5b.branch1.conv.weight", "fc.weight"),
    ),
    ConverterSpec(
        ".families.distilbert",
        "BERT",
        ENCODER_TASK,
        model_type="distilbert",
        vocabulary_files=WORDPIECE_FILES,
    ),
    ConverterSpec(
        ".families.bert", "BERT", ENCODER_TASK, model_type="bert", vocabulary_files=WORDPIECE_FILES
    ),
    ConverterSpec(
        ".families.gpt2", "TransformerLM", "lm", model_type="gpt2", vocabulary_files=BYTE_PAIR_FILES
    ),
    ConverterSpec(".families.t5", "T5", "translation", model_type="t5"),
)


def find_transformers_spec(model_type: object) -> ConverterSpec | None:
    """Return the row for the `model_type` of a transformers config.json, if there is one."""
    specs = (spec for spec in CONVERTER_SPECS if spec.model_type)
    return next((spec for spec in specs if spec.model_type == model_type), None)


def find_text_spec(model_type: object) -> ConverterSpec | None:
    """Return the row for `model_type` if it is that of a text model."""
    spec = find_transformers_spec(model_type)
    return spec if spec and spec.is_text else None


def find_timm_spec(architecture: str) -> ConverterSpec | None:
    """Return the row for the `architecture` of a timm config.json, if there is one."""
    specs = (spec for spec in CONVERTER_SPECS if spec.timm_pattern)
    return next((spec for spec in specs if re.fullmatch(spec.timm_pattern, architecture)), None)


def find_torchvision_spec(tensor_names: Collection[str]) -> ConverterSpec | None:
    """Return the row for a torchvision state dictionary with `tensor_names`, if there is one."""
    specs = (spec for spec in CONVERTER_SPECS if spec.torchvision_tensors)
    return next((spec for spec in specs if {*spec.torchvision_tensors} <= {*tensor_names}), None)
