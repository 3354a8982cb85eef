"""ResNet checkpoints of timm and transformers."""

from itertools import pairwise
from typing import ClassVar, override

import numpy as np
from flax import nnx

from ....models import ARCHITECTURES, ResNet
from ...engine.weights import get_weights
from ...storage.card import get_full_options
from ...storage.image_card import ImageCard
from ..checkpoint_files import Config
from ..converter import CHECKPOINT_FORMAT, Arrays, Network, require_options, split_head_kernel
from ..errors import UnsupportedExportError, require_values
from ..libraries.timm import TimmConverter
from ..libraries.transformers_images import ImageConverter
from ..names import STAGE_LAYER_PATTERN, NameRule

BOTTLENECK_EXPANSION = 4
MAX_FOLDED_CLASS_COUNT = 256


class TimmResNet(TimmConverter):
    name_rules = (
        NameRule("stem.conv", "conv1"),
        NameRule("stem.conv.norm", "bn1"),
        NameRule(
            rf"{STAGE_LAYER_PATTERN}.convs.(\d)",
            lambda stage, block, conv: f"layer{stage}.{block}.conv{conv + 1}",
        ),
        NameRule(
            rf"{STAGE_LAYER_PATTERN}.convs.(\d).norm",
            lambda stage, block, conv: f"layer{stage}.{block}.bn{conv + 1}",
        ),
        NameRule(rf"{STAGE_LAYER_PATTERN}.shortcut", r"layer\1.\2.downsample.0"),
        NameRule(rf"{STAGE_LAYER_PATTERN}.shortcut.norm", r"layer\1.\2.downsample.1"),
        NameRule("head", "fc"),
    )
    argument_names: ClassVar = {"depths": "layers", "widths": "channels"}
    export_architectures = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
    ignored_options = (*TimmConverter.ignored_options, "initialization")
    classifier_layer = "fc"
    first_conv_layer = "conv1"
    example_config: ClassVar = {
        "architecture": "resnet50",
        "model_args": {"layers": [1, 1, 1, 1], "channels": [2, 2, 3, 3]},
    }

    @override
    def get_architecture_options(self, architecture: str) -> Config:
        return ARCHITECTURES[architecture].options

    @override
    def import_options(self, config: Config) -> Config:
        options = super().import_options(config)
        # timm's `channels` are the inner widths of the bottlenecks.
        if options["bottleneck"] and "channels" in config.get("model_args", {}):
            options["widths"] = [BOTTLENECK_EXPANSION * width for width in options["widths"]]
        return options

    @override
    def export_arguments(self, changes: Config, options: Config) -> Config:
        arguments = super().export_arguments(changes, options)
        if options["bottleneck"] and "widths" in changes:
            arguments["channels"] = [width // BOTTLENECK_EXPANSION for width in changes["widths"]]
        return arguments

    @override
    def adapt_network(self, card: ImageCard, weights: Arrays) -> Network:
        return _adapt_network(card, weights)


def _get_transformers_name(stage: int, block: int, conv: int | None, norm: str | None) -> str:
    branch = "shortcut" if conv is None else f"layer.{conv}"
    layer = "normalization" if norm else "convolution"
    return f"encoder.stages.{stage - 1}.layers.{block}.{branch}.{layer}"


class TransformersResNet(ImageConverter):
    name_rules = (
        NameRule("stem.conv", "embedder.embedder.convolution"),
        NameRule("stem.conv.norm", "embedder.embedder.normalization"),
        NameRule(rf"{STAGE_LAYER_PATTERN}.(?:shortcut|convs.(\d))(.norm)?", _get_transformers_name),
        NameRule("head", "classifier.1"),
    )
    config_keys: ClassVar = {
        "depths": "depths",
        "widths": "hidden_sizes",
        "stem_width": "embedding_size",
    }
    tensor_prefix = "resnet."
    class_name = "ResNetForImageClassification"
    default_processor = "ConvNextImageProcessor"
    example_config: ClassVar = {
        "depths": [2, 1],
        "hidden_sizes": [4, 6],
        "embedding_size": 4,
        "layer_type": "basic",
    }

    @override
    def import_options(self, config: Config) -> Config:
        require_values(
            config,
            hidden_act=["relu"],  # with any other, its blocks mix two activations
            layer_type=["basic", "bottleneck"],
            downsample_in_first_stage=[False],
            downsample_in_bottleneck=[False],
        )
        is_bottleneck = config["layer_type"] == "bottleneck"
        return self.import_config_keys(config) | {"bottleneck": is_bottleneck, "activation": "relu"}

    @override
    def export_options(self, options: Config) -> Config:
        layer_type = "bottleneck" if options["bottleneck"] else "basic"
        return self.export_config_keys(options) | {"layer_type": layer_type}

    @override
    def adapt_network(self, card: ImageCard, weights: Arrays) -> Network:
        return _adapt_network(card, weights)


def _adapt_network(card: ImageCard, weights: Arrays) -> Network:
    options = get_full_options(card.family, card.options)
    require_options(
        card.family, options, blur_pool=None, activation="relu", small=False, pooling="max"
    )
    head_inputs = options["head_inputs"]
    if not head_inputs or list(head_inputs) == [f"stage{len(options['widths'])}"]:
        return Network(options, weights)
    return _fold_head_inputs(options, weights, card.preprocessing.size)


def _fold_head_inputs(options: Config, weights: Arrays, image_size: int) -> Network:
    """Return a wider ResNet with the same logits, whose head reads only the last stage.

    The extra channels accumulate each earlier stage's contribution to each logit. Activations are
    nonnegative, so they pass every ReLU if their weights are too. Each row of the head is therefore
    shifted to be nonnegative, and one more channel accumulates the shift, which the head subtracts.
    """
    stage_widths = {"stem": options["stem_width"]}
    stage_widths |= {f"stage{number}": width for number, width in enumerate(options["widths"], 1)}
    stages = list(stage_widths)
    class_count = len(weights["head.bias"])
    if class_count > MAX_FOLDED_CLASS_COUNT:
        raise UnsupportedExportError(
            CHECKPOINT_FORMAT,
            f"a head on several stages for over {MAX_FOLDED_CLASS_COUNT} classes",
            f"Fine-tune with --set head_inputs={stages[-1]}, or use --format onnx.",
        )
    head_kernels = split_head_kernel(weights["head.kernel"], options["head_inputs"], stage_widths)
    is_bottleneck = options["bottleneck"]
    extra_count = class_count + 1
    added_width = extra_count * BOTTLENECK_EXPANSION if is_bottleneck else extra_count
    widths = [width + added_width for width in options["widths"]]
    options = options | {"widths": widths, "head_inputs": None}
    widened = _pad_weights(weights, class_count, options)

    # The stem divides the image size by 4, and each stage after the first by 2, rounding up.
    map_sizes = [-(-image_size // 2 ** max(2, number + 1)) for number in range(len(stages))]
    strided_conv_index = 1 if is_bottleneck else 0
    for number, (previous_stage, stage) in enumerate(pairwise(stages), 1):
        block = f"{stage}.layers.0"
        head_kernel = head_kernels[previous_stage]
        shortcut = f"{block}.shortcut.kernel"
        if shortcut in widened and shortcut not in weights:  # it replaces an identity
            widened[shortcut][0, 0] = np.eye(len(head_kernel), widths[number - 1])
        shift = head_kernel.min(1, keepdims=True).clip(max=0)
        # Each strided convolution divides a sum by 4, and the head averages over the last map.
        stride_count = len(widths) - max(1, number - 1)
        area_ratio = (map_sizes[-1] * 2**stride_count / map_sizes[number - 1]) ** 2
        is_strided = number > 1  # the first stage has stride 1, and no extra input channels
        for conv_index in range(3 if is_bottleneck else 2):
            kernel = widened[f"{block}.convs.{conv_index}.kernel"]
            projection = np.zeros((kernel.shape[2], extra_count), np.float32)
            if conv_index > 0 or is_strided:
                projection[-extra_count:] = np.eye(extra_count)
            if conv_index == 0:
                projection[: len(shift)] = area_ratio * np.hstack([head_kernel - shift, -shift])
            if is_strided and conv_index == strided_conv_index:
                kernel[1:, 1:, :, -extra_count:] = projection / 4
            else:
                center = len(kernel) // 2
                kernel[center, center, :, -extra_count:] = projection

    last_kernel = head_kernels[stages[-1]]
    widened["head.kernel"][: len(last_kernel)] = last_kernel
    widened["head.kernel"][-extra_count:] = np.vstack([np.eye(class_count), -np.ones(class_count)])
    widened["head.bias"] = weights["head.bias"]
    note = (
        "The head reads several stages, so the export has extra channels, and is valid only for "
        f"images of {image_size} pixels."
    )
    return Network(options, widened, note)


def _pad_weights(weights: Arrays, class_count: int, options: Config) -> Arrays:
    """Return `weights` padded for `options` with zeros and identity BatchNorms, and a zero head."""
    abstract_module = nnx.eval_shape(lambda: ResNet(class_count, **options, rngs=nnx.Rngs(0)))
    padded = {}
    for name, abstract_weight in get_weights(abstract_module).items():
        fill_value = {"scale": 1, "var": 1 - 1e-5}.get(name.rpartition(".")[2], 0)
        padded[name] = np.full(abstract_weight.shape, fill_value, np.float32)
        if name in weights and not name.startswith("head."):
            padded[name][tuple(map(slice, weights[name].shape))] = weights[name]
    return padded


CONVERTERS = {"timm": TimmResNet, "transformers": TransformersResNet}
