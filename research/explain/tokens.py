"""Which tokens drive a text's label (integrated gradients), and which attend to which."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ...models.layers.packing import Packed
from ...models.text.bert import BERT
from ...models.text.encoder import Encoder
from ...models.text.language import LanguageModel
from ...train.common.errors import ExemplaxError
from ...train.data.text.examples import Text
from ...train.data.text.lexicon import Lexicon, WordList
from ...train.data.text.subwords import Subwords
from ...train.tasks.text.network import TextNetwork
from ...train.tasks.text.packing import RowPacking, create_text_windows
from .hooks import add_output_hook, compile_with_module, record_attention_weights

# A text is padded to one of these, to limit recompilation.
PADDED_LENGTHS = sorted(base << shift for base in (16, 24) for shift in range(10))
EMBEDDING_LAYERS = ("embed", "bigrams")  # of the encoders other than BERT

# Adaptive Gauss-Legendre quadrature. With an interval's two endpoints, a batch has 16 rows.
QUADRATURE_NODES, QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(14)
MAX_INTERVAL_COUNT = 48
RELATIVE_TOLERANCE = 0.01


class TokenizedText(NamedTuple):
    packed: Packed  # one row
    tokens: list[str]  # with the space before each word


class Attributions(NamedTuple):
    values: Float[np.ndarray, "tokens"]
    logit_change: float  # from the baseline to the text


class _Interval(NamedTuple):
    """A part of the integration path, which runs from the baseline at 0 to the text at 1."""

    start: float
    end: float
    attributions: Attributions
    error: float  # between the sum of the attributions and the change in the logit


def tokenize_text(model: TextNetwork, text: Text) -> TokenizedText:
    """Tokenize `text` for `model`. Raises `ExemplaxError` if it exceeds the model's window."""
    encoded = create_text_windows(model, [text])
    if len(encoded.windows.text_indices) > 1:
        raise ExemplaxError(
            f"{text.name} has over {model.card.window} tokens. Explain a part of it."
        )
    token_ids = encoded.windows.tokens.items
    padded_length = next(length for length in PADDED_LENGTHS if length >= len(token_ids))
    row_length = min(model.card.window, padded_length)
    packed = RowPacking.from_order(encoded, np.arange(1), row_length, 1).take(np.arange(1)).packed

    lexicon = model.lexicon
    if isinstance(lexicon, WordList):
        words = [*lexicon.words, *encoded.input_mapper.unseen]
        pieces = [f" {words[token_id]}" for token_id in token_ids]
    else:
        assert isinstance(lexicon, Subwords)
        pieces = lexicon.decode_pieces(token_ids.tolist())
    special_names = {lexicon.start: " (start)", lexicon.end: " (end)"}
    tokens = [
        special_names.get(token_id, piece)
        for token_id, piece in zip(token_ids.tolist(), pieces, strict=True)
    ]
    return TokenizedText(packed, ["(start) ", *tokens[1:]])


def compile_integrated_gradients(
    model: TextNetwork,
) -> Callable[[TokenizedText, int], Attributions]:
    """Return a function from a text and a class index to the attribution of each token.

    That is (x - b) times the mean gradient on the line from b to x (Sundararajan et al., 2017).
    x are the word embeddings of the classifier `model`. The baseline b is zero or, for BERT, the
    embedding of the padding token at all but the start and end tokens.
    """
    lexicon = model.lexicon

    def evaluate_path(
        module: Encoder, packed: Packed, label: Array, alphas: Float[Array, "points"]
    ) -> tuple[Float[Array, "points tokens"], Float[Array, "points"]]:
        """Return d logit / d alpha for each token, and the logit, at each of `alphas`."""
        rows = jax.tree.map(lambda row: row.repeat(len(alphas), 0), packed)
        is_special = (packed.tokens == lexicon.start) | (packed.tokens == lexicon.end)

        def compute_logits(token_alphas: Array) -> tuple[Array, Array]:
            hooked = nnx.clone(module)
            alpha = token_alphas[..., None]
            if isinstance(hooked, BERT):
                baseline_ids = jnp.where(is_special, packed.tokens, _get_padding_id(lexicon))
                baseline = hooked.embed.words(baseline_ids)
                add_output_hook(hooked.embed, "words", lambda x: baseline + alpha * (x - baseline))
            else:
                for name in EMBEDDING_LAYERS:
                    if name in vars(hooked):
                        add_output_hook(hooked, name, lambda x: alpha * x)
            logits = hooked(rows)[:, 0, label]
            return logits.sum(), logits

        token_alphas = jnp.broadcast_to(alphas[:, None], rows.tokens.shape)
        return jax.grad(compute_logits, has_aux=True)(token_alphas)

    compiled = compile_with_module(evaluate_path, model.module, model.runtime)

    def compute_attributions(text: TokenizedText, label: int) -> Attributions:
        def integrate_halves(start: float, end: float) -> Iterator[_Interval]:
            for low, high in pairwise(np.linspace(start, end, 3).tolist()):
                nodes = low + (high - low) * (QUADRATURE_NODES + 1) / 2
                alphas = np.r_[low, high, nodes].astype(np.float32)
                derivatives, logits = compiled(text.packed, np.int32(label), alphas)
                values = (high - low) / 2 * QUADRATURE_WEIGHTS @ derivatives[2:]
                logit_change = float(logits[1] - logits[0])
                error = abs(values.sum() - logit_change)
                yield _Interval(low, high, Attributions(values, logit_change), error)

        # The logit changes sharply at a few points, so only the worst interval is bisected.
        intervals = list(integrate_halves(0, 1))
        total_change = sum(interval.attributions.logit_change for interval in intervals)
        tolerance = RELATIVE_TOLERANCE * max(abs(total_change), 0.1)
        while (
            sum(interval.error for interval in intervals) > tolerance
            and len(intervals) < MAX_INTERVAL_COUNT
        ):
            intervals.sort(key=lambda interval: interval.error)
            worst = intervals.pop()
            intervals += integrate_halves(worst.start, worst.end)
        values, changes = zip(*(interval.attributions for interval in intervals), strict=True)
        return Attributions(np.stack(values).sum(0)[: len(text.tokens)], sum(changes))

    return compute_attributions


def compile_self_attention(
    model: TextNetwork,
) -> Callable[[TokenizedText], Float[np.ndarray, "layers heads tokens tokens"]]:
    """Return a function from a text to the weights of every self-attention layer of `model`."""

    def compute_weights(module: Encoder | LanguageModel, packed: Packed) -> Array:
        if isinstance(module, LanguageModel):
            return record_attention_weights(module, lambda: module.features(packed.tokens))
        return record_attention_weights(module, lambda: module.activations(packed))

    compiled = compile_with_module(compute_weights, model.module, model.runtime)
    return lambda text: compiled(text.packed)[..., : len(text.tokens), : len(text.tokens)]


def _get_padding_id(lexicon: Lexicon) -> int:
    """Return the id of the padding token or, without one, of the unknown token."""
    if not isinstance(lexicon, Subwords):
        return WordList.unknown
    padding_id = lexicon.special_tokens.pad
    return lexicon.get_unknown_id() if padding_id is None else padding_id
