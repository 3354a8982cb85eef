"""doc2vec inference: fitting a new document's vector while all other tables stay frozen.

Every document starts from zero and uses the same random numbers, so its vector depends only on
its words.
"""

import math
from collections.abc import Iterator
from itertools import cycle

import jax
import numpy as np
from jax.typing import ArrayLike

from ....models.text.word2vec import WordSegments
from ...config.settings import Device
from ...data.ragged import Ids, RaggedArray
from ...data.text.tokenization import TokenizedBlock
from ...engine.devices import Runtime
from ...engine.sparse import apply_sparse_sgd
from ...engine.weights import Weights
from .batches import get_segment_length
from .objective import build_module
from .sampling import WordSampler
from .tables import Matrix, VectorTables

DOCUMENTS_PER_BATCH = 16
UPDATES_PER_CALL = 64
MIN_EPOCHS = 20
MAX_TOKEN_COUNT = 1_000_000  # over all epochs; a longer document gets fewer epochs


class DocumentInference:
    """Infers document vectors with a trained doc2vec model."""

    def __init__(self, tables: VectorTables, device: Device) -> None:
        """Copy the frozen weights of `tables` to each local device of the kind `device`."""
        settings = tables.card.settings
        vocabulary = tables.vocabulary
        self._vocabulary = vocabulary
        self._sampler = WordSampler(vocabulary.counts, settings["sample"], settings["negatives"])
        self._segment_length = get_segment_length(settings.get("window", 1))
        self._dim = settings["dim"]
        self._epochs = max(MIN_EPOCHS, settings.get("epochs", 0))

        module = build_module(settings, 1, documents=1)  # only its loss is used, not its tables
        module.vocabulary_size = len(vocabulary.words)
        frozen = {name: table for name, table in tables.weights.items() if name != "documents"}
        self._frozen_replicas = [
            jax.device_put(frozen, local_device)
            for local_device in Runtime.select(device).local.devices
        ]

        @jax.jit
        def apply_updates(
            frozen: Weights, vectors: ArrayLike, updates: WordSegments, update_count: int
        ) -> jax.Array:
            def apply_update(index: jax.Array, vectors: ArrayLike) -> jax.Array:
                batch = jax.tree.map(lambda array: array[index], updates)
                weights = frozen | {"documents": vectors}
                learning_rate = settings["learning_rate"]
                weights = apply_sparse_sgd(module, weights, batch, learning_rate, ["documents"])
                return weights["documents"]

            return jax.lax.fori_loop(0, update_count, apply_update, vectors)

        self._apply_updates = apply_updates

    def infer_vectors(self, block: TokenizedBlock) -> Matrix:
        """Return a vector for each line of `block`, or NaN if it has no word in the vocabulary."""
        ids = self._vocabulary.get_ids(block.distinct)[block.codes]
        is_known = ids >= 0
        documents = RaggedArray.from_row_ids(ids[is_known], block.lines[is_known], block.line_count)
        sizes = documents.sizes
        starts = documents.starts
        # Sort by length, so that a batch needs little padding, and skip the empty documents.
        order = np.argsort(sizes)[np.count_nonzero(sizes == 0) :]
        pending = []  # batches go to the devices round-robin, and run asynchronously
        batch_starts = range(0, len(order), DOCUMENTS_PER_BATCH)
        for start, frozen in zip(batch_starts, cycle(self._frozen_replicas)):
            lines = order[start : start + DOCUMENTS_PER_BATCH]
            texts = [documents.items[starts[line] : starts[line + 1]] for line in lines]
            batch_vectors = np.zeros((DOCUMENTS_PER_BATCH, self._dim), np.float32)
            for updates, update_count in self._iter_updates(texts):
                batch_vectors = self._apply_updates(frozen, batch_vectors, updates, update_count)
            pending.append((lines, batch_vectors))
        vectors = np.full((block.line_count, self._dim), np.nan, np.float32)
        for lines, batch_vectors in pending:
            vectors[lines] = np.asarray(batch_vectors)[: len(lines)]
        return vectors

    def _iter_updates(self, texts: list[Ids]) -> Iterator[tuple[WordSegments, int]]:
        """Yield each call's updates and their count. An update has one segment of each text."""
        streams = list(map(self._create_stream, texts))
        segment_counts = np.ones(DOCUMENTS_PER_BATCH, int)
        segment_counts[: len(texts)] = [
            math.ceil(len(stream) / self._segment_length) for stream in streams
        ]
        update_count = int(segment_counts.max())
        tokens_per_call = UPDATES_PER_CALL * self._segment_length
        document_indices = np.arange(DOCUMENTS_PER_BATCH, dtype=np.int32)[:, None]
        rng = np.random.default_rng(1)
        for start in range(0, update_count, UPDATES_PER_CALL):
            words = np.full((DOCUMENTS_PER_BATCH, tokens_per_call), -1, np.int32)
            for index, stream in enumerate(streams):
                chunk = stream[start * self._segment_length :][:tokens_per_call]
                words[index, : len(chunk)] = chunk
            words = words.reshape(DOCUMENTS_PER_BATCH, UPDATES_PER_CALL, -1).swapaxes(0, 1)
            lines = np.where(words >= 0, document_indices, -1)
            negatives = self._sampler.draw_negatives(
                (UPDATES_PER_CALL, self._segment_length, self._sampler.shared_negative_count), rng
            )
            # The loss weights give each document its own linear learning rate decay.
            decay = 1 - np.arange(start, start + UPDATES_PER_CALL)[:, None] / segment_counts
            weights = decay.clip(0).astype(np.float32)
            updates = WordSegments(words.clip(0), lines, negatives, weights)
            yield updates, min(UPDATES_PER_CALL, update_count - start)

    def _create_stream(self, text: Ids) -> Ids:
        """Repeat `text` for each epoch and subsample it, unless that would leave no word."""
        words = np.tile(text, max(1, min(self._epochs, MAX_TOKEN_COUNT // len(text))))
        is_kept = self._sampler.draw_keep_mask(words, np.random.default_rng(0))
        return words[is_kept] if is_kept.any() else words
