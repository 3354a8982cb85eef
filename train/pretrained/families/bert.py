"""BERT checkpoints of transformers."""

from collections.abc import Collection
from typing import ClassVar, override

import numpy as np

from ...data.text.subwords import Subwords
from ...storage.card import get_full_options
from ...storage.text_card import TextCard
from ..checkpoint_files import Config
from ..converter import CHECKPOINT_FORMAT, Arrays, Network
from ..errors import UnsupportedExportError, require_values
from ..libraries.transformers import export_activation, import_activation
from ..libraries.transformers_text import EncoderConverter, EncoderTask
from ..names import NameRule

# In the block that computes a mean: hidden states << scaled logits << a constant offset.
LOGIT_SCALE = 1e6
OFFSET_SCALE = 1e10
POOLER_SCALE = 2.0**-12  # tanh is linear at this scale

EMBEDDING_RULES = (
    NameRule("embed.words", "embeddings.word_embeddings"),
    NameRule("embed.positions", "embeddings.position_embeddings"),
    NameRule("embed.parts", "embeddings.token_type_embeddings"),
    NameRule("embed.norm", "embeddings.LayerNorm"),
)


def create_block_rule(prefix: str, layers: dict[str, list[str]]) -> NameRule:
    """Return a rule that maps the `layers` of `blockN` to their names under `prefix.{N - 1}`."""
    return NameRule(
        rf"block(\d+).({'|'.join(layers)})",
        lambda number, layer: [f"{prefix}.{number - 1}.{name}" for name in layers[layer]],
    )


class TransformersBert(EncoderConverter):
    """Converts BERT. A variant overrides the names, the keys and `import_variant_options`.

    Attributes:
        activation_key: The key of config.json for the feed-forward activation.
        pooler_activation: The activation of the dense layer before a sequence classifier.
    """

    name_rules = (
        *EMBEDDING_RULES,
        create_block_rule(
            "encoder.layer",
            {
                "attention.qkv": [f"attention.self.{name}" for name in ("query", "key", "value")],
                "attention.out": ["attention.output.dense"],
                "norm1": ["attention.output.LayerNorm"],
                "mlp.up": ["intermediate.dense"],
                "mlp.down": ["output.dense"],
                "norm2": ["output.LayerNorm"],
            },
        ),
        NameRule("pooler.layers.0", "pooler.dense"),
        NameRule("transform.layers.0", "cls.predictions.transform.dense"),
        NameRule("transform.layers.2", "cls.predictions.transform.LayerNorm"),
        NameRule("softmax", "cls.predictions"),
        NameRule("head", "classifier"),
    )
    # A buffer, the next-sentence head, and duplicates of tied tensors.
    unused_tensors = r"embeddings\.position_ids|cls\.(seq_relationship|predictions\.decoder)\.\w+"
    config_keys: ClassVar = {
        "vocabulary": "vocab_size",
        "context": "max_position_embeddings",
        "dim": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "hidden": "intermediate_size",
        "parts": "type_vocab_size",
        "epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
    }
    config_defaults: ClassVar = {
        "type_vocab_size": 2,
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": 0.1,
    }
    tensor_prefix = "bert."
    head_tensors = r"classifier|cls\."
    class_prefix = "Bert"
    activation_key: ClassVar[str] = "hidden_act"
    pooler_activation: ClassVar[str] = "tanh"
    example_config: ClassVar = {
        "architectures": ["BertForSequenceClassification"],
        "vocab_size": 300,
        "max_position_embeddings": 12,
        "hidden_size": 6,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 10,
    }

    def import_variant_options(
        self, config: Config, task: EncoderTask, tensor_names: Collection[str]
    ) -> Config:
        """Return the constructor options that are neither in `config_keys` nor set by `task`."""
        has_pooler = task == "classification" or any("pooler." in name for name in tensor_names)
        return {
            "activation": import_activation(config, self.activation_key, "gelu"),
            "pooler": self.pooler_activation if has_pooler else None,
        }

    @override
    def import_options(
        self, config: Config, task: EncoderTask, class_count: int, tensor_names: Collection[str]
    ) -> Config:
        require_values(config, position_embedding_type=["absolute"])
        return {
            **self.import_variant_options(config, task, tensor_names),
            **self.import_config_keys(config),
            "num_classes": class_count,
            "per_token": task == "tagging",
            "pretraining": task == "masked-lm",
            "pooling": "first" if task == "classification" else "mean",
        }

    @override
    def export_options(self, options: Config) -> Config:
        return {self.activation_key: export_activation(options["activation"])}

    @override
    def get_input_names(self, tokenizer: Subwords) -> list[str]:
        input_names = super().get_input_names(tokenizer)
        if "parts" in self.config_keys and tokenizer.special_tokens.has_pair_type_ids:
            input_names.append("token_type_ids")
        return input_names

    @override
    def adapt_network(self, card: TextCard, weights: Arrays) -> Network | None:
        options = get_full_options(card.family, card.options)
        options["hidden"] = options["hidden"] or 4 * options["dim"]
        note = ""
        if card.task != "classification":
            weights = {
                name: weight for name, weight in weights.items() if not name.startswith("pooler.")
            }
        elif not options["pooler"]:
            # A transformers classifier reads the first token through a pooler.
            if options["pooling"] == "mean":
                weights = add_mean_pooling_block(weights, options["layers"])
                options["layers"] += 1
                note = "The head uses mean pooling, so the export has an extra block. Use float32."
            weights = add_identity_pooler(weights, self.pooler_activation)
        return Network(options, weights, note)


