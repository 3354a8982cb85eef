"""T5 and Flan-T5 checkpoints of transformers."""

from collections.abc import Collection
from typing import ClassVar, override

from ...data.text.special_tokens import SpecialTokens
from ...data.text.subwords import Subwords
from ...storage.text_card import TextCard
from ..checkpoint_files import Config
from ..errors import require_values
from ..libraries.tokenizer_configs import TokenizerFiles, create_template_error
from ..libraries.transformers_text import TextConverter
from ..names import NameRule, TensorMapping, map_weight_name

_START_ID = 0
_END_ID = 1
# For each layer of a block, the index of its sublayer in a decoder, and its names there.
_BLOCK_LAYERS = {
    "norm1": (0, ["layer_norm"]),
    "attention.qkv": (0, ["SelfAttention.q", "SelfAttention.k", "SelfAttention.v"]),
    "attention.out": (0, ["SelfAttention.o"]),
    "cross_norm": (1, ["layer_norm"]),
    "cross.query": (1, ["EncDecAttention.q"]),
    "cross.key_value": (1, ["EncDecAttention.k", "EncDecAttention.v"]),
    "cross.out": (1, ["EncDecAttention.o"]),
    "norm2": (2, ["layer_norm"]),
    "mlp.up": (2, ["DenseReluDense.wi"]),
    "mlp.down": (2, ["DenseReluDense.wo"]),
}
_GATED_LAYERS = {"mlp.up": (2, ["DenseReluDense.wi_0"]), "mlp.gate": (2, ["DenseReluDense.wi_1"])}


def _create_block_rule(layers: dict[str, tuple[int, list[str]]]) -> NameRule:
    def get_names(stack: str, block: int, layer: str) -> list[str]:
        sublayer, names = layers[layer]
        if stack == "encoder":  # it has no cross-attention sublayer
            sublayer = min(sublayer, 1)
        return [f"{stack}.block.{block}.layer.{sublayer}.{name}" for name in names]

    return NameRule(rf"(\w+).blocks.(\d+).({'|'.join(layers)})", get_names)


class TransformersT5(TextConverter):
    name_rules = (
        NameRule("embed", "shared"),
        _create_block_rule(_BLOCK_LAYERS),
        NameRule(r"(\w+).norm", r"\1.final_layer_norm"),
        NameRule(r"(\w+).distances", r"\1.block.0.layer.0.SelfAttention.relative_attention_bias"),
        NameRule("softmax.table", "lm_head"),
    )
    # Duplicates of the tied embedding, and a position bias that transformers never reads.
    unused_tensors = (
        r"(lm_head|\w+\.embed_tokens|.*EncDecAttention\.relative_attention_bias)\.weight"
    )
    config_keys: ClassVar = {
        "vocabulary": "vocab_size",
        "dim": "d_model",
        "layers": "num_layers",
        "decoder_layers": "num_decoder_layers",
        "heads": "num_heads",
        "head_size": "d_kv",
        "hidden": "d_ff",
        "buckets": "relative_attention_num_buckets",
        "dropout": "dropout_rate",
        "farthest": "relative_attention_max_distance",
        "epsilon": "layer_norm_epsilon",
    }
    config_defaults: ClassVar = {
        "num_decoder_layers": None,
        "relative_attention_num_buckets": 32,
        "dropout_rate": 0.1,
        "relative_attention_max_distance": 128,
        "layer_norm_epsilon": 1e-6,
    }
    tensor_prefix = ""
    tokenizer_options: ClassVar = {}
    example_config: ClassVar = {
        "vocab_size": 300,
        "d_model": 6,
        "num_layers": 1,
        "num_heads": 2,
        "d_kv": 4,
        "d_ff": 10,
        "feed_forward_proj": "gated-gelu",
        "task_specific_params": {"summarization": {"prefix": "summarize: "}},
    }

    @override
    def map_weights(self, weight_names: Collection[str]) -> dict[str, TensorMapping]:
        rules = self.name_rules
        if any(".mlp.gate." in name for name in weight_names):
            rules = (_create_block_rule(_GATED_LAYERS), *rules)
        return {name: map_weight_name(name, rules) for name in weight_names}

    @override
    def create_card(self, config: Config, tensor_names: Collection[str]) -> TextCard:
        require_values(
            config,
            architectures=[["T5ForConditionalGeneration"], ["T5WithLMHeadModel"]],
            feed_forward_proj=["relu", "gated-gelu"],
            decoder_start_token_id=[_START_ID],
            eos_token_id=[_END_ID],
        )
        is_gated = config.get("feed_forward_proj") == "gated-gelu"
        # transformers 5 marks every T5 as tied, and records output scaling under another key.
        is_scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
        options = self.import_config_keys(config) | {
            "activation": "gelu-tanh" if is_gated else "relu",
            "gated": is_gated,
            "tie_weights": is_scaled or "lm_head.weight" not in tensor_names,
            "scale_output": is_scaled,
        }
        tasks = (config.get("task_specific_params") or {}).values()
        return TextCard(
            self.spec.model_family,
            options,
            "translation",
            config.get("n_positions", 512),
            prefixes=tuple(task["prefix"].strip() for task in tasks if "prefix" in task),
        )

    @override
    def import_special_tokens(self, files: TokenizerFiles, config: Config) -> SpecialTokens:
        if files.template.prefix or files.template.suffix not in ([], [_END_ID]):
            raise create_template_error(files.template)
        return SpecialTokens(_START_ID, _END_ID, pad=config.get("pad_token_id", 0))

    @override
    def export_config(self, card: TextCard, options: Config, tokenizer: Subwords) -> Config:
        prefixes = [card.prefix] if card.prefix else card.prefixes
        return {
            "architectures": ["T5ForConditionalGeneration"],
            "feed_forward_proj": "gated-gelu" if options["gated"] else "relu",
            "tie_word_embeddings": options["scale_output"],
            "decoder_start_token_id": _START_ID,
            "n_positions": card.window,
            "task_specific_params": {
                f"task_{index}": {"prefix": f"{prefix} "} for index, prefix in enumerate(prefixes)
            },
        }

    @override
    def export_special_tokens(self, tokenizer: Subwords) -> dict[str, int | None]:
        return {"eos": tokenizer.end, "unk": tokenizer.unknown}


CONVERTERS = {"transformers": TransformersT5}
