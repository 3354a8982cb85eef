"""Vision Transformer checkpoints of timm and transformers."""

import re
from collections.abc import Collection, Sequence
from typing import ClassVar, override

import numpy as np
from flax import nnx

from ....models import ARCHITECTURES, ViT
from ...engine.weights import load_weights
from ...storage.card import get_full_options
from ...storage.image_card import ImageCard
from ..checkpoint_files import Config
from ..converter import Arrays, Network, require_head_inputs, require_options
from ..errors import require_values
from ..layouts import PatchKernelLayout, TokenLayout
from ..libraries.timm import TimmConverter
from ..libraries.transformers import import_activation
from ..libraries.transformers_images import ImageConverter
from ..names import STAGE_LAYER_PATTERN, NameRule, TensorMapping, map_weight_name

# The rules and the keys that DINOv2 shares. Rules name a block by its index in the whole model.
SHARED_TRANSFORMERS_RULES = (
    NameRule("stem.project", "embeddings.patch_embeddings.projection", PatchKernelLayout(3)),
    NameRule("stem.token", "embeddings.cls_token", TokenLayout()),
    NameRule("stem.positions", "embeddings.position_embeddings", TokenLayout()),
    NameRule(
        r"block(\d+).attention.qkv",
        [rf"encoder.layer.\1.attention.attention.{name}" for name in ("query", "key", "value")],
    ),
    NameRule(r"block(\d+).attention.out", r"encoder.layer.\1.attention.output.dense"),
    NameRule("norm", "layernorm"),
    NameRule("head", "classifier"),
)
SHARED_CONFIG_KEYS = {
    "image_size": "image_size",
    "patch": "patch_size",
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "epsilon": "layer_norm_eps",
}


class TimmViT(TimmConverter):
    name_rules = (
        NameRule("stem.project", "patch_embed.proj", PatchKernelLayout(3)),
        NameRule("stem.token", "cls_token", TokenLayout()),
        NameRule("stem.positions", "pos_embed", TokenLayout()),
        NameRule(r"block(\d+).(norm\d)", r"blocks.\1.\2"),
        NameRule(r"block(\d+).attention.qkv", r"blocks.\1.attn.qkv"),
        NameRule(r"block(\d+).attention.out", r"blocks.\1.attn.proj"),
        NameRule(r"block(\d+).mlp.up", r"blocks.\1.mlp.fc1"),
        NameRule(r"block(\d+).mlp.down", r"blocks.\1.mlp.fc2"),
        NameRule(r"block(\d+).add(\d).gain", r"blocks.\1.ls\2.gamma"),
        NameRule("norm", "norm"),
        NameRule("head", "head"),
    )
    argument_names: ClassVar = {
        "image_size": "img_size",
        "patch": "patch_size",
        "width": "embed_dim",
        "depth": "depth",
        "heads": "num_heads",
    }
    export_architectures = tuple(
        f"vit_{size}_patch16_224" for size in ("tiny", "small", "base", "large")
    )
    global_pool = "token"
    classifier_layer = "head"
    first_conv_layer = "patch_embed.proj"
    example_config: ClassVar = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": {"img_size": [32, 32], "embed_dim": 6, "depth": 2, "num_heads": 2},
    }

    @override
    def get_architecture_options(self, architecture: str) -> Config:
        _, size, patch, image_size = architecture.split("_")
        changes = {"patch": int(patch.removeprefix("patch")), "image_size": int(image_size)}
        return ARCHITECTURES[f"vit-{size}"].options | changes

    @override
    def import_options(self, config: Config) -> Config:
        options = super().import_options(config)
        image_size = options["image_size"]
        if isinstance(image_size, list) and len(set(image_size)) == 1:
            options["image_size"] = image_size[0]
        return options

    @override
    def map_weights(self, weight_names: Collection[str]) -> dict[str, TensorMapping]:
        return _map_weights(weight_names, self.name_rules)

    @override
    def adapt_network(self, card: ImageCard, weights: Arrays) -> Network:
        options, weights, _ = adapt_vit(card, weights)
        if options["hidden"] == 4 * options["width"]:  # as in every architecture of timm
            options["hidden"] = None
        return Network(options, weights)


