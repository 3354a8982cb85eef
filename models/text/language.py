"""Neural language models, which predict the next token."""

from collections.abc import Sequence
from itertools import pairwise

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PyTree, UInt8

from ..kernels.arrays import HostOrDeviceArray
from ..layers.activations import ActivationName
from ..layers.attention import KeyValueCache
from ..layers.characters import CharacterCNN
from ..layers.dense import Dense
from ..layers.dropout import Dropout
from ..layers.initializers import LECUN_NORMAL
from ..layers.norm import LayerNorm
from ..layers.recurrent import CellKind, Recurrent
from ..layers.stack import apply_layers
from ..layers.transformer import TransformerBlock
from ..layers.vocabulary import Embed, Softmax

# Token IDs, or the bytes of each word for a model that reads characters.
Inputs = Int[HostOrDeviceArray, "batch time"] | UInt8[HostOrDeviceArray, "batch time characters"]
Features = Float[Array, "batch time features"]


class LanguageModel(nnx.Module):
    """p(next token | tokens so far) = softmax(E h + b), where a subclass computes the features h.

    A state is a pytree of arrays that summarizes the tokens so far. Reading a sequence in chunks,
    with the state passed on, must give the same features as reading it at once.
    """

    embed: Embed | CharacterCNN
    softmax: Softmax
    reads_characters = False  # whether inputs are the bytes of words instead of token IDs
    context: int | None = None  # the maximum sequence length, or None if the state has no limit

    def create_initial_state(self, batch_size: int) -> PyTree:
        """Return the state before the first token, for `batch_size` sequences."""
        raise NotImplementedError

    def features(self, inputs: Inputs, state: PyTree = None) -> tuple[Features, PyTree]:
        """Return h at each position of `inputs`, and the state after the last position.

        `inputs` continue from `state`. With None they start a sequence, and the returned state may
        be None too.
        """
        raise NotImplementedError

    def __call__(self, inputs: Inputs) -> Float[Array, "batch time vocabulary"]:
        """Return the logits of the next token at each position of `inputs`."""
        features, _ = self.features(inputs)
        return self.softmax(features)


