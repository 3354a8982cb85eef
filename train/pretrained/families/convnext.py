"""ConvNeXt checkpoints of timm and transformers."""

from typing import ClassVar, override

from ....models import ARCHITECTURES
from ...storage.card import get_full_options
from ...storage.image_card import ImageCard
from ..checkpoint_files import Config
from ..converter import Arrays, Network, require_head_inputs, require_options
from ..libraries.timm import TimmConverter
from ..libraries.transformers import import_activation
from ..libraries.transformers_images import ImageConverter
from ..names import STAGE_LAYER_PATTERN, NameRule


def _create_stage_rules(
    downsampling_template: str, block_template: str, block_layers: dict[str, str]
) -> tuple[NameRule, ...]:
    """Return rules for the stages. The templates take the stage and the layer or block, from 0."""

    def get_block_layer_name(stage: int, layer: int, block_layer: str) -> str:
        block = layer if stage == 1 else layer - 2  # later stages start with 2 downsampling layers
        return f"{block_template.format(stage - 1, block)}.{block_layers[block_layer]}"

    return (
        NameRule(
            STAGE_LAYER_PATTERN, lambda stage, layer: downsampling_template.format(stage - 1, layer)
        ),
        NameRule(rf"{STAGE_LAYER_PATTERN}.({'|'.join(block_layers)})", get_block_layer_name),
    )


class TimmConvNeXt(TimmConverter):
    name_rules = (
        NameRule(r"stem.layers.(\d)", r"stem.\1"),
        *_create_stage_rules(
            "stages.{}.downsample.{}",
            "stages.{}.blocks.{}",
            {
                "conv": "conv_dw",
                "norm": "norm",
                "mlp.up": "mlp.fc1",
                "mlp.down": "mlp.fc2",
                "add.gain": "gamma",
            },
        ),
        NameRule("norm.layers.1", "head.norm"),
        NameRule("head", "head.fc"),
    )
    argument_names: ClassVar = {"depths": "depths", "widths": "dims", "patch": "patch_size"}
    export_architectures = ("convnext_tiny", "convnext_small", "convnext_base", "convnext_large")
    classifier_layer = "head.fc"
    first_conv_layer = "stem.0"
    example_config: ClassVar = {
        "architecture": "convnext_tiny",
        "model_args": {"depths": [1, 1, 1, 1], "dims": [4, 4, 6, 6]},
    }

    @override
    def get_architecture_options(self, architecture: str) -> Config:
        return ARCHITECTURES[architecture.replace("_", "-")].options

    @override
    def adapt_network(self, card: ImageCard, weights: Arrays) -> Network:
        return _adapt_network(card, weights)


class TransformersConvNeXt(ImageConverter):
    name_rules = (
        NameRule("stem.layers.0", "embeddings.patch_embeddings"),
        NameRule("stem.layers.1", "embeddings.layernorm"),
        *_create_stage_rules(
            "encoder.stages.{}.downsampling_layer.{}",
            "encoder.stages.{}.layers.{}",
            {
                "conv": "dwconv",
                "norm": "layernorm",
                "mlp.up": "pwconv1",
                "mlp.down": "pwconv2",
                "add.gain": "layer_scale_parameter",
            },
        ),
        NameRule("norm.layers.1", "layernorm"),
        NameRule("head", "classifier"),
    )
    config_keys: ClassVar = {
        "depths": "depths",
        "widths": "hidden_sizes",
        "patch": "patch_size",
        "last_epsilon": "layer_norm_eps",
    }
    config_defaults: ClassVar = {"patch_size": 4, "layer_norm_eps": 1e-12}
    tensor_prefix = "convnext."
    class_name = "ConvNextForImageClassification"
    default_processor = "ConvNextImageProcessor"
    example_config: ClassVar = {"depths": [1, 2], "hidden_sizes": [4, 6]}

    @override
    def import_options(self, config: Config) -> Config:
        return self.import_config_keys(config) | {
            "layer_scale": config.get("layer_scale_init_value", 1e-6) or None,
            "stochastic_depth": config.get("drop_path_rate", 0.0),
            "activation": import_activation(config, "hidden_act", "gelu"),
        }

    @override
    def export_options(self, options: Config) -> Config:
        return self.export_config_keys(options) | {
            "num_stages": len(options["depths"]),
            "layer_scale_init_value": options["layer_scale"] or 0.0,
        }

    @override
    def adapt_network(self, card: ImageCard, weights: Arrays) -> Network:
        return _adapt_network(card, weights)


def _adapt_network(card: ImageCard, weights: Arrays) -> Network:
    options = get_full_options(card.family, card.options)
    require_options(card.family, options, activation="gelu")
    require_head_inputs(options["head_inputs"] or (), ["norm"])
    return Network(options, weights)


CONVERTERS = {"timm": TimmConvNeXt, "transformers": TransformersConvNeXt}
