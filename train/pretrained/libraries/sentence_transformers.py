"""Reading the modules and options of a sentence-transformers checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

import msgspec
import numpy as np

from ...storage.sentence_options import DenseWeights, PoolingMode, SentenceEmbedding
from ...storage.text_card import TextCard
from ..checkpoint_files import (
    CONFIG_FILE,
    SENTENCE_OPTIONS_FILE,
    SENTENCE_TRANSFORMER_FILES,
    TOKENIZER_CONFIG_FILE,
    WEIGHTS_FILE,
    Config,
    read_json,
    read_optional_json,
    read_sentence_modules,
)
from ..errors import UnsupportedConfigError, require_values
from ..tensors import read_tensors

_REQUIRED_MODULES = ["Transformer", "Pooling"]  # the first two classes in modules.json
# In the order in which sentence-transformers concatenates them.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_TANH_CLASS = "torch.nn.modules.activation.Tanh"
_DENSE_TRANSFORMS = {
    _TANH_CLASS: "dense-tanh",
    "torch.nn.modules.activation.ReLU": "dense-relu",
    "torch.nn.modules.linear.Identity": "dense-identity",
}
_OVERRIDE_KEYS = (
    "model_args",
    "tokenizer_args",
    "config_args",
    "model_kwargs",
    "processor_kwargs",
    "config_kwargs",
    "processing_kwargs",
    "query_expansion",
    "tokenizer_name_or_path",
)


class SentenceCheckpoint(NamedTuple):
    embedding: SentenceEmbedding
    dense_weights: DenseWeights
    max_length: int | None  # in tokens, with the special tokens
    lowercase: bool


def read_sentence_checkpoint(directory: Path, hidden_size: int) -> SentenceCheckpoint | None:
    """Return the modules in `directory` that follow a network of `hidden_size`, if there are any.

    Raises `UnsupportedConfigError` for a module or an option that would change the vectors.
    """
    modules = read_sentence_modules(directory)
    if not modules:
        return None
    modules = [module for module in modules if module.class_name != "Dropout"]
    names = [module.class_name for module in modules]
    if names[:2] != _REQUIRED_MODULES or set(names[2:]) - {"Dense", "Normalize"}:
        raise UnsupportedConfigError(f"the sentence-transformers modules {', '.join(names)}")
    if modules[0].path:
        raise UnsupportedConfigError(f"a Transformer module with path={modules[0].path!r}")

    pooling = read_json(directory / modules[1].path / CONFIG_FILE)
    modes = _get_pooling_modes(pooling)
    transforms = []
    dense_weights = {}
    feature_count = hidden_size * len(modes)
    for index, module in enumerate(modules[2:]):
        config = read_optional_json(directory / module.path / CONFIG_FILE)
        vector_names = ["sentence_embedding", None]
        require_values(config, module_input_name=vector_names, module_output_name=vector_names)
        if module.class_name == "Normalize":
            transforms.append("normalize")
            continue
        require_values(config, activation_function=list(_DENSE_TRANSFORMS), use_residual=[False])
        transforms.append(_DENSE_TRANSFORMS[config.get("activation_function", _TANH_CLASS)])
        weight, bias = _read_dense_weights(directory / module.path, config, feature_count)
        dense_weights |= {f"{index}.weight": weight, f"{index}.bias": bias}
        feature_count = len(bias)

    options = read_optional_json(directory / SENTENCE_OPTIONS_FILE)
    require_values(options, model_type=["SentenceTransformer"])
    prompts = {"query": "", "document": ""} | (options.get("prompts") or {})
    require_values(options, default_prompt_name=[None, *prompts])
    embedding = {
        "pooling_modes": modes,
        "transforms": transforms,
        "prompt": prompts.get(options.get("default_prompt_name", "")) or "",
        "include_prompt": pooling.get("include_prompt", True),
        "truncate_dim": options.get("truncate_dim"),
    }
    transformer = _read_transformer_config(directory)
    tokenizer = read_optional_json(directory / TOKENIZER_CONFIG_FILE)
    return SentenceCheckpoint(
        msgspec.convert(embedding, SentenceEmbedding),
        dense_weights,
        transformer.get("max_seq_length")
        or tokenizer.get("model_max_length", tokenizer.get("max_len")),
        bool(transformer.get("do_lower_case")),
    )


def add_sentence_options(card: TextCard, checkpoint: SentenceCheckpoint) -> TextCard:
    """Return `card` with the pooling, transforms and length limit of `checkpoint`."""
    embedding = checkpoint.embedding
    options = card.options
    if embedding.pooling_modes == ("cls",):
        options = options | {"pooling": "first"}
    return replace(
        card,
        options=options,
        window=int(min(card.window, checkpoint.max_length or card.window)),
        unit_length="normalize" in embedding.transforms,
        sentence_embedding=embedding,
    )


def _get_pooling_modes(config: Config) -> list[str]:
    flagged_modes = [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    modes = config.get("pooling_mode") or flagged_modes or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    for mode in modes:
        require_values({"pooling_mode": mode}, pooling_mode=list(get_args(PoolingMode)))
    return modes


def _read_transformer_config(directory: Path) -> Config:
    configs = (read_optional_json(directory / name) for name in SENTENCE_TRANSFORMER_FILES)
    config: Config = next(filter(None, configs), {})
    require_values(
        config,
        transformer_task=["feature-extraction"],
        module_output_name=["token_embeddings"],
        **{key: [None, {}] for key in _OVERRIDE_KEYS},
    )
    text_modality = config.get("modality_config", {}).get("text", {})
    require_values(text_modality, method=["forward"], method_output_name=["last_hidden_state"])
    return config


def _read_dense_weights(
    directory: Path, config: Config, in_features: int
) -> tuple[np.ndarray, np.ndarray]:
    tensors = dict(read_tensors(directory / WEIGHTS_FILE))
    out_features = config["out_features"]
    if not config.get("bias", True):
        tensors["linear.bias"] = np.zeros(out_features, np.float32)
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    expected = {"linear.weight": (out_features, in_features), "linear.bias": (out_features,)}
    if shapes != expected:
        raise ValueError(f"Dense module {directory.name}: expected {expected}, got {shapes}")
    return tensors["linear.weight"], tensors["linear.bias"]
