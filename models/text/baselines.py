"""Small classifiers and taggers over words, which can start from word vectors or from ELMo."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from ..layers.dense import Dense
from ..layers.initializers import LECUN_NORMAL
from ..layers.packing import Packed, PerText, PerToken, shift_tokens
from ..layers.recurrent import Recurrent
from ..layers.vocabulary import Embed
from .elmo import ELMo, ScalarMix
from .encoder import Activations, Encoder

ELMoOptions = Mapping[str, Any]  # keywords of `ELMo`, as `model.json` stores them

PAIR_FEATURE_COUNT = 4  # u, v, |u - v| and u * v
BIGRAM_DIM = 16
BIGRAM_HASH_MULTIPLIER = np.uint32(116_049_371)


class HeadOptions(TypedDict, total=False):
    """The keywords that each baseline passes on to `Baseline`."""

    pairs: bool
    per_token: bool
    dropout: float


class WordEmbedding(nnx.Module):
    """A learned word vector, concatenated with a learned mix of ELMo's layers if there is an ELMo.

    Args:
        vocabulary_size: The number of rows of the table.
        dim: The size of a row.
        elmo_options: The constructor keywords of the ELMo, or None for no ELMo.
    """

    def __init__(
        self, vocabulary_size: int, dim: int, elmo_options: ELMoOptions | None, rngs: nnx.Rngs
    ) -> None:
        self.table = Embed(vocabulary_size, dim, 0.1, rngs=rngs)
        if elmo_options is None:
            self.elmo = None
            self.mix = None
            self.out_features = dim
        else:
            self.elmo = ELMo(0, **elmo_options, pretraining=False, rngs=rngs)
            self.mix = ScalarMix(len(self.elmo.layer_names) - 1)  # all but the layers' mean
            self.out_features = dim + self.elmo.width

    def __call__(self, packed: Packed) -> PerToken:
        if self.elmo is None or self.mix is None:
            return self.table(packed.tokens)
        *layer_outputs, _ = self.elmo.activations(packed).values()
        return jnp.concatenate([self.table(packed.tokens), self.mix(layer_outputs)], 2)


class Baseline(Encoder):
    """An encoder with two layers: `embed`, and `encode`, which a subclass's `encode_words` defines.

    Args:
        embed: The word embedding.
        width: The size of the vectors of `encode`.
        num_classes: The number of logits. With 0, there is no head.
        pairs: Whether each input is a pair of texts. From their pooled vectors u and v, the head
            then reads [u, v, |u - v|, u * v] (Conneau et al., 2017).
        per_token: Whether to classify each token instead of each text.
        dropout: The dropout rate of the embeddings and of the head's input.
    """

    layer_names = ("embed", "encode")

    def __init__(
        self,
        embed: WordEmbedding,
        width: int,
        num_classes: int,
        *,
        pairs: bool = False,
        per_token: bool = False,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        pooled_width = PAIR_FEATURE_COUNT * width if pairs else width
        super().__init__(pooled_width, num_classes, per_token, dropout, rngs)
        self.embed = embed
        self.token_width = width
        self.pairs = pairs
        self.reads_characters = embed.elmo is not None

    def encode_words(self, embedded: PerToken, packed: Packed) -> Array:
        """Return a vector for each token of `packed`, given its `embedded` words."""
        raise NotImplementedError

    def pool_tokens(self, vectors: PerToken, packed: Packed) -> PerText:
        """Reduce the token `vectors` of each text of `packed`, by default to their maximum."""
        return packed.max(vectors)

    def get_layer_width(self, layer: str | None = None) -> int:
        if layer is None:
            return self.width
        return {"embed": self.embed.out_features, "encode": self.token_width}[layer]

    def activations(self, packed: Packed) -> Activations:
        embedded = self.dropout(self.embed(packed))
        return {"embed": embedded, "encode": self.encode_words(embedded, packed)}

    def pooled(self, packed: Packed) -> PerText:
        vectors = self.encode_tokens(packed)
        if not self.pairs:
            return self.pool_tokens(vectors, packed)
        u = self.pool_tokens(vectors, packed.select_token_type(0))
        v = self.pool_tokens(vectors, packed.select_token_type(1))
        return jnp.concatenate([u, v, jnp.abs(u - v), u * v], 2)


class TextCNN(Baseline):
    """h_i = relu(W x_window(i) + b) for several window sizes, max-pooled over i (Kim, 2014).

    Args:
        vocabulary: The vocabulary size.
        num_classes: The number of logits. With 0, there is no head.
        dim: The size of a word vector.
        kernel_sizes: The window sizes, in words.
        filters: The number of filters of each window size.
        elmo: The constructor keywords of an ELMo whose layers extend the word vectors.
        options: `pairs`, `per_token` and `dropout`, as in `Baseline`.
    """

    def __init__(
        self,
        vocabulary: int,
        num_classes: int,
        *,
        dim: int = 128,
        kernel_sizes: Sequence[int] = (3, 4, 5),
        filters: int = 100,
        elmo: ELMoOptions | None = None,
        rngs: nnx.Rngs,
        **options: Unpack[HeadOptions],
    ) -> None:
        embed = WordEmbedding(vocabulary, dim, elmo, rngs)
        super().__init__(embed, filters * len(kernel_sizes), num_classes, **options, rngs=rngs)
        self.kernel_sizes = tuple(kernel_sizes)
        self.kernels = nnx.List(
            Dense(size * embed.out_features, filters, kernel_init=LECUN_NORMAL, rngs=rngs)
            for size in kernel_sizes
        )

    def encode_words(self, embedded: PerToken, packed: Packed) -> Array:
        def extract_windows(size: int) -> Array:
            neighbors = [
                shift_tokens(embedded, offset) * packed.has_neighbor(offset)[..., None]
                for offset in range(-((size - 1) // 2), size // 2 + 1)
            ]
            return jnp.concatenate(neighbors, 2)

        responses = [
            dense(extract_windows(size))
            for size, dense in zip(self.kernel_sizes, self.kernels, strict=True)
        ]
        return jax.nn.relu(jnp.concatenate(responses, 2))


class TextLSTM(Baseline):
    """h_i = [forward LSTM; backward LSTM] at word i, max-pooled over i (Conneau et al., 2017).

    Args:
        vocabulary: The vocabulary size.
        num_classes: The number of logits. With 0, there is no head.
        dim: The size of a word vector.
        hidden: The number of units in each direction.
        layers: The number of bidirectional layers.
        elmo: The constructor keywords of an ELMo whose layers extend the word vectors.
        options: `pairs`, `per_token` and `dropout`, as in `Baseline`.
    """

    def __init__(
        self,
        vocabulary: int,
        num_classes: int,
        *,
        dim: int = 128,
        hidden: int = 128,
        layers: int = 1,
        elmo: ELMoOptions | None = None,
        rngs: nnx.Rngs,
        **options: Unpack[HeadOptions],
    ) -> None:
        embed = WordEmbedding(vocabulary, dim, elmo, rngs)
        super().__init__(embed, 2 * hidden, num_classes, **options, rngs=rngs)
        in_widths = [embed.out_features] + [2 * hidden] * (layers - 1)
        self.forward = nnx.List(Recurrent("lstm", width, hidden, rngs=rngs) for width in in_widths)
        self.backward = nnx.List(Recurrent("lstm", width, hidden, rngs=rngs) for width in in_widths)

    def encode_words(self, embedded: PerToken, packed: Packed) -> Array:
        # The table's initial scale suits convolutions, and is too small to drive the gates. ELMo's
        # layers are already large enough.
        x = embedded if self.reads_characters else 4 * embedded
        for index, (forward, backward) in enumerate(zip(self.forward, self.backward, strict=True)):
            if index > 0:
                x = self.dropout(x)
            forward_states, _ = forward(x, carry_mask=packed.has_neighbor(-1))
            backward_states, _ = backward(x, carry_mask=packed.has_neighbor(1), reverse=True)
            x = jnp.concatenate([forward_states, backward_states], 2)
        return x


class TextFastText(Baseline):
    """h_i = [E[word_i]; B[hash(word_i, word_i+1)]], averaged over i (Joulin et al., 2017).

    Args:
        vocabulary: The vocabulary size.
        num_classes: The number of logits. With 0, there is no head.
        dim: The size of a word vector.
        buckets: The number of rows of the bigram table B.
        elmo: The constructor keywords of an ELMo whose layers extend the word vectors.
        options: `pairs`, `per_token` and `dropout`, as in `Baseline`.
    """

    def __init__(
        self,
        vocabulary: int,
        num_classes: int,
        *,
        dim: int = 32,
        buckets: int = 65_536,
        elmo: ELMoOptions | None = None,
        rngs: nnx.Rngs,
        **options: Unpack[HeadOptions],
    ) -> None:
        embed = WordEmbedding(vocabulary, dim, elmo, rngs)
        super().__init__(embed, embed.out_features + BIGRAM_DIM, num_classes, **options, rngs=rngs)
        self.bucket_count = buckets
        self.bigrams = Embed(buckets, BIGRAM_DIM, 0.0, rngs=rngs)

    def encode_words(self, embedded: PerToken, packed: Packed) -> Array:
        tokens = jnp.asarray(packed.tokens, jnp.uint32)
        hashes = tokens * BIGRAM_HASH_MULTIPLIER + shift_tokens(tokens, 1)
        # The remainder, written out because jax2onnx cannot convert `%`.
        buckets = hashes - hashes // self.bucket_count * self.bucket_count
        bigrams = self.dropout(self.bigrams(buckets.astype(jnp.int32)))
        return jnp.concatenate([embedded, bigrams * packed.has_neighbor(1)[..., None]], 2)

    def pool_tokens(self, vectors: PerToken, packed: Packed) -> PerText:
        return packed.mean(vectors)
