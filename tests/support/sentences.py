"""Synthetic texts with learnable labels, and a tiny BERT checkpoint in transformers' layout."""

import json

import numpy as np
from safetensors.numpy import save_file

SENTIMENT_WORDS = {"good": ["great", "lovely", "superb"], "bad": ["awful", "dull", "poor"]}
FILLER_WORDS = ["the", "film", "was", "a", "plot", "and", "very", "it", "we", "saw"]
PERSON_NAMES = ["anna", "boris", "chen"]
NUMERALS = {"eins": "one", "zwei": "two", "drei": "three", "fünf": "five", "zwölf": "twelve"}
TINY_SETTINGS = {"dim": 16, "epochs": 4, "precision": "float32"}


def create_reviews(count=120, seed=0):
    """Return `count` (text, label) pairs. The labels alternate between "good" and "bad"."""
    rng = np.random.default_rng(seed)
    examples = []
    for index in range(count):
        label = list(SENTIMENT_WORDS)[index % 2]
        words = [
            *rng.choice(FILLER_WORDS, rng.integers(3, 9)),
            *rng.choice(SENTIMENT_WORDS[label], 2),
        ]
        examples.append((" ".join(rng.permutation(words)), label))
    return examples


def create_tagged_sentences(count=120, seed=0):
    """Return `count` (words, tags) pairs. A name is B-person, or I-person after another name."""
    rng = np.random.default_rng(seed)
    examples = []
    for _ in range(count):
        words = rng.choice(FILLER_WORDS + PERSON_NAMES, rng.integers(3, 10)).tolist()
        tags = []
        for previous_word, word in zip([None, *words], words, strict=False):
            if word not in PERSON_NAMES:
                tags.append("O")
            else:
                tags.append("I-person" if previous_word in PERSON_NAMES else "B-person")
        examples.append((words, tags))
    return examples


def create_counting_lines(count=200):
    """Return `count` lines in which each word determines the next."""
    numbers = ["one", "two", "three", "four", "five", "six"]
    return [" ".join(numbers[index % 3 :]) for index in range(count)]


def create_numeral_pairs(count=400, seed=0):
    """Return `count` (German, English) pairs that translate word for word."""
    rng = np.random.default_rng(seed)
    sources = [rng.choice(list(NUMERALS), rng.integers(2, 7)).tolist() for _ in range(count)]
    return [(" ".join(words), " ".join(map(NUMERALS.get, words))) for words in sources]


def write_bert(directory, head="ForMaskedLM", legacy_names=False, omitted_tensor=None, **config):
    """Write a BERT of 3 layers, width 16 and 24 positions, with random weights.

    Args:
        directory: The directory to create, which is returned.
        head: The end of the architecture's name. Any but "ForMaskedLM" gets a 2-class classifier.
        legacy_names: Name LayerNorm's parameters gamma and beta.
        omitted_tensor: The name of a tensor that is not written.
        **config: Overrides for config.json.
    """
    vocabulary = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "##s",
        ".",
        *FILLER_WORDS,
        *PERSON_NAMES,
    ]
    vocabulary += [word for words in SENTIMENT_WORDS.values() for word in words]
    rng = np.random.default_rng(0)
    tensors = {}

    def add_layer(name, *shape):
        is_norm = len(shape) == 1
        weight, bias = ("gamma", "beta") if legacy_names and is_norm else ("weight", "bias")
        tensors[f"{name}.{weight}"] = rng.normal(1 if is_norm else 0, 0.2, shape).astype("f4")
        if "_embeddings" not in name:
            tensors[f"{name}.{bias}"] = rng.normal(0, 0.1, shape[0]).astype("f4")

    for name, row_count in (("word", len(vocabulary)), ("position", 24), ("token_type", 2)):
        add_layer(f"bert.embeddings.{name}_embeddings", row_count, 16)
    add_layer("bert.embeddings.LayerNorm", 16)
    for index in range(3):
        block = f"bert.encoder.layer.{index}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            add_layer(f"{block}.attention.{name}", 16, 16)
        add_layer(f"{block}.attention.output.LayerNorm", 16)
        add_layer(f"{block}.intermediate.dense", 32, 16)
        add_layer(f"{block}.output.dense", 16, 32)
        add_layer(f"{block}.output.LayerNorm", 16)
    add_layer("bert.pooler.dense", 16, 16)
    if head == "ForMaskedLM":
        add_layer("cls.predictions.transform.dense", 16, 16)
        add_layer("cls.predictions.transform.LayerNorm", 16)
        tensors["cls.predictions.bias"] = np.zeros(len(vocabulary), "f4")
    else:
        add_layer("classifier", 2, 16)
    tensors.pop(omitted_tensor, None)
    directory.mkdir()
    save_file(tensors, directory / "model.safetensors")
    (directory / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    default_config = {
        "model_type": "bert",
        "architectures": [f"Bert{head}"],
        "id2label": {"0": "no", "1": "maybe"},
        "vocab_size": len(vocabulary),
        "max_position_embeddings": 24,
        "hidden_size": 16,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    (directory / "config.json").write_text(json.dumps(default_config | config))
    return directory


def compute_reference_bert_states(tensors, ids):
    """Return the last hidden states of `write_bert`'s `tensors` for the token `ids`, in float64."""
    from scipy.special import erf, softmax

    def apply_dense(name, x):
        return x @ tensors[f"{name}.weight"].T.astype(float) + tensors[f"{name}.bias"]

    def apply_norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-12)
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    lookups = {"word": ids, "position": range(len(ids)), "token_type": [0]}
    x = sum(
        tensors[f"bert.embeddings.{table}_embeddings.weight"][rows]
        for table, rows in lookups.items()
    )
    x = apply_norm("bert.embeddings", x)
    for index in range(3):
        block = f"bert.encoder.layer.{index}"
        projections = (
            np.split(apply_dense(f"{block}.attention.self.{name}", x), 2, 1)
            for name in ("query", "key", "value")
        )
        attended = np.hstack(
            [softmax(q @ k.T / 8**0.5, 1) @ v for q, k, v in zip(*projections, strict=True)]
        )
        attended = apply_dense(f"{block}.attention.output.dense", attended)
        x = apply_norm(f"{block}.attention.output", x + attended)
        hidden = apply_dense(f"{block}.intermediate.dense", x)
        hidden = hidden * (1 + erf(hidden / 2**0.5)) / 2
        x = apply_norm(f"{block}.output", x + apply_dense(f"{block}.output.dense", hidden))
    return x
