"""The model families, what training needs to know about each, and their named architectures.

To add a family, write its module in `vision/` or `text/` and add one row to `FAMILIES`. A row in
`ARCHITECTURES`, `TEXT_MODELS` or `VECTOR_MODELS` then gives it a name for `--model`. The suites in
`tests/contracts/` are parametrized over these tables. This module must not import JAX.
"""

import importlib
from dataclasses import dataclass, field
from typing import Any, Literal

Options = dict[str, Any]  # constructor keywords, as `model.json` stores them

SMALL_IMAGE_SIZE = 64  # below this many pixels, an architecture's small variant is built

IMAGE_TASKS = ("image-classification",)
VECTOR_TASKS = ("word-vectors",)
LABELED_TASKS = ("classification", "tagging")
_LM_TASKS = ("lm",)
_TRANSLATION_TASKS = ("translation",)


@dataclass(frozen=True)
class ModelSpec:
    """The properties of a model family, so that no other module compares a family's name.

    Attributes:
        module: The module that defines the family's class, relative to `exemplax.models`.
        tasks: The tasks that the family can be trained on. The first is the default.
        learning_rate_scale: A factor of the task's default learning rate. For text networks it
            applies only to classifiers that are trained from scratch.
        default_optimizer: The optimizer for training an image classifier from scratch.
        needs_gradient_clipping: Whether training from scratch diverges without clipping.
        specific_settings: Settings that a recipe passes only to the families that list them.
        is_transformer: Whether a text network takes the Transformer defaults.
        is_count_based: Whether it is estimated from counts, and has no trainable parameters.
        is_bidirectional_lm: Whether it predicts both neighbors of a token. Such a model supplies
            frozen embeddings to a classifier, and cannot generate text.
        accepts_embeddings: Whether it can start from word vectors or a bidirectional LM.
        requires_prefix: Whether a prefix of the source text selects its task.
        has_input_vectors: Whether a word vector model learns an input vector for each word.
    """

    module: str
    tasks: tuple[str, ...] = IMAGE_TASKS
    learning_rate_scale: float = 1.0
    default_optimizer: Literal["adamw", "muon"] = "adamw"
    needs_gradient_clipping: bool = False
    specific_settings: tuple[str, ...] = ()
    is_transformer: bool = False
    is_count_based: bool = False
    is_bidirectional_lm: bool = False
    accepts_embeddings: bool = False
    requires_prefix: bool = False
    has_input_vectors: bool = True


def _create_clipped_spec(module: str, learning_rate_scale: float) -> ModelSpec:
    """Return the spec of an image family that has no BatchNorm to stabilize its training."""
    return ModelSpec(module, learning_rate_scale=learning_rate_scale, needs_gradient_clipping=True)


