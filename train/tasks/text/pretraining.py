"""Pretraining losses of encoders: masked tokens (BERT), and both neighbors of a token (ELMo)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ....models.layers.packing import Packed
from ....models.text.encoder import Encoder
from ...common.errors import ExemplaxError
from ...common.progress import track_progress
from ...data.leakage import count_trained_lines
from ...data.text.lexicon import Lexicon
from ...data.text.subwords import Subwords
from ...data.text.windows import create_windows
from ...metrics import Metrics
from .network import TextNetwork
from .packing import WindowedTexts, iter_inference_packings
from .scoring import compute_perplexity_metrics

if TYPE_CHECKING:
    from ....models.text.bert import BERT
    from ....models.text.elmo import ELMo

DEFAULT_MASK_FRACTION = 0.15


class PretrainingBatch(NamedTuple):
    """Packed rows and, for masked language modeling, the tokens to predict."""

    packed: Packed
    masked_indices: Int[np.ndarray, "*rows masked"] | None = None
    targets: Int[np.ndarray, "*rows masked"] | None = None  # -1 for padding


def create_line_windows(model: TextNetwork, lines: Sequence[str], length: int) -> WindowedTexts:
    """Return the non-blank `lines` as windows of at most `length` tokens, for `model`."""
    encoded = model.lexicon.encode([line for line in lines if line.strip()])
    windows = create_windows(encoded.tokens, model.lexicon, length)
    input_mapper = model.create_input_mapper(encoded.unseen)
    return WindowedTexts(windows, input_mapper, windows.token_positions)


def create_pretraining_row(
    lexicon: Lexicon, row: Packed, mask_fraction: float, seed: Sequence[int]
) -> PretrainingBatch:
    """Return one `row` with `mask_fraction` of its tokens selected, by `seed`, for prediction.

    Of those, 80% become the mask token, 10% a random token, and 10% are unchanged (Devlin et al.,
    2019). A `lexicon` of whole words is for a bidirectional model, whose rows are not masked.
    """
    if not isinstance(lexicon, Subwords):
        return PretrainingBatch(row)
    if lexicon.special_tokens.mask is None:
        raise ExemplaxError("task='masked-lm' needs a mask_token, and the tokenizer declares none.")
    rng = np.random.default_rng(seed)
    is_special = np.isin(row.tokens, [lexicon.start, lexicon.end])
    candidates = rng.permutation(np.flatnonzero((row.segment_ids >= 0) & ~is_special))
    selected = candidates[: max(1, int(mask_fraction * len(candidates) + rng.random()))]

    max_masked_count = int(mask_fraction * len(row.tokens)) + 1
    masked_indices = np.zeros(max_masked_count, np.int32)
    masked_indices[: len(selected)] = selected
    targets = np.full(max_masked_count, -1, np.int32)
    targets[: len(selected)] = row.tokens[selected]

    tokens = row.tokens.copy()
    draws = rng.random(len(selected))
    tokens[selected[draws < 0.9]] = rng.integers(lexicon.size, size=(draws < 0.9).sum())
    tokens[selected[draws < 0.8]] = lexicon.special_tokens.mask
    return PretrainingBatch(row._replace(tokens=tokens), masked_indices, targets)


def compute_row_losses(module: Encoder, batch: PretrainingBatch) -> Float[Array, "rows 2"]:
    """Return the summed loss of `module` and the number of predictions, for each row of `batch`."""
    packed, masked_indices, targets = batch
    if masked_indices is None or targets is None:
        losses, targets = cast("ELMo", module).compute_neighbor_losses(packed)
    else:
        losses = cast("BERT", module).compute_masked_losses(packed, masked_indices, targets)
    losses_and_counts = jnp.stack([losses, targets >= 0], -1)
    return losses_and_counts.reshape(len(losses_and_counts), -1, 2).sum(1)


def compute_pretraining_metrics(model: TextNetwork, lines: Sequence[str]) -> Metrics:
    """Return the perplexity of `model` on `lines`. Every call masks the same tokens."""
    window = model.card.window
    totals = np.zeros(2)
    for packing in iter_inference_packings(create_line_windows(model, lines, window), window):
        rows = (
            create_pretraining_row(model.lexicon, row.packed, DEFAULT_MASK_FRACTION, (index,))
            for index, row in enumerate(track_progress(packing, "Evaluating", len(packing), "rows"))
        )
        key = ("losses", packing.row_length)
        batch_size = model.get_rows_per_batch(packing.row_length)
        for losses in model.run_batched(key, compute_row_losses, rows, batch_size):
            totals += losses.sum(0, np.float64)
    loss_sum, prediction_count = totals
    is_bidirectional = model.card.spec.is_bidirectional_lm
    unit = "word or line end, in each direction" if is_bidirectional else "hidden subword"
    leakage = count_trained_lines(lines, model.example_digests.trained)
    return compute_perplexity_metrics(loss_sum, int(prediction_count), unit, **leakage)
