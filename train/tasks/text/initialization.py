"""The initial weights of a run: random, or taken from a network or from word vectors."""

from collections.abc import Iterable

import numpy as np
from flax import nnx
from jaxtyping import Float

from ...common.errors import ExemplaxError, format_names
from ...common.progress import log_info
from ...data.partition import ExampleDigests
from ...data.ragged import Ids
from ...data.text.lexicon import Lexicon, WordList
from ...engine.devices import Runtime
from ...engine.weights import Weights, create_initial_weights, get_weights, load_weights
from ...storage.text_card import TextCard
from ..vectors.tables import VectorTables
from .network import TextNetwork

type LoadedSource = TextNetwork | VectorTables
type EmbeddingTable = Float[np.ndarray, "vocabulary features"]

SOFTMAX_BIAS_NAME = "softmax.bias"
_EMBEDDING_TABLE_NAME = "embed.table.embedding"
_EMBEDDER_PREFIX = "embed.elmo."  # of a source's weights inside a classifier of another family


def initialize_network[Network: TextNetwork](
    network_class: type[Network],
    card: TextCard,
    lexicon: Lexicon,
    source: LoadedSource | None,
    runtime: Runtime,
    seed: int,
) -> Network:
    """Return the model that training starts from.

    Args:
        network_class: The predictor class.
        card: The model to build.
        lexicon: Its vocabulary.
        source: The network or word vectors that supply every weight they can, if any.
        runtime: The devices and the precision.
        seed: The seed of the other weights.
    """
    try:
        abstract_module = nnx.eval_shape(lambda: card.build_module(nnx.Rngs(0)))
    except ValueError as error:
        raise ExemplaxError(f"Cannot build {card.family}: {error}.") from error
    expected_weights = get_weights(abstract_module)
    weights: Weights = {}
    example_digests = ExampleDigests()
    if isinstance(source, TextNetwork):
        weights = _transfer_weights(source, card, expected_weights)
        example_digests = source.example_digests
    weights |= create_initial_weights(
        card.build_module, seed, expected_weights.keys() - weights.keys()
    )
    if isinstance(source, VectorTables):
        assert isinstance(lexicon, WordList)
        table = np.array(weights[_EMBEDDING_TABLE_NAME])
        weights[_EMBEDDING_TABLE_NAME] = _insert_word_vectors(table, lexicon, source)
    module = load_weights(abstract_module, weights, card.family)
    return network_class(card, lexicon, module, runtime, example_digests)


def with_unigram_bias[Network: TextNetwork](model: Network, target_ids: Ids) -> Network:
    """Return `model` with the log frequencies of `target_ids` as its softmax bias.

    Otherwise the first steps saturate the hidden layers, only to learn those frequencies.
    """
    counts = 1 + np.bincount(target_ids, minlength=model.lexicon.size)
    return model.with_weights({SOFTMAX_BIAS_NAME: np.log(counts / counts.mean(), dtype="f4")})


def _transfer_weights(source: TextNetwork, card: TextCard, expected_weights: Weights) -> Weights:
    """Return the weights of `source` that the model of `card` takes, and log the others."""
    prefix = "" if source.card.family == card.family else _EMBEDDER_PREFIX
    source_weights = {prefix + name: array for name, array in get_weights(source.module).items()}
    keeps_head = _get_head_signature(source.card) == _get_head_signature(card)
    transferred = {
        name: array
        for name, array in source_weights.items()
        if name in expected_weights and (keeps_head or not name.startswith("head."))
    }

    def report_layers(title: str, names: Iterable[str]) -> None:
        layers = [n.removeprefix(prefix).split(".")[0] for n in names if n not in transferred]
        if layers:
            log_info(f"{title}: {format_names(dict.fromkeys(layers))}.")

    report_layers("Newly initialized weights", expected_weights)
    report_layers("Unused weights", source_weights)
    return transferred


def _get_head_signature(card: TextCard) -> tuple[object, ...]:
    return card.task, card.labels, bool(card.pairs), card.options.get("pooling")


def _insert_word_vectors(
    table: EmbeddingTable, lexicon: WordList, source: VectorTables
) -> EmbeddingTable:
    """Write the vectors of `source` into `table`, at twice the scale of its random rows."""
    if table.shape[1] != source.inputs.shape[1]:
        raise ExemplaxError(
            f"The vectors have {source.inputs.shape[1]} values; got dim={table.shape[1]}. "
            "Drop --dim."
        )
    vectors = source.lookup_vectors(lexicon.words)
    has_vector = ~np.isnan(vectors[:, 0])
    if not has_vector.any():
        raise ExemplaxError("The vectors have none of the text's words.")
    table[has_vector] = vectors[has_vector] * (2 * table.std() / vectors[has_vector].std())
    log_info(f"Initialized {has_vector.sum():,} of the {len(table):,} words from their vectors.")
    return table
