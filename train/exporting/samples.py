"""Synthetic inputs, and the outputs on them that an export must reproduce."""

import numpy as np
from jaxtyping import UInt8

from ..data.text.examples import Text
from ..tasks.images.predictor import ImageClassifier
from ..tasks.predictor import Predictor
from ..tasks.text.encoder import TextEncoder
from ..tasks.text.language_model import LanguageModel
from ..tasks.text.network import TextNetwork
from ..tasks.text.pretraining import compute_pretraining_metrics
from ..tasks.translation.predictor import TextTranslator


def create_sample_images(size: int) -> UInt8[np.ndarray, "3 size size 3"]:
    """Return three images with sides of `size` pixels, each a noisy 4x4 grid of colors."""
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 200, (3, 4, 4, 3)).repeat(size, 1).repeat(size, 2)[:, ::4, ::4]
    return (blocks + rng.integers(0, 56, blocks.shape)).astype(np.uint8)


def create_sample_sentences(model: TextNetwork | LanguageModel) -> list[str]:
    """Return three sentences of different lengths, any pair of which fits the window of `model`."""
    rng = np.random.default_rng(0)
    lexicon = model.lexicon
    token_ids = rng.integers(min(5, lexicon.size - 1), lexicon.size, 200)  # skips special tokens
    words = lexicon.decode(token_ids.tolist()).split()
    token_counts = lexicon.encode(words).tokens.sizes
    words = [word for word, count in zip(words, token_counts, strict=True) if count == 1] or ["a"]
    max_length = min(9, (model.card.window - 3) // 2)
    lengths = (max_length, 1, (max_length + 1) // 2)
    return [" ".join(rng.choice(words, length)) for length in lengths]


def create_sample_texts(model: TextEncoder) -> list[Text]:
    """Return the sample sentences as `model` takes them: split into words, in pairs or alone."""
    sentences = create_sample_sentences(model)
    if model.card.task == "tagging":
        return list(model.read_inputs([sentence.split() for sentence in sentences]))
    if model.card.pairs:
        return list(model.read_inputs(list(zip(sentences, sentences[::-1], strict=True))))
    return list(model.read_inputs(sentences))


def compute_sample_outputs(model: Predictor, source: Predictor) -> np.ndarray:
    """Return the calibrated logits of `model`, or else an output that depends on all its weights.

    The inputs are made for `source`, which is `model` or the model that it was exported from.
    """
    if isinstance(model, ImageClassifier):
        images = create_sample_images(model.card.preprocessing.size)
        output_name = "logits" if model.labels else model.stages[-1]
        return model.compute_output(images, output_name) / model.card.temperature
    if isinstance(model, TextTranslator):
        sentences = create_sample_sentences(source.as_type(TextTranslator))
        return model.log_probabilities(sentences, sentences[::-1], prefix="")
    if isinstance(model, LanguageModel):
        return model.log_probabilities(create_sample_sentences(source.as_type(LanguageModel)))
    if isinstance(model, TextEncoder):
        return _compute_encoder_outputs(model, source.as_type(TextEncoder))
    # Only the user can supply the inputs of a custom task, so compare the weights.
    weights = model.get_contents()["weights"]
    assert isinstance(weights, dict)
    return np.concatenate([np.ravel(weight) for weight in weights.values()])


def _compute_encoder_outputs(model: TextEncoder, source: TextEncoder) -> np.ndarray:
    if model.card.task == "embedding":
        return model.embed(create_sample_sentences(source))
    output_name = "logits" if model.labels else model.layers[-1]
    outputs = model.compute_outputs(create_sample_texts(source), output_name, "Checking")
    outputs = outputs / model.card.temperature
    if model.card.task != "masked-lm":
        return outputs
    loss = compute_pretraining_metrics(model, create_sample_sentences(source))["loss"]
    # The tolerance is relative to the largest output, so a large loss must not loosen it.
    return np.append(outputs, np.log(loss))
