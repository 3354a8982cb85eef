"""DINOv2 checkpoints of timm and transformers: a ViT with LayerScale on each residual branch.

In transformers, the head reads the class token and the mean of the patch tokens.
"""

from typing import ClassVar, override

import numpy as np

from ....models import ARCHITECTURES
from ...storage.image_card import ImageCard
from ..checkpoint_files import Config
from ..converter import Arrays, Network, split_head_kernel
from ..names import NameRule
from .vit import SHARED_CONFIG_KEYS, SHARED_TRANSFORMERS_RULES, TimmViT, TransformersViT, adapt_vit

_HEAD_INPUTS: tuple[str, ...] = ("token", "norm")


class TimmDinov2(TimmViT):
    can_export = False
    example_config: ClassVar = TimmViT.example_config | {"architecture": "vit_small_patch14_dinov2"}

    @override
    def get_architecture_options(self, architecture: str) -> Config:
        size = architecture.split("_")[1]
        return ARCHITECTURES[f"dinov2-{size}"].options


class TransformersDinov2(TransformersViT):
    name_rules = (
        *SHARED_TRANSFORMERS_RULES,
        NameRule(r"block(\d+).(norm\d)", r"encoder.layer.\1.\2"),
        NameRule(r"block(\d+).mlp.up", r"encoder.layer.\1.mlp.fc1"),
        NameRule(r"block(\d+).mlp.down", r"encoder.layer.\1.mlp.fc2"),
        NameRule(r"block(\d+).add(\d).gain", r"encoder.layer.\1.layer_scale\2.lambda1"),
    )
    unused_tensors = r"embeddings\.mask_token"
    config_keys: ClassVar = SHARED_CONFIG_KEYS
    config_defaults: ClassVar = {"layer_norm_eps": 1e-6}
    tensor_prefix = "dinov2."
    class_name = "Dinov2ForImageClassification"
    default_processor = "BitImageProcessor"

    @override
    def import_variant_options(self, config: Config) -> Config:
        return {
            "hidden": int(config["hidden_size"] * config.get("mlp_ratio", 4)),
            "layer_scale": config.get("layerscale_value", 1.0),
            "head_inputs": _HEAD_INPUTS,
        }

    @override
    def export_options(self, options: Config) -> Config:
        mlp_ratio = options["hidden"] // options["width"]
        return self.export_config_keys(options) | {"mlp_ratio": mlp_ratio}

    @override
    def adapt_network(self, card: ImageCard, weights: Arrays) -> Network | None:
        head_inputs = tuple(card.options.get("head_inputs") or ["token"])
        if head_inputs == ("token",) and not card.options.get("layer_scale"):
            return None  # a plain ViT
        options, weights, _ = adapt_vit(card, weights)
        unit_gains = {
            name.replace("norm1.scale", f"{branch}.gain"): np.ones_like(weight)
            for name, weight in weights.items()
            if name.endswith("norm1.scale")
            for branch in ("add1", "add2")
        }
        stage_widths = dict.fromkeys(_HEAD_INPUTS, int(options["width"]))
        kernels = split_head_kernel(weights["head.kernel"], head_inputs, stage_widths)
        head_kernel = np.vstack([kernels[stage] for stage in _HEAD_INPUTS])
        return Network(options, unit_gains | weights | {"head.kernel": head_kernel})

    @override
    def export_tensors(self, weights: Arrays) -> Arrays:
        # transformers requires this tensor, which only masked pretraining reads.
        mask_token = np.zeros_like(weights["stem.token"])[None]
        return super().export_tensors(weights) | {"dinov2.embeddings.mask_token": mask_token}


CONVERTERS = {"timm": TimmDinov2, "transformers": TransformersDinov2}
