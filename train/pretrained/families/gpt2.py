"""GPT-2 checkpoints of transformers."""

from collections.abc import Collection
from typing import ClassVar, override

from ...data.text.special_tokens import SpecialTokens
from ...data.text.subwords import BYTE_LEVEL_NEWLINE, END_OF_TEXT, Subwords
from ...storage.card import get_full_options
from ...storage.text_card import TextCard
from ..checkpoint_files import Config
from ..converter import CHECKPOINT_FORMAT, Arrays, Network
from ..errors import UnsupportedExportError, require_values
from ..layouts import Layout
from ..libraries.tokenizer_configs import TokenizerFiles, create_template_error
from ..libraries.transformers import export_activation, import_activation
from ..libraries.transformers_text import TextConverter
from ..names import NameRule

_CONV1D = Layout()  # transformers' Conv1D stores its kernel as [in, out], as Exemplax does


class TransformersGpt2(TextConverter):
    name_rules = (
        NameRule("embed", "wte"),
        NameRule("positions", "wpe"),
        NameRule(r"blocks.(\d+).norm(\d)", r"h.\1.ln_\2"),
        NameRule(r"blocks.(\d+).attention.qkv", r"h.\1.attn.c_attn", _CONV1D),
        NameRule(r"blocks.(\d+).attention.out", r"h.\1.attn.c_proj", _CONV1D),
        NameRule(r"blocks.(\d+).mlp.up", r"h.\1.mlp.c_fc", _CONV1D),
        NameRule(r"blocks.(\d+).mlp.down", r"h.\1.mlp.c_proj", _CONV1D),
        NameRule("norm", "ln_f"),
    )
    # The causal masks, and a duplicate of the tied embedding.
    unused_tensors = r"h\.\d+\.attn\.(masked_)?bias|lm_head\.weight"
    config_keys: ClassVar = {
        "vocabulary": "vocab_size",
        "context": "n_positions",
        "dim": "n_embd",
        "layers": "n_layer",
        "heads": "n_head",
        "hidden": "n_inner",
        "epsilon": "layer_norm_epsilon",
        "dropout": "resid_pdrop",
    }
    config_defaults: ClassVar = {"n_inner": None, "layer_norm_epsilon": 1e-5, "resid_pdrop": 0.1}
    tensor_prefix = "transformer."
    head_tensors = "lm_head"
    default_tokens: ClassVar = {"bos": END_OF_TEXT, "eos": END_OF_TEXT}
    example_config: ClassVar = {
        "vocab_size": 300,
        "n_positions": 12,
        "n_embd": 6,
        "n_layer": 2,
        "n_head": 2,
        "n_inner": 10,
    }

    @override
    def create_card(self, config: Config, tensor_names: Collection[str]) -> TextCard:
        require_values(
            config,
            tie_word_embeddings=[True],
            add_cross_attention=[False],
            architectures=[["GPT2LMHeadModel"], ["GPT2Model"]],
            scale_attn_weights=[True],
            scale_attn_by_inverse_layer_idx=[False],
        )
        activation = import_activation(config, "activation_function", "gelu_new")
        options = self.import_config_keys(config) | {"activation": activation}
        return TextCard(self.spec.model_family, options, "lm", config["n_positions"])

    @override
    def import_special_tokens(self, files: TokenizerFiles, config: Config) -> SpecialTokens:
        template, vocabulary = files.template, files.vocabulary
        if len(template.prefix) > 1 or len(template.suffix) > 1:
            raise create_template_error(template)

        def get_token_id(role: str, template_ids: list[int]) -> int:
            candidates = (
                *template_ids,
                files.token_ids.get(role),
                config.get(f"{role}_token_id"),
                vocabulary.get(self.default_tokens[role]),
            )
            for token_id in candidates:
                if isinstance(token_id, int) and 0 <= token_id < len(vocabulary):
                    return token_id
            raise KeyError(f"{role}_token")

        bos_id = get_token_id("bos", template.prefix)
        eos_id = get_token_id("eos", template.suffix)
        # A byte-level tokenizer encodes a newline as it does any other byte.
        return SpecialTokens(bos_id, vocabulary.get(BYTE_LEVEL_NEWLINE, eos_id), eos=eos_id)

    @override
    def adapt_network(self, card: TextCard, weights: Arrays) -> Network:
        options = get_full_options(card.family, card.options)
        if not options["tie_weights"]:
            raise UnsupportedExportError(CHECKPOINT_FORMAT, "GPT-2 with tie_weights=False")
        options["hidden"] = options["hidden"] or 4 * options["dim"]
        return Network(options, weights)

    @override
    def export_config(self, card: TextCard, options: Config, tokenizer: Subwords) -> Config:
        return {
            "architectures": ["GPT2LMHeadModel"],
            "activation_function": export_activation(options["activation"]),
            "bos_token_id": tokenizer.start,
            "eos_token_id": tokenizer.special_tokens.eos,
        }

    @override
    def export_special_tokens(self, tokenizer: Subwords) -> dict[str, int | None]:
        return {"bos": tokenizer.start, "eos": tokenizer.special_tokens.eos}


CONVERTERS = {"transformers": TransformersGpt2}