# By class name, which `model.json` records as `family`.
FAMILIES = {
    "MLP": ModelSpec(".vision.mlp"),
    "LeNet": ModelSpec(".vision.lenet"),
    # Muon's extra products grow with the cube of the width, so it suits only small networks.
    "SmallCNN": ModelSpec(".vision.small_cnn", default_optimizer="muon"),
    "AirbenchNet": ModelSpec(".vision.airbench", default_optimizer="muon"),
    "AlexNet": _create_clipped_spec(".vision.alexnet", 0.1),
    "GoogLeNet": _create_clipped_spec(".vision.googlenet", 0.1),
    "ResNet": ModelSpec(".vision.resnet", specific_settings=("initialization", "blur_pool")),
    "ConvNeXt": _create_clipped_spec(".vision.convnext", 0.25),
    "ViT": _create_clipped_spec(".vision.vit", 0.25),
    "SimpleViT": _create_clipped_spec(".vision.simple_vit", 0.25),
    "CBOW": ModelSpec(".text.word2vec", VECTOR_TASKS, learning_rate_scale=2.0),
    "SkipGram": ModelSpec(".text.word2vec", VECTOR_TASKS),
    "FastText": ModelSpec(".text.word2vec", VECTOR_TASKS),
    "DM": ModelSpec(".text.doc2vec", VECTOR_TASKS),
    "DBOW": ModelSpec(".text.doc2vec", VECTOR_TASKS, has_input_vectors=False),
    "KneserNey": ModelSpec(".text.ngram", _LM_TASKS, is_count_based=True),
    "FeedForwardLM": ModelSpec(".text.language", _LM_TASKS),
    "RecurrentLM": ModelSpec(".text.language", _LM_TASKS),
    "CharacterLM": ModelSpec(".text.language", _LM_TASKS),
    "TransformerLM": ModelSpec(".text.language", _LM_TASKS, is_transformer=True),
    "ELMo": ModelSpec(".text.elmo", _LM_TASKS, is_bidirectional_lm=True),
    "BERT": ModelSpec(
        ".text.bert", ("masked-lm", *LABELED_TASKS), learning_rate_scale=0.25, is_transformer=True
    ),
    "TextCNN": ModelSpec(".text.baselines", LABELED_TASKS, accepts_embeddings=True),
    "TextLSTM": ModelSpec(".text.baselines", LABELED_TASKS, accepts_embeddings=True),
    "TextFastText": ModelSpec(
        ".text.baselines", ("classification",), learning_rate_scale=5.0, accepts_embeddings=True
    ),
    "Seq2Seq": ModelSpec(".text.seq2seq", _TRANSLATION_TASKS),
    "Transformer": ModelSpec(".text.transformer", _TRANSLATION_TASKS, is_transformer=True),
    "T5": ModelSpec(
        ".text.transformer", _TRANSLATION_TASKS, is_transformer=True, requires_prefix=True
    ),
}
_CUSTOM_IMAGE_MODEL = ModelSpec(module="")


@dataclass(frozen=True)
class Architecture:
    """A named configuration of an image family."""

    family: str  # a key of FAMILIES
    parameter_count: int  # how many the model has, with 1,000 classes at `image_size`
    options: Options = field(default_factory=dict)
    small_image_options: Options = field(default_factory=dict)  # these override `options`
    image_size: int = 224  # the default

    def get_options(self, image_size: int) -> Options:
        """Return the constructor keywords for images of `image_size` pixels."""
        options = dict(self.options)
        if "image_size" in options and image_size != self.image_size:
            options["image_size"] = image_size
        if image_size < SMALL_IMAGE_SIZE:
            options |= self.small_image_options
        return options


_SMALL_STEM = {"small": True}


def _define_resnet(
    parameter_count: int, depths: tuple[int, ...], *, bottleneck: bool
) -> Architecture:
    widths = (256, 512, 1024, 2048) if bottleneck else (64, 128, 256, 512)
    options = {"depths": depths, "widths": widths, "bottleneck": bottleneck}
    return Architecture("ResNet", parameter_count, options, _SMALL_STEM)


def _define_convnext(parameter_count: int, stage3_depth: int, width: int) -> Architecture:
    options = {
        "depths": (3, 3, stage3_depth, 3),
        "widths": (width, 2 * width, 4 * width, 8 * width),
    }
    return Architecture("ConvNeXt", parameter_count, options, {"patch": 1})