def add_mean_pooling_block(weights: Arrays, layer_count: int) -> Arrays:
    """Return `weights` with an extra block that puts the mean-pooled logits in the first token.

    Attention with zero queries and keys computes the mean. Next to a much larger constant,
    LayerNorm only scales and shifts the logits. The channel after them is otherwise zero, so it
    holds that shift, which the head subtracts. `layer_count` is the number of existing blocks.
    """
    width, class_count = weights["head.kernel"].shape
    if class_count + 3 > width:
        raise UnsupportedExportError(
            CHECKPOINT_FORMAT,
            f"mean pooling with {class_count} classes and dim={width}",
            "Use --format onnx.",
        )
    block = {
        name.partition(".")[2]: np.full_like(weight, 1 if name.endswith(".scale") else 0)
        for name, weight in weights.items()
        if name.startswith(f"block{layer_count}.")
    }
    block["attention.qkv.kernel"][:, 2 * width : 2 * width + class_count] = weights["head.kernel"]
    block["attention.out.kernel"][:] = LOGIT_SCALE * np.eye(width)
    block["attention.out.bias"][-2:] = OFFSET_SCALE, -OFFSET_SCALE
    head_kernel = np.eye(width, class_count, dtype=np.float32)
    head_kernel[class_count] = -1
    head_kernel *= np.float32(OFFSET_SCALE / LOGIT_SCALE * (2 / width) ** 0.5)
    block_weights = {f"block{layer_count + 1}.{name}": weight for name, weight in block.items()}
    return weights | block_weights | {"head.kernel": head_kernel}


def add_identity_pooler(weights: Arrays, activation: str) -> Arrays:
    """Return `weights` with a pooler that has `activation` and leaves the logits unchanged.

    It relies on tanh(x) = x near 0, and on relu(x) - relu(-x) = x.
    """
    kernel = weights["head.kernel"]
    width, class_count = kernel.shape
    identity = np.eye(width, dtype=np.float32)
    pooler_bias = np.zeros(width, np.float32)
    if 2 * class_count <= width:  # the pooler computes the logits and their negatives
        padding = [(0, 0), (0, width - 2 * class_count)]
        pooler_kernel = np.pad(np.hstack([kernel, -kernel]), padding)
        head_kernel = identity[:, :class_count]
        if activation == "relu":
            head_kernel = head_kernel - identity[:, class_count : 2 * class_count]
    else:
        pooler_kernel, head_kernel = identity, kernel
        if activation == "relu":
            pooler_bias[:] = 64 * POOLER_SCALE  # LayerNorm outputs are far above -64
    head_kernel = head_kernel / POOLER_SCALE
    return weights | {
        "pooler.layers.0.kernel": POOLER_SCALE * pooler_kernel,
        "pooler.layers.0.bias": pooler_bias,
        "head.kernel": head_kernel,
        "head.bias": weights["head.bias"] - pooler_bias @ head_kernel,
    }


CONVERTERS = {"transformers": TransformersBert}