class FeedForwardLM(LanguageModel):
    """logits = b + W x + U tanh(d + H x) (Bengio et al., 2003).

    x concatenates the embeddings of the last `order - 1` tokens. The state is the last `order - 2`.

    Args:
        vocabulary: The vocabulary size.
        order: The n-gram order, which counts the predicted token.
        dim: The size of a token's embedding.
        hidden: The number of hidden units.
        direct_connections: Whether to include the term W x.
        dropout: The dropout rate of x and of the hidden units.
    """

    def __init__(
        self,
        vocabulary: int,
        *,
        order: int = 5,
        dim: int = 100,
        hidden: int = 200,
        direct_connections: bool = False,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        self.history_length = order - 1
        self.direct_connections = direct_connections
        in_features = self.history_length * dim
        self.embed = Embed(vocabulary, dim, 0.1, rngs=rngs)
        self.hidden = Dense(in_features, hidden, kernel_init=LECUN_NORMAL, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)
        out_features = hidden + in_features if direct_connections else hidden
        self.softmax = Softmax(Embed(vocabulary, out_features, rngs=rngs))

    def create_initial_state(self, batch_size: int) -> PyTree:
        return jnp.zeros((batch_size, self.history_length - 1), jnp.int32)

    def features(self, inputs: Inputs, state: PyTree = None) -> tuple[Features, PyTree]:
        batch_size, length = inputs.shape
        if state is None:
            state = self.create_initial_state(batch_size)
        tokens = jnp.concatenate([state, inputs], 1)
        embedded = self.embed(tokens)
        history = [embedded[:, start : start + length] for start in range(self.history_length)]
        x = self.dropout(jnp.concatenate(history, 2))
        hidden = self.dropout(jnp.tanh(self.hidden(x)))
        features = jnp.concatenate([hidden, x], 2) if self.direct_connections else hidden
        return features, tokens[:, length:]


class RecurrentLM(LanguageModel):
    """h_t = cell(dropout(x_t), h_t-1) in each layer: no recurrent dropout (Zaremba et al., 2014).

    Args:
        vocabulary: The vocabulary size.
        kind: The recurrent cell.
        dim: The size of a token's embedding.
        hidden: The number of units of each layer.
        layers: The number of layers.
        tie_weights: Whether the softmax uses the input embeddings. The last layer then has `dim`
            units instead of `hidden`.
        dropout: The dropout rate of the embeddings and of each layer's output.
        embed: A module with `dim` outputs that replaces the embedding table.
    """

    def __init__(
        self,
        vocabulary: int,
        *,
        kind: CellKind = "lstm",
        dim: int = 200,
        hidden: int = 200,
        layers: int = 2,
        tie_weights: bool = False,
        dropout: float = 0.0,
        embed: Embed | CharacterCNN | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.embed = Embed(vocabulary, dim, 0.06, rngs=rngs) if embed is None else embed
        widths = [dim] + [hidden] * (layers - 1) + [dim if tie_weights else hidden]
        self.layers = nnx.List(
            Recurrent(kind, in_features, out_features, rngs=rngs)
            for in_features, out_features in pairwise(widths)
        )
        self.dropout = Dropout(dropout, rngs=rngs)
        if tie_weights:
            assert isinstance(self.embed, Embed)
            self.softmax = Softmax(self.embed)
        else:
            self.softmax = Softmax(Embed(vocabulary, hidden, 0.06, rngs=rngs))

    def create_initial_state(self, batch_size: int) -> PyTree:
        return [layer.create_initial_state(batch_size) for layer in self.layers]

    def features(self, inputs: Inputs, state: PyTree = None) -> tuple[Features, PyTree]:
        x = self.embed(inputs)
        if not self.reads_characters:
            # The table's initial scale suits a tied softmax, and is too small to drive the gates.
            x = self.dropout(x * x.shape[2] ** 0.5 / 2)
        if state is None:
            state = self.create_initial_state(len(x))
        next_state = []
        for layer, layer_state in zip(self.layers, state, strict=True):
            x, final_state = layer(x, layer_state)
            x = self.dropout(x)
            next_state.append(final_state)
        return x, next_state


class CharacterLM(RecurrentLM):
    """An LSTM `RecurrentLM` whose x_t is a `CharacterCNN` of word t (Kim et al., 2016).

    The default is the paper's small model.

    Args:
        vocabulary: The size of the output vocabulary. The input is characters.
        dim: The size of a byte's embedding.
        kernel_sizes: The widths of the character convolutions.
        filters: The number of character filters per unit of width.
        highways: The number of highway layers.
        hidden: The number of units of each LSTM.
        layers: The number of LSTMs.
        dropout: The dropout rate of each LSTM's output.
    """

    reads_characters = True

    def __init__(
        self,
        vocabulary: int,
        *,
        dim: int = 15,
        kernel_sizes: Sequence[int] = (1, 2, 3, 4, 5, 6),
        filters: int = 25,
        highways: int = 1,
        hidden: int = 300,
        layers: int = 2,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        cnn = CharacterCNN(dim, kernel_sizes, filters, highways, rngs=rngs)
        super().__init__(
            vocabulary,
            dim=cnn.out_features,
            hidden=hidden,
            layers=layers,
            dropout=dropout,
            embed=cnn,
            rngs=rngs,
        )


class TransformerLM(LanguageModel):
    """Pre-norm Transformer blocks with causal attention, as in GPT-2 (Radford et al., 2019).

        h = LayerNorm(blocks(token embedding + position embedding))

    The state is each block's cached keys and values, and the number of tokens so far. The default
    is GPT-2 small.

    Args:
        vocabulary: The vocabulary size.
        context: The maximum sequence length.
        dim: The size of a token's vector.
        layers: The number of blocks.
        heads: The number of attention heads.
        hidden: The hidden units of each feed-forward network, by default `4 * dim`.
        activation: The activation of the feed-forward networks.
        epsilon: The epsilon of each LayerNorm.
        tie_weights: Whether the softmax uses the input embeddings.
        dropout: The dropout rate of the embeddings and within the blocks.
    """

    def __init__(
        self,
        vocabulary: int,
        *,
        context: int = 1024,
        dim: int = 768,
        layers: int = 12,
        heads: int = 12,
        hidden: int | None = None,
        activation: ActivationName = "gelu-tanh",
        epsilon: float = 1e-5,
        tie_weights: bool = True,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        self.context = context
        self.embed = Embed(vocabulary, dim, rngs=rngs)
        self.positions = Embed(context, dim, rngs=rngs)
        self.dropout = Dropout(dropout, rngs=rngs)
        self.blocks = nnx.List(
            TransformerBlock(
                dim,
                heads,
                hidden or 4 * dim,
                activation=activation,
                epsilon=epsilon,
                dropout=dropout,
                rngs=rngs,
            )
            for _ in range(layers)
        )
        self.norm = LayerNorm(dim, epsilon)
        table = self.embed if tie_weights else Embed(vocabulary, dim, rngs=rngs)
        self.softmax = Softmax(table, use_bias=False)

    def create_initial_state(self, batch_size: int) -> PyTree:
        assert self.context is not None
        caches = [block.attention.create_cache(batch_size, self.context) for block in self.blocks]
        return caches, jnp.int32(0)

    def features(self, inputs: Inputs, state: PyTree = None) -> tuple[Features, PyTree]:
        length = inputs.shape[1]
        cached_arrays, start = ([], jnp.int32(0)) if state is None else state
        caches = [
            KeyValueCache(keys, values, jnp.full(len(inputs), start))
            for keys, values in cached_arrays
        ]
        positions = start + jnp.arange(length)
        x = self.dropout(self.embed(inputs) + self.positions(positions))
        if state is None:
            return self.norm(apply_layers(self.blocks, x, "causal")[-1]), None
        causal_mask = jnp.arange(caches[0].keys.shape[3]) <= positions[None, :, None]
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, causal_mask, cache=cache)
        return self.norm(x), ([(cache.keys, cache.values) for cache in caches], start + length)