def _define_vit(
    parameter_count: int, width: int, depth: int = 12, **overrides: object
) -> Architecture:
    options = {"image_size": 224, "patch": 16, "width": width, "depth": depth, "heads": width // 64}
    return Architecture("ViT", parameter_count, options | overrides, {"patch": 4})


_DINOV2_OPTIONS: Options = {"image_size": 518, "patch": 14, "layer_scale": 1.0}

ARCHITECTURES = {
    "mlp": Architecture("MLP", 1_961_704, {"image_size": 32}, image_size=32),
    "lenet": Architecture("LeNet", 146_156, image_size=32),
    "small-cnn": Architecture("SmallCNN", 416_456, image_size=32),
    "airbench": Architecture("AirbenchNet", 2_226_080, image_size=32),
    "alexnet": Architecture("AlexNet", 60_965_224, {"variant": "paper"}, _SMALL_STEM),
    "alexnet-torchvision": Architecture(
        "AlexNet", 61_100_840, {"variant": "torchvision"}, _SMALL_STEM
    ),
    "googlenet": Architecture("GoogLeNet", 13_378_280, {"auxiliary": True}, _SMALL_STEM),
    "googlenet-torchvision": Architecture(
        "GoogLeNet",
        6_624_904,
        {"variant": "torchvision", "auxiliary": False, "dropout": 0.2},
        _SMALL_STEM,
    ),
    "resnet18": _define_resnet(11_689_512, (2, 2, 2, 2), bottleneck=False),
    "resnet34": _define_resnet(21_797_672, (3, 4, 6, 3), bottleneck=False),
    "resnet50": _define_resnet(25_557_032, (3, 4, 6, 3), bottleneck=True),
    "resnet101": _define_resnet(44_549_160, (3, 4, 23, 3), bottleneck=True),
    "resnet152": _define_resnet(60_192_808, (3, 8, 36, 3), bottleneck=True),
    "convnext-tiny": _define_convnext(28_589_128, 9, 96),
    "convnext-small": _define_convnext(50_223_688, 27, 96),
    "convnext-base": _define_convnext(88_591_464, 27, 128),
    "convnext-large": _define_convnext(197_767_336, 27, 192),
    "vit-tiny": _define_vit(5_717_416, 192),
    "vit-small": _define_vit(22_050_664, 384),
    "vit-base": _define_vit(86_567_656, 768),
    "vit-large": _define_vit(304_326_632, 1024, 24),
    "simple-vit-small": Architecture("SimpleViT", 22_122_472, small_image_options={"patch": 4}),
    "dinov2-small": _define_vit(22_441_192, 384, **_DINOV2_OPTIONS),
    "dinov2-base": _define_vit(87_348_712, 768, **_DINOV2_OPTIONS),
}


@dataclass(frozen=True)
class VectorModel:
    """A named word or document vector model."""

    family: str  # a key of FAMILIES
    options: tuple[str, ...]  # the names of its constructor keywords
    summary: str  # what it embeds, as `exemplax models` prints it


_WORD2VEC_KEYWORDS = ("dim", "window", "negatives")

VECTOR_MODELS = {
    "cbow": VectorModel("CBOW", _WORD2VEC_KEYWORDS, "words, from the mean of their neighbors"),
    "skipgram": VectorModel("SkipGram", _WORD2VEC_KEYWORDS, "words, from each neighbor"),
    "fasttext": VectorModel(
        "FastText", (*_WORD2VEC_KEYWORDS, "buckets"), "words, including out-of-vocabulary ones"
    ),
    "doc2vec-dm": VectorModel(
        "DM", (*_WORD2VEC_KEYWORDS, "documents", "concatenate"), "documents and words"
    ),
    "doc2vec-dbow": VectorModel("DBOW", ("dim", "negatives", "documents"), "documents"),
}


@dataclass(frozen=True)
class TextArchitecture:
    """A named configuration of a text family."""

    family: str  # a key of FAMILIES
    summary: str  # as `exemplax models` prints it
    options: Options  # the constructor keywords that are also settings, with their defaults
    fixed_options: Options = field(default_factory=dict)  # the keywords that the user cannot change


_TRANSLATOR_OPTIONS = {"tie_weights": True, "dropout": 0.3}
_SEQ2SEQ_OPTIONS = {"cell": "lstm", "dim": 256, "hidden": 512, "layers": 1, **_TRANSLATOR_OPTIONS}
_CHARACTER_CNN_OPTIONS = {"kernel_sizes": (1, 2, 3, 4, 5, 6), "filters": 25, "highways": 1}
_TRANSFORMER_OPTIONS = {
    "context": 128,
    "dim": 256,
    "layers": 4,
    "heads": 4,
    "hidden": None,
    "dropout": 0.1,
}


def _define_recurrent_lm(kind: str, summary: str, layers: int) -> TextArchitecture:
    options = {"dim": 256, "hidden": 256, "layers": layers, "tie_weights": True, "dropout": 0.3}
    return TextArchitecture("RecurrentLM", summary, options, {"kind": kind})


TEXT_MODELS = {
    "ngram-lm": TextArchitecture("KneserNey", "Kneser-Ney counts", {"order": 5}),
    "nnlm": TextArchitecture(
        "FeedForwardLM",
        "Bengio's feed-forward network",
        {"order": 5, "dim": 100, "hidden": 200, "direct_connections": False, "dropout": 0.2},
    ),
    "rnn-lm": _define_recurrent_lm("rnn", "Elman's recurrent network", 1),
    "lstm-lm": _define_recurrent_lm("lstm", "LSTMs", 2),
    "gru-lm": _define_recurrent_lm("gru", "GRUs", 2),
    "char-lstm-lm": TextArchitecture(
        "CharacterLM",
        "LSTMs over a character CNN",
        {"dim": 15, **_CHARACTER_CNN_OPTIONS, "hidden": 300, "layers": 2, "dropout": 0.4},
    ),
    "transformer-lm": TextArchitecture(
        "TransformerLM", "a small GPT-2", _TRANSFORMER_OPTIONS | {"tie_weights": True}
    ),
    "elmo": TextArchitecture(
        "ELMo",
        "bidirectional LSTMs over a character CNN",
        {"dim": 128, **_CHARACTER_CNN_OPTIONS, "hidden": 512, "layers": 2, "dropout": 0.1},
    ),
    "bert": TextArchitecture("BERT", "a small BERT", _TRANSFORMER_OPTIONS),
    "text-cnn": TextArchitecture(
        "TextCNN",
        "convolutions over words",
        {"dim": 128, "kernel_sizes": (3, 4, 5), "filters": 100, "dropout": 0.5},
    ),
    "text-lstm": TextArchitecture(
        "TextLSTM",
        "bidirectional LSTMs",
        {"dim": 128, "hidden": 128, "layers": 1, "dropout": 0.5},
    ),
    "text-fasttext": TextArchitecture(
        "TextFastText",
        "the mean of word and bigram vectors",
        {"dim": 32, "buckets": 65_536, "dropout": 0.3},
    ),
    "seq2seq": TextArchitecture("Seq2Seq", "Sutskever's encoder-decoder", _SEQ2SEQ_OPTIONS),
    "seq2seq-attention": TextArchitecture(
        "Seq2Seq", "seq2seq with attention", _SEQ2SEQ_OPTIONS | {"attention": "dot"}
    ),
    "transformer": TextArchitecture(
        "Transformer",
        "Vaswani's encoder-decoder",
        {
            "dim": 256,
            "layers": 3,
            "heads": 4,
            "hidden": None,
            "norm_first": True,
            **_TRANSLATOR_OPTIONS,
        },
    ),
}


def get_family_spec(family: str) -> ModelSpec:
    """Return the spec of the class named `family`. Any other class is an image classifier."""
    return FAMILIES.get(family, _CUSTOM_IMAGE_MODEL)


def get_model_spec(model: str) -> ModelSpec:
    """Return the spec of the architecture named `model`, as in `--model`."""
    entry = ARCHITECTURES.get(model) or VECTOR_MODELS.get(model) or TEXT_MODELS.get(model)
    return FAMILIES[entry.family] if entry else _CUSTOM_IMAGE_MODEL


def import_family_class(family: str) -> type:
    """Import and return the class named `family`, which must be a key of `FAMILIES`."""
    return getattr(importlib.import_module(FAMILIES[family].module, __package__), family)


def build(name: str, num_classes: int = 1000, *, image_size: int = 0, **options: object) -> Any:
    """Return a newly initialized image classifier.

    Args:
        name: A key of `ARCHITECTURES`, such as "resnet18".
        num_classes: The number of logits. With 0, there is no head.
        image_size: The size of the input images, or 0 for the architecture's default. Below 64
            pixels, the variant for small images is built.
        options: Constructor keywords that override the architecture's. They must include `rngs`.
    """
    entry = ARCHITECTURES[name]
    defaults = entry.get_options(image_size or entry.image_size)
    return import_family_class(entry.family)(num_classes, **(defaults | options))
