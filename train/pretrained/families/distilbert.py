"""DistilBERT checkpoints of transformers: a BERT without token type embeddings."""

from collections.abc import Collection
from typing import ClassVar, override

from ...storage.card import get_full_options
from ...storage.text_card import TextCard
from ..checkpoint_files import Config
from ..converter import Arrays, Network
from ..libraries.transformers import import_activation
from ..libraries.transformers_text import EncoderTask
from ..names import NameRule
from .bert import EMBEDDING_RULES, TransformersBert, create_block_rule


class TransformersDistilBert(TransformersBert):
    name_rules = (
        *EMBEDDING_RULES,
        create_block_rule(
            "transformer.layer",
            {
                "attention.qkv": ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
                "attention.out": ["attention.out_lin"],
                "norm1": ["sa_layer_norm"],
                "mlp.up": ["ffn.lin1"],
                "mlp.down": ["ffn.lin2"],
                "norm2": ["output_layer_norm"],
            },
        ),
        NameRule("pooler.layers.0", "pre_classifier"),
        NameRule("transform.layers.0", "vocab_transform"),
        NameRule("transform.layers.2", "vocab_layer_norm"),
        NameRule("softmax", "vocab_projector"),
        NameRule("head", "classifier"),
    )
    # A buffer, and a duplicate of the tied embedding.
    unused_tensors = r"embeddings\.position_ids|vocab_projector\.weight"
    config_keys: ClassVar = {
        "vocabulary": "vocab_size",
        "context": "max_position_embeddings",
        "dim": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "hidden": "hidden_dim",
        "dropout": "dropout",
    }
    config_defaults: ClassVar = {"dropout": 0.1}
    tensor_prefix = "distilbert."
    head_tensors = "classifier|pre_classifier|vocab_"
    class_prefix = "DistilBert"
    activation_key = "activation"
    pooler_activation = "relu"
    example_config: ClassVar = {
        "architectures": ["DistilBertForMaskedLM"],
        "vocab_size": 300,
        "max_position_embeddings": 12,
        "dim": 6,
        "n_layers": 2,
        "n_heads": 2,
        "hidden_dim": 10,
    }

    @override
    def import_variant_options(
        self, config: Config, task: EncoderTask, tensor_names: Collection[str]
    ) -> Config:
        return {
            "parts": 0,
            "activation": import_activation(config, self.activation_key, "gelu"),
            "pooler": self.pooler_activation if task == "classification" else None,
        }

    @override
    def adapt_network(self, card: TextCard, weights: Arrays) -> Network | None:
        if get_full_options(card.family, card.options)["parts"]:
            return None
        return super().adapt_network(card, weights)


CONVERTERS = {"transformers": TransformersDistilBert}
