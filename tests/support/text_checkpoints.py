"""Tiny tokenizers and checkpoints in the layouts of transformers and sentence-transformers."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from sentences import write_bert

from exemplax.train.data.text.subwords import Subwords


def write_json(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def update_json(file, **changes):
    write_json(file, json.loads(file.read_text()) | changes)


def create_template(single, pair, token_ids):
    """Return a TemplateProcessing for templates such as "<s> A </s>" and "<s> A </s> B:1"."""

    def parse_item(item):
        name, _, type_id = item.partition(":")
        kind = "Sequence" if name in ("A", "B") else "SpecialToken"
        return {kind: {"id": name, "type_id": int(type_id or 0)}}

    return {
        "type": "TemplateProcessing",
        "single": [parse_item(item) for item in single.split()],
        "pair": [parse_item(item) for item in pair.split()],
        "special_tokens": {
            token: {"id": token, "ids": [token_id], "tokens": [token]}
            for token, token_id in token_ids.items()
        },
    }


def write_sentence_checkpoint(directory, pooling=None, modules=(), transformer=None, **options):
    """Write a cased BERT whose Pooling is followed by `modules`: "Normalize" or a Dense config."""
    write_bert(directory, "Model")
    weights_file = directory / "model.safetensors"
    tensors = load_file(weights_file)
    del tensors["classifier.weight"], tensors["classifier.bias"]
    save_file(tensors, weights_file, {"format": "pt"})
    tokenizer = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "model_max_length": 12}
    write_json(directory / "tokenizer_config.json", tokenizer)
    pooling = {"word_embedding_dimension": 16} | (pooling or {"pooling_mode_mean_tokens": True})
    write_json(directory / "1_Pooling/config.json", pooling)
    entries = [("", "Transformer"), ("1_Pooling", "Pooling")]
    rng = np.random.default_rng(0)
    for index, module in enumerate(modules, 2):
        class_name = module if isinstance(module, str) else "Dense"
        path = f"{index}_{class_name}"
        entries.append((path, class_name))
        if class_name == "Dense":
            write_json(directory / path / "config.json", module)
            shape = module["out_features"], module["in_features"]
            tensors = {"linear.weight": rng.normal(0, 0.2, shape).astype("f4")}
            if module.get("bias", True):
                tensors["linear.bias"] = rng.normal(0, 0.2, shape[0]).astype("f4")
            save_file(tensors, directory / path / "model.safetensors")
    write_json(
        directory / "modules.json",
        [
            {"name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
            for index, (path, name) in enumerate(entries)
        ],
    )
    if transformer:
        write_json(directory / "sentence_bert_config.json", transformer)
    if options:
        write_json(directory / "config_sentence_transformers.json", options)
    return directory


def create_byte_pairs(added_tokens=()):
    """Return a byte-level tokenizer.json whose ids from 257 on are `added_tokens`."""
    description = Subwords.train_byte_pairs(["a"], 257, lowercase=False).description
    added = [
        description["added_tokens"][0] | {"id": token_id, "content": token}
        for token_id, token in enumerate(added_tokens, 257)
    ]
    return description | {"added_tokens": description["added_tokens"] + added}
