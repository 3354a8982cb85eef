"""Saved models with random weights, for tests that need no training."""

from functools import partial

import numpy as np
from flax import nnx

from exemplax.train.data.partition import ExampleDigests
from exemplax.train.engine.checkpoints import write_checkpoint
from exemplax.train.engine.weights import get_weights
from exemplax.train.storage.card import import_constructor, serialize_card
from exemplax.train.storage.image_card import ImageCard

MAX_DISTINCT_VALUES = 100_003  # a prime, so that the rows of a larger weight still differ


def get_builder(card):
    """Return the function that builds the module of `card` from `nnx.Rngs`."""
    if isinstance(card, ImageCard):
        return partial(
            card.build_module, constructor=import_constructor(card.family, trust_code=True)
        )
    return card.build_module


def create_abstract_weights(card):
    return get_weights(nnx.eval_shape(lambda: get_builder(card)(nnx.Rngs(0))))


def create_random_weights(card):
    """Return weights for `card` that keep activations near unit scale, with nonzero biases."""
    rng = np.random.default_rng(0)
    weights = {}
    for name, abstract_weight in create_abstract_weights(card).items():
        shape = abstract_weight.shape
        mean = 1 if name.endswith((".scale", ".var")) else 0
        deviation = np.prod(shape[:-1]) ** -0.5 if len(shape) > 1 else 0.1
        values = rng.normal(mean, deviation, min(abstract_weight.size, MAX_DISTINCT_VALUES))
        weights[name] = np.resize(values.astype(np.float32), shape)
    return weights


def write_random_model(directory, card, lexicon=None):
    files = serialize_card(card, ExampleDigests()) | (lexicon.to_files() if lexicon else {})
    write_checkpoint(directory, {**files, "weights": create_random_weights(card)})
    return directory