class TransformersViT(ImageConverter):
    name_rules = (
        *SHARED_TRANSFORMERS_RULES,
        NameRule(r"block(\d+).norm1", r"encoder.layer.\1.layernorm_before"),
        NameRule(r"block(\d+).norm2", r"encoder.layer.\1.layernorm_after"),
        NameRule(r"block(\d+).mlp.up", r"encoder.layer.\1.intermediate.dense"),
        NameRule(r"block(\d+).mlp.down", r"encoder.layer.\1.output.dense"),
    )
    unused_tensors = r"embeddings\.mask_token|pooler\..*"
    config_keys: ClassVar = SHARED_CONFIG_KEYS | {"hidden": "intermediate_size"}
    config_defaults: ClassVar = {"layer_norm_eps": 1e-12}
    tensor_prefix = "vit."
    class_name = "ViTForImageClassification"
    default_processor = "ViTImageProcessor"
    example_config: ClassVar = {
        "image_size": 32,
        "patch_size": 8,
        "hidden_size": 6,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 10,
    }

    @override
    def import_options(self, config: Config) -> Config:
        # Dropout rates do not affect prediction, and fine-tuning takes its own from the settings.
        require_values(config, qkv_bias=[True], use_swiglu_ffn=[False])
        options = self.import_config_keys(config) | self.import_variant_options(config)
        return options | {"activation": import_activation(config, "hidden_act", "gelu")}

    def import_variant_options(self, config: Config) -> Config:
        """Return the constructor options for `config` that only a subclass has."""
        return {}

    @override
    def map_weights(self, weight_names: Collection[str]) -> dict[str, TensorMapping]:
        return _map_weights(weight_names, self.name_rules)

    @override
    def adapt_network(self, card: ImageCard, weights: Arrays) -> Network | None:
        return adapt_vit(card, weights)


def adapt_vit(card: ImageCard, weights: Arrays) -> Network:
    """Return the ViT of `card` and `weights`, with position embeddings for its crop size."""
    options = get_full_options(card.family, card.options)
    require_options(card.family, options, activation="gelu")
    require_head_inputs(options["head_inputs"] or (), ["token", "norm"])
    image_size = card.preprocessing.size
    grid_size = image_size // options["patch"]
    if grid_size != options["image_size"] // options["patch"]:
        abstract_module = nnx.eval_shape(lambda: ViT(len(card.labels), **options, rngs=nnx.Rngs(0)))
        stem = load_weights(abstract_module, weights, "The export").stem
        weights = weights | {
            "stem.positions": np.asarray(stem.resize_positions(grid_size, grid_size))
        }
    options |= {"image_size": image_size, "hidden": options["hidden"] or 4 * options["width"]}
    return Network(options, weights)


def _map_weights(
    weight_names: Collection[str], rules: Sequence[NameRule]
) -> dict[str, TensorMapping]:
    """Apply `rules` after renaming each `stageS.layers.L` to `blockN`, numbered across stages."""
    matches = (re.match(STAGE_LAYER_PATTERN, name) for name in weight_names)
    positions = sorted({(int(match[1]), int(match[2])) for match in matches if match})
    block_names = {
        f"stage{stage}.layers.{layer}": f"block{index}"
        for index, (stage, layer) in enumerate(positions)
    }

    def rename_block(name: str) -> str:
        return re.sub(STAGE_LAYER_PATTERN, lambda match: block_names[match[0]], name)

    return {name: map_weight_name(rename_block(name), rules) for name in weight_names}


CONVERTERS = {"timm": TimmViT, "transformers": TransformersViT}
