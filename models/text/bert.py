"""BERT (Devlin et al., 2019). DistilBERT and MiniLM are the same network in other sizes."""

from typing import Literal

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from ..kernels.arrays import HostOrDeviceArray
from ..layers.activations import Activation, ActivationName
from ..layers.dense import Dense
from ..layers.initializers import SMALL_NORMAL
from ..layers.norm import LayerNorm
from ..layers.packing import Packed, PerText, PerToken, gather_per_row
from ..layers.stack import apply_layers
from ..layers.transformer import TransformerBlock
from ..layers.vocabulary import Embed, Softmax
from .encoder import Activations, Encoder

TokenIndices = Int[HostOrDeviceArray, "rows indices"]


class BERTEmbedding(nnx.Module):
    """y = LayerNorm(token embedding + position embedding + token type embedding).

    Args:
        vocabulary_size: The number of token embeddings.
        max_length: The number of position embeddings.
        token_type_count: The number of token type embeddings. With 0, that term is omitted.
        dim: The size of each embedding.
        epsilon: The epsilon of the LayerNorm.
    """

    def __init__(
        self,
        vocabulary_size: int,
        max_length: int,
        token_type_count: int,
        dim: int,
        epsilon: float,
        rngs: nnx.Rngs,
    ) -> None:
        self.words = Embed(vocabulary_size, dim, rngs=rngs)
        self.positions = Embed(max_length, dim, rngs=rngs)
        self.parts = Embed(token_type_count, dim, rngs=rngs) if token_type_count else None
        self.norm = LayerNorm(dim, epsilon)

    def __call__(self, packed: Packed) -> PerToken:
        x = self.words(packed.tokens) + self.positions(packed.positions)
        if self.parts is not None:
            x = x + self.parts(packed.token_type_ids)
        return self.norm(x)


class BERT(Encoder):
    """Post-norm Transformer blocks with bidirectional attention (Devlin et al., 2019).

        x = LayerNorm(x + Attention(x))
        x = LayerNorm(x + FeedForward(x))

    The layers are `embed`, `block1`, `block2`, and so on. The default is BERT-base.

    Args:
        vocabulary: The vocabulary size.
        num_classes: The number of logits. With 0, there is no head.
        context: The maximum number of tokens in a text.
        parts: The number of token types, which distinguish the texts of a pair. DistilBERT has 0.
        dim: The size of a token's vector.
        layers: The number of blocks.
        heads: The number of attention heads.
        hidden: The hidden units of each feed-forward network, by default `4 * dim`.
        activation: The activation of the feed-forward networks.
        epsilon: The epsilon of each LayerNorm.
        pooling: Whether a text's vector is that of its first token or the mean over its tokens.
        pooler: The activation of a dense layer between that vector and the head, or None for none.
        pretraining: Whether to add the masked language modeling head.
        per_token: Whether to classify each token instead of each text.
        dropout: The dropout rate of the embeddings, the blocks and the head's input.
    """

    def __init__(
        self,
        vocabulary: int,
        num_classes: int = 0,
        *,
        context: int = 512,
        parts: int = 2,
        dim: int = 768,
        layers: int = 12,
        heads: int = 12,
        hidden: int | None = None,
        activation: ActivationName = "gelu",
        epsilon: float = 1e-12,
        pooling: Literal["first", "mean"] = "mean",
        pooler: ActivationName | None = None,
        pretraining: bool = False,
        per_token: bool = False,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dim, num_classes, per_token, dropout, rngs)
        self.pooling = pooling
        block_names = [f"block{number}" for number in range(1, layers + 1)]
        self.layer_names = ("embed", *block_names)
        self.embed = BERTEmbedding(vocabulary, context, parts, dim, epsilon, rngs)
        for name in block_names:
            block = TransformerBlock(
                dim,
                heads,
                hidden or 4 * dim,
                activation=activation,
                epsilon=epsilon,
                norm_first=False,
                dropout=dropout,
                rngs=rngs,
            )
            setattr(self, name, block)

        def create_dense() -> Dense:
            return Dense(dim, dim, kernel_init=SMALL_NORMAL, rngs=rngs)

        self.pooler = nnx.Sequential(create_dense(), Activation(pooler)) if pooler else None
        if pretraining:
            self.transform = nnx.Sequential(
                create_dense(), Activation(activation), LayerNorm(dim, epsilon)
            )
            self.softmax = Softmax(self.embed.words)

    def activations(self, packed: Packed, query_indices: TokenIndices | None = None) -> Activations:
        """Return a vector for each token of `packed` from each layer.

        With `query_indices`, the last block computes only those tokens, at a fraction of its cost.
        """
        embedded = self.dropout(self.embed(packed))
        mask = packed.create_attention_mask()
        blocks = [getattr(self, name) for name in self.layer_names[1:]]
        full_blocks = blocks if query_indices is None else blocks[:-1]
        outputs = [embedded, *apply_layers(full_blocks, embedded, mask)]
        if query_indices is not None:
            query_mask = gather_per_row(mask, query_indices)
            outputs.append(blocks[-1](outputs[-1], query_mask, query_indices))
        return dict(zip(self.layer_names, outputs, strict=True))

    def pooled(self, packed: Packed) -> PerText:
        if self.pooling == "mean":
            return super().pooled(packed)
        return self.activations(packed, packed.first_indices)[self.layer_names[-1]]

    def features(self, packed: Packed) -> Float[Array, "rows outputs features"]:
        features = super().features(packed)
        if self.per_token or self.pooler is None:
            return features
        return self.pooler(features)

    def compute_masked_losses(
        self,
        packed: Packed,
        masked_indices: TokenIndices,
        targets: Int[HostOrDeviceArray, "rows indices"],
    ) -> Float[Array, "rows indices"]:
        """Return -log p(`targets`) at the `masked_indices` of `packed`, or 0 for a target of -1."""
        states = self.activations(packed, jnp.asarray(masked_indices))[self.layer_names[-1]]
        return self.softmax.compute_losses(self.transform(states), targets)
