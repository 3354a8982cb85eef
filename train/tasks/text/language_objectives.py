"""Objectives on plain text: the next token of a stream, and pretraining on packed lines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from ....models.text.encoder import Encoder
from ....models.text.language import LanguageModel
from ...common.progress import log_info
from ...config.settings import Settings, with_defaults
from ...data.ragged import Ids
from ...data.sampling import Sampler
from ...data.text.unlabeled import encode_stream
from ...engine.checkpoints import CheckpointContents
from ...engine.defaults import compute_row_batch_sizes
from ...engine.resident import ResidentData
from ...engine.weights import Weights, get_weights
from ...metrics import Metrics
from ...metrics.formatting import format_headline
from ..losses import compute_token_losses
from .defaults import apply_language_defaults
from .encoder import TextEncoder
from .initialization import SOFTMAX_BIAS_NAME, with_unigram_bias
from .language_data import LanguageData
from .language_model import NeuralLanguageModel, TokenBatch
from .network import TextNetwork
from .packing import RowPacking
from .pretraining import (
    DEFAULT_MASK_FRACTION,
    PretrainingBatch,
    compute_pretraining_metrics,
    compute_row_losses,
    create_line_windows,
    create_pretraining_row,
)

MAX_DEFAULT_CONTEXT = 256  # tokens in a training row, for a model with a fixed context
DEFAULT_RECURRENT_CONTEXT = 35  # for truncated backpropagation through time
DEFAULT_MASKED_CONTEXT = 128
DEFAULT_BIDIRECTIONAL_CONTEXT = 64


class PlainTextObjective[Network: TextNetwork](ABC):
    """The defaults and the validation that the objectives on plain text share.

    Attributes:
        model: The initial model.
        run_settings: The settings with their defaults, as the run records them.
        settings: The same with the batch sizes that the engine uses.
        batch_size: The rows in a batch.
        tokens_per_step: The tokens in a batch, padding included.
    """

    steps_per_epoch: int
    format_headline = staticmethod(format_headline)

    def __init__(
        self,
        model: Network,
        valid_lines: Sequence[str],
        settings: Settings,
        train_ids: Ids,
        row_length: int,
    ) -> None:
        log_info(f"Training on {len(train_ids):,} tokens, line ends included.")
        if settings.model and SOFTMAX_BIAS_NAME in get_weights(model.module):
            model = with_unigram_bias(model, model.create_input_mapper(()).map_targets(train_ids))
        self.model = model
        self.valid_lines = valid_lines
        settings = apply_language_defaults(settings, len(train_ids), model.card, model.runtime)
        device_count = len(model.runtime.devices)
        batch_sizes = compute_row_batch_sizes(settings, settings.batch_size or 1, device_count)
        self.run_settings = settings
        self.settings = replace(settings, **batch_sizes)
        self.batch_size = batch_sizes["batch_size"]
        self.tokens_per_step = self.batch_size * row_length

    @abstractmethod
    def compute_metrics(self, model: Network, lines: Sequence[str]) -> Metrics:
        """Return the perplexity of `model` on `lines`."""

    def validate(self, weights: Weights) -> Metrics:
        if not self.valid_lines:
            return {}
        return self.compute_metrics(self.model.with_weights(weights), self.valid_lines)

    def get_selection_score(self, metrics: Metrics) -> tuple[float]:
        return (-metrics["loss"],)

    def get_model_files(self) -> CheckpointContents:
        return self.model.to_files()


class _StreamArrays(NamedTuple):
    """The training text, and tables from each token ID to a model input and to a target."""

    ids: Ids
    input_table: Int[np.ndarray, "distinct *letters"]
    target_table: Int[np.ndarray, "distinct"]


class NextTokenObjective(PlainTextObjective[NeuralLanguageModel]):
    """Next-token prediction on the training text, as one circular stream.

    Each batch row reads consecutive segments from its own offset, and the offsets change each
    epoch. A model that carries no state between steps reads its segments in random order.
    """

    def __init__(self, model: NeuralLanguageModel, data: LanguageData) -> None:
        stream = encode_stream(data.train_lines, model.lexicon)
        self.ids = stream.ids[1:]
        self.input_mapper = model.create_input_mapper(stream.unseen)
        max_context = model.module.context
        context = (
            min(max_context, MAX_DEFAULT_CONTEXT) if max_context else DEFAULT_RECURRENT_CONTEXT
        )
        settings = with_defaults(data.settings, context=context)
        self.row_length = settings.context or 1
        super().__init__(model, data.valid_lines, settings, self.ids, self.row_length)
        self.steps_per_epoch = -(-len(self.ids) // self.tokens_per_step)
        self.carry = None if max_context else model.module.create_initial_state(self.batch_size)
        self._get_epoch_offsets = lru_cache(2)(self._compute_epoch_offsets)
        self.resident_data = None
        if len(self.ids) + self.row_length < 2**31:  # devices index with int32
            self.resident_data = ResidentData(
                self.ids.nbytes, self._load_arrays, self._sample_offsets, self._gather_batch
            )

    def compute_metrics(self, model: NeuralLanguageModel, lines: Sequence[str]) -> Metrics:
        return model.compute_metrics(lines)

    def load_batch(self, step: int, rows: np.ndarray) -> TokenBatch:
        ids = self._read_segments(self.ids, self._sample_offsets(step, rows))
        mapper = self.input_mapper
        return TokenBatch(mapper.map_inputs(ids[:, :-1]), mapper.map_targets(ids[:, 1:]))

    def compute_loss(self, module: LanguageModel, batch: TokenBatch, carry: PyTree = None) -> tuple:
        """Return the summed loss, the token count and, if there is a `carry`, its next value."""
        features, next_carry = module.features(batch.inputs, carry)
        losses = compute_token_losses(module.softmax, features, batch.targets, self.settings)
        if self.carry is None:
            return losses.sum(), jnp.float32(losses.size)
        return losses.sum(), jnp.float32(losses.size), next_carry

    def _compute_epoch_offsets(self, epoch: int) -> Int[np.ndarray, "rows steps"]:
        rng = np.random.default_rng([self.settings.seed, epoch])
        segments = np.arange(self.batch_size * self.steps_per_epoch)
        if self.carry is None:
            segments = rng.permutation(segments)
        return rng.integers(len(self.ids)) + self.row_length * segments.reshape(self.batch_size, -1)

    def _sample_offsets(self, step: int, rows: np.ndarray) -> Ids:
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        return self._get_epoch_offsets(epoch)[rows, step_in_epoch] % len(self.ids)

    def _read_segments(self, ids: Ids, offsets: Ids) -> Int[np.ndarray, "rows length+1"]:
        return ids[(offsets[:, None] + np.arange(self.row_length + 1)) % len(ids)]

    def _load_arrays(self) -> _StreamArrays:
        distinct_ids = np.arange(self.ids.max() + 1)
        mapper = self.input_mapper
        return _StreamArrays(
            self.ids, mapper.map_inputs(distinct_ids), mapper.map_targets(distinct_ids)
        )

    def _gather_batch(self, arrays: _StreamArrays, offsets: Ids) -> TokenBatch:
        """The traced equivalent of `batch`."""
        ids = self._read_segments(arrays.ids, offsets)
        return TokenBatch(arrays.input_table[ids[:, :-1]], arrays.target_table[ids[:, 1:]])


class PretrainingObjective(PlainTextObjective[TextEncoder]):
    """Masked or bidirectional language modeling, with each line as a separate text.

    The masked tokens are drawn again each time that a row is sampled.
    """

    def __init__(self, model: TextEncoder, data: LanguageData) -> None:
        settings, context = data.settings, DEFAULT_BIDIRECTIONAL_CONTEXT
        if not model.card.spec.is_bidirectional_lm:
            settings = with_defaults(settings, mask_fraction=DEFAULT_MASK_FRACTION)
            context = DEFAULT_MASKED_CONTEXT
        settings = with_defaults(settings, context=min(model.card.window, context))
        texts = create_line_windows(model, data.train_lines, settings.context or 1)
        self.packing = RowPacking.for_training(texts, settings.seed, settings.context)
        train_ids = texts.windows.tokens.items
        super().__init__(model, data.valid_lines, settings, train_ids, self.packing.row_length)
        self.steps_per_epoch = -(-len(self.packing) // self.batch_size)
        self._sampler = Sampler.create_uniform(len(self.packing), settings.seed)

    def compute_metrics(self, model: TextEncoder, lines: Sequence[str]) -> Metrics:
        return compute_pretraining_metrics(model, lines)

    def load_batch(self, step: int, rows: np.ndarray) -> PretrainingBatch:
        sample_indices = step * self.batch_size + rows
        packed_rows = self.packing.list_rows(self._sampler.take(sample_indices))
        mask_fraction, seed = self.settings.mask_fraction or 0, self.settings.seed
        examples = [
            create_pretraining_row(self.model.lexicon, row.packed, mask_fraction, (seed, index))
            for row, index in zip(packed_rows, sample_indices, strict=True)
        ]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)

    def compute_loss(self, module: Encoder, batch: PretrainingBatch) -> tuple[Array, Array]:
        loss_sum, prediction_count = compute_row_losses(module, batch).sum(0)
        return loss_sum, prediction_count
