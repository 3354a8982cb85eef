"""The tiny models that the export tests share, and how the tests run an export."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from random_models import write_random_model
from sentences import FILLER_WORDS, PERSON_NAMES, SENTIMENT_WORDS, create_counting_lines, write_bert
from tokenizers import Tokenizer as CompiledTokenizer

from exemplax.train import export, load
from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.data.text.lexicon import WordList
from exemplax.train.data.text.subwords import Subwords
from exemplax.train.data.text.tokenization import Tokenizer
from exemplax.train.storage.image_card import ImageCard
from exemplax.train.storage.text_card import TextCard
from exemplax.train.tasks.text.loading import read_text_model

IMAGE_SIZE = 40  # some stages then halve an odd size
LABELS = ("ant", "<bee>", "żuk")
TEMPERATURE = 1.7
TEXTS = ["the film was great", "awful", "anna saw a very dull plot and it was poor"]
PAIRS = [(text, TEXTS[0]) for text in TEXTS]

_STAGES = ["stem", "stage1", "stage2", "stage3", "stage4"]
_RESNET = {"depths": (2, 1, 1, 1), "widths": (64, 16, 16, 24), "head_inputs": _STAGES}
_VIT = {"image_size": 32, "patch": 8, "width": 16, "depth": 1, "heads": 2}
_CONVNEXT = {"depths": (1, 1, 1, 1), "widths": (8, 8, 16, 16)}
# The family, its options and its `crop_rounding`.
IMAGE_MODELS = {
    "timm-resnet": ("ResNet", _RESNET, "nearest"),
    "timm-bottleneck": ("ResNet", _RESNET | {"bottleneck": True}, "nearest"),
    "resnet": ("ResNet", _RESNET | {"stem_width": 8}, "down"),
    "timm-convnext": ("ConvNeXt", _CONVNEXT, "nearest"),
    "convnext": ("ConvNeXt", _CONVNEXT, "down"),
    "timm-vit": ("ViT", _VIT, "nearest"),
    "vit": ("ViT", _VIT, "down"),
    "dinov2": ("ViT", _VIT | {"head_inputs": ("token", "norm")}, "down"),
    "lenet": ("LeNet", {}, "nearest"),
    "custom": ("helpers:TinyNet", {}, "nearest"),
}
# The timm `architecture` or the transformers `model_type` of each model that has a checkpoint.
CHECKPOINT_TYPES = {
    "timm-resnet": "resnet18",
    "timm-bottleneck": "resnet50",
    "resnet": "resnet",
    "timm-convnext": "convnext_tiny",
    "convnext": "convnext",
    "timm-vit": "vit_tiny_patch16_224",
    "vit": "vit",
    "dinov2": "dinov2",
}

_TRANSFORMER = {"context": 24, "dim": 16, "layers": 1, "heads": 2}
_CLASSIFIER = {"num_classes": len(LABELS)}
_FIRST_TOKEN = _TRANSFORMER | _CLASSIFIER | {"pooling": "first", "pooler": "tanh"}
# The family, its options and its task.
TEXT_MODELS = {
    "bert-mean": ("BERT", _TRANSFORMER | _CLASSIFIER, "classification"),
    "bert-first": ("BERT", _FIRST_TOKEN, "classification"),
    "bert-pairs": ("BERT", _FIRST_TOKEN, "classification"),
    "bert-tagger": ("BERT", _TRANSFORMER | _CLASSIFIER | {"per_token": True}, "tagging"),
    "bert-masked": ("BERT", _TRANSFORMER | {"pretraining": True}, "masked-lm"),
    "distilbert-mean": ("BERT", _TRANSFORMER | _CLASSIFIER | {"parts": 0}, "classification"),
    "gpt2": ("TransformerLM", _TRANSFORMER, "lm"),
    "text-cnn": ("TextCNN", _CLASSIFIER | {"dim": 8, "filters": 4}, "classification"),
    "text-lstm": ("TextLSTM", _CLASSIFIER | {"dim": 8, "hidden": 8}, "classification"),
    "text-fasttext": ("TextFastText", _CLASSIFIER | {"dim": 8}, "classification"),
}


def write_image_model(directory, name, size=IMAGE_SIZE, **card_fields):
    family, options, crop_rounding = IMAGE_MODELS[name]
    preprocessing = Preprocessing(size, size, crop_rounding=crop_rounding)
    card = ImageCard(family, options, LABELS, preprocessing, TEMPERATURE, **card_fields)
    return write_random_model(directory / name, card)


def write_text_model(directory, name):
    family, options, task = TEXT_MODELS[name]
    if task == "masked-lm":
        lexicon = Subwords.train_wordpiece(TEXTS * 2, 200, lowercase=True)
    elif task == "lm":
        lexicon = Subwords.train_byte_pairs(create_counting_lines(3), 280, lowercase=False)
    elif family == "BERT":
        lexicon = read_text_model(write_bert(directory / "source")).lexicon
    else:
        words = [*FILLER_WORDS, *PERSON_NAMES, *SENTIMENT_WORDS["good"], *SENTIMENT_WORDS["bad"]]
        lexicon = WordList(Tokenizer("words", lowercase=True, punctuation=True), words)
    card = TextCard(family, options | {"vocabulary": lexicon.size}, task, _TRANSFORMER["context"])
    if "num_classes" in options:
        card = replace(card, labels=LABELS, temperature=TEMPERATURE, pairs=name == "bert-pairs")
    return write_random_model(directory / name, card, lexicon)


def predict_probabilities(model, inputs):
    return np.array([prediction.probabilities for prediction in model.predict(inputs)])


def load_float32(path):
    return load(path, precision="float32")


def export_graph(model, format, out):
    """Export `model`. Return a function from named inputs to probabilities, and the metadata."""
    if format == "onnx":
        onnxruntime = pytest.importorskip("onnxruntime", reason="needs the extra `onnx`")
        session = onnxruntime.InferenceSession(export(model, format=format, out=out))
        properties = session.get_modelmeta().custom_metadata_map
        names = [graph_input.name for graph_input in session.get_inputs()]

        def run_session(inputs):
            return session.run(["probabilities"], {name: inputs[name] for name in names})[0]

        return run_session, {key: json.loads(value) for key, value in properties.items()}
    export(model, format=format, out=out)
    metadata = json.loads((out / "interface.json").read_text())
    if (out / "tokenizer.json").exists():
        metadata["tokenizer.json"] = json.loads((out / "tokenizer.json").read_text())
    program = jax.export.deserialize(bytearray((out / "model.stablehlo").read_bytes()))
    assert "HIGHEST" in program.mlir_module()  # otherwise a GPU would use TF32
    assert program.platforms == ("cpu", "cuda", "rocm", "tpu")
    return lambda inputs: program.call(*(inputs[name] for name in metadata["inputs"]))[1], metadata


def tokenize_texts(metadata, texts):
    """Return the padded graph inputs for `texts`, by the tokenizer in an export's `metadata`."""
    tokenizer = CompiledTokenizer.from_str(json.dumps(metadata["tokenizer.json"])).compile()
    encodings = tokenizer.encode_batch(texts)
    length = max(len(encoding.ids) for encoding in encodings)

    def pad_rows(rows):
        return np.array([np.pad(row, (0, length - len(row))) for row in rows], np.int32)

    return {
        "input_ids": pad_rows(encoding.ids for encoding in encodings),
        "attention_mask": pad_rows(np.ones(len(encoding.ids)) for encoding in encodings),
        "token_type_ids": pad_rows(encoding.type_ids for encoding in encodings),
    }
