"""ELMo (Peters et al., 2018): a forward and a backward language model over a character CNN."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from ..layers.characters import CharacterCNN
from ..layers.dense import Dense
from ..layers.dropout import Dropout
from ..layers.initializers import LECUN_NORMAL
from ..layers.packing import Packed, PerToken, shift_tokens
from ..layers.recurrent import Recurrent
from ..layers.vocabulary import Embed, Softmax
from .encoder import Activations, Encoder

CHARACTER_DIM = 16


class ProjectedLSTMStack(nnx.Module):
    """x = x + projection(LSTM(dropout(x))) in each layer. The first has no residual connection.

    Args:
        dim: The size of x.
        hidden_features: The number of units of each LSTM.
        layer_count: The number of layers.
        dropout: The dropout rate of each LSTM's input.
    """

    def __init__(
        self, dim: int, hidden_features: int, layer_count: int, dropout: float, rngs: nnx.Rngs
    ) -> None:
        self.lstms = nnx.List(
            Recurrent("lstm", dim, hidden_features, rngs=rngs) for _ in range(layer_count)
        )
        self.projections = nnx.List(
            Dense(hidden_features, dim, kernel_init=LECUN_NORMAL, rngs=rngs)
            for _ in range(layer_count)
        )
        self.dropout = Dropout(dropout, rngs=rngs)

    def __call__(self, x: PerToken, packed: Packed, *, reverse: bool) -> list[PerToken]:
        """Return each layer's output for `x`, reading each text of `packed` in one direction."""
        carry_mask = packed.has_neighbor(1 if reverse else -1)
        outputs = []
        for lstm, projection in zip(self.lstms, self.projections, strict=True):
            states, _ = lstm(self.dropout(x), carry_mask=carry_mask, reverse=reverse)
            x = x + projection(states) if outputs else projection(states)
            outputs.append(x)
        return outputs


class ELMo(Encoder):
    """Maximizes sum_i log p(w_i | w_<i) + log p(w_i | w_>i) (Peters et al., 2018).

    The layers are `words`, `lstm1`, `lstm2`, and so on, and their `mean`. Each concatenates the two
    directions. Every text starts from a zero state, in training too, so its vectors do not depend
    on other texts.

    Args:
        vocabulary: The size of the output vocabulary. The input is characters.
        dim: The size of a word's vector in each direction.
        hidden: The number of units of each LSTM.
        layers: The number of LSTMs in each direction.
        kernel_sizes: The widths of the character convolutions.
        filters: The number of character filters per unit of width.
        highways: The number of highway layers.
        pretraining: Whether to add the softmax, which the two directions share.
        dropout: The dropout rate of the inputs of the LSTMs and the softmax.
    """

    reads_characters = True

    def __init__(
        self,
        vocabulary: int,
        *,
        dim: int = 128,
        hidden: int = 512,
        layers: int = 2,
        kernel_sizes: Sequence[int] = (1, 2, 3, 4, 5, 6),
        filters: int = 25,
        highways: int = 1,
        pretraining: bool = True,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(2 * dim, num_classes=0, per_token=False, dropout=dropout, rngs=rngs)
        lstm_names = [f"lstm{number}" for number in range(1, layers + 1)]
        self.layer_names = ("words", *lstm_names, "mean")
        cnn = CharacterCNN(CHARACTER_DIM, kernel_sizes, filters, highways, rngs=rngs)
        projection = Dense(cnn.out_features, dim, kernel_init=LECUN_NORMAL, rngs=rngs)
        self.embed = nnx.Sequential(cnn, projection)
        self.forward = ProjectedLSTMStack(dim, hidden, layers, dropout, rngs)
        self.backward = ProjectedLSTMStack(dim, hidden, layers, dropout, rngs)
        if pretraining:
            self.softmax = Softmax(Embed(vocabulary, dim, 0.06, rngs=rngs))

    def activations(self, packed: Packed) -> Activations:
        words = self.embed(packed.word_bytes)
        forward_outputs = [words, *self.forward(words, packed, reverse=False)]
        backward_outputs = [words, *self.backward(words, packed, reverse=True)]
        outputs = [
            jnp.concatenate(directions, 2)
            for directions in zip(forward_outputs, backward_outputs, strict=True)
        ]
        return dict(zip(self.layer_names, [*outputs, jnp.stack(outputs).mean(0)], strict=True))

    def compute_neighbor_losses(
        self, packed: Packed
    ) -> tuple[Float[Array, "rows length 2"], Int[Array, "rows length 2"]]:
        """Return -log p of the next and the previous token in `packed`, and those targets.

        Where a text has no such token, the target is -1 and the loss is 0.
        """
        last_lstm_output = self.dropout(self.activations(packed)[self.layer_names[-2]])
        is_token = packed.segment_ids >= 0

        def get_targets(offset: int) -> Array:
            has_target = packed.has_neighbor(offset) & is_token
            return jnp.where(has_target, shift_tokens(packed.tokens, offset), -1)

        targets = jnp.stack([get_targets(1), get_targets(-1)], 2)
        return self.softmax.compute_losses(
            last_lstm_output.reshape(*targets.shape, -1), targets
        ), targets


class ScalarMix(nnx.Module):
    """y = gamma * sum_j softmax(s)_j standardize(h_j), over `layer_count` layers h_j.

    This is equation 1 of Peters et al. (2018), with their optional layer normalization.
    """

    def __init__(self, layer_count: int) -> None:
        self.scores = nnx.Param(jnp.zeros(layer_count))
        self.gamma = nnx.Param(jnp.ones(()))

    def __call__(self, layer_outputs: Sequence[PerToken]) -> PerToken:
        normalized = jax.nn.standardize(jnp.stack(layer_outputs).astype(jnp.float32))
        weights = self.gamma[...] * jax.nn.softmax(self.scores[...])
        return (weights[:, None, None, None] * normalized).sum(0)
