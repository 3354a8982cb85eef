"""The batched word and document vector losses, against their equations for one prediction."""

from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx
from helpers import assert_weights_equal, use_devices
from scipy.special import log_expit

from exemplax.models import CBOW, DBOW, DM, FastText, SkipGram
from exemplax.models.layers.tables import ABSENT_ROW
from exemplax.models.text.word2vec import WordSegments
from exemplax.train.engine.devices import Runtime
from exemplax.train.engine.sparse import MAX_ROW_UPDATE_NORM, SparseStep, Updates, apply_sparse_sgd
from exemplax.train.engine.weights import ModuleGraph, get_weights, load_weights
from exemplax.train.tasks.vectors.batches import SHARED_FIELDS

from ..utilities import compile_call, jit_unoptimized, sample_normal

VOCABULARY_SIZE = 5
SEGMENT_LENGTH = 6
WINDOW = 2
SUBWORD_ROWS = [[0, 5], [1, 5, 6], [2], [3, 7, 7], [4, 6]]  # of each word, for fastText
WORDS = np.int32([[0, 1, 1, 2, 3, 4], [2, 0, 4, 1, 0, 0]])
LINE_IDS = np.int32([[0, 0, 0, 0, 1, 1], [1, 1, 1, 2, -1, -1]])
NEGATIVES = np.random.default_rng(0).integers(VOCABULARY_SIZE, size=(6, 3), dtype=np.int32)
MODELS = {
    "skipgram": (SkipGram, {"window": WINDOW}),
    "cbow": (CBOW, {"window": WINDOW}),
    "fasttext": (FastText, {"window": WINDOW, "buckets": 3}),
    "dbow": (DBOW, {"documents": 3}),
    "dm": (DM, {"window": WINDOW, "documents": 3}),
    "dm-concatenated": (DM, {"window": WINDOW, "documents": 3, "concatenate": True}),
}


def create_batch(line_ids=LINE_IDS):
    """Every word of the vocabulary counts as distinct, and a subword chunk has two rows."""
    chunks = []
    chunk_words = []
    for word, rows in enumerate(SUBWORD_ROWS):
        for start in range(0, len(rows), 2):
            chunks.append([*rows[start : start + 2], ABSENT_ROW][:2])
            chunk_words.append(word)
    weights = np.ones(2, np.float32)
    return WordSegments(
        WORDS, line_ids, NEGATIVES, weights, np.int32(chunks), np.int32(chunk_words), WORDS
    )


BATCH = create_batch()


def create_model(name, negative_count=5):
    family, options = MODELS[name]
    module = family(VOCABULARY_SIZE, dim=4, negatives=negative_count, **options, rngs=nnx.Rngs(0))
    tables = {
        table: sample_normal(*array.shape, seed=seed)
        for seed, (table, array) in enumerate(get_weights(module).items())
    }
    return load_weights(module, tables, name), tables


def compile_update(module, trained_tables):
    program = jit_unoptimized(
        lambda tables, batch, rate: apply_sparse_sgd(module, tables, batch, rate, trained_tables)
    )
    return lambda *arguments: jax.device_get(program(*arguments))


def compute_context_weights(line_ids, position):
    """Return the expected weight of each context position, over the window sizes 1 to WINDOW."""
    weights = {}
    for other in range(SEGMENT_LENGTH):
        distance = abs(other - position)
        if 0 < distance <= WINDOW and line_ids[other] == line_ids[position]:
            probability = sum(distance <= size for size in range(1, WINDOW + 1)) / WINDOW
            weights[other] = probability * SEGMENT_LENGTH / (SEGMENT_LENGTH - distance)
    return weights


def iter_predictions(name, tables, words, line_ids):
    """Yield the position, the weight, the query and the target word of each prediction."""
    for position in np.flatnonzero(line_ids >= 0).tolist():
        context = compute_context_weights(line_ids, position)
        word = words[position]
        if name in ("skipgram", "fasttext"):
            query = tables["inputs"][SUBWORD_ROWS[word] if name == "fasttext" else [word]].mean(0)
            for other, weight in context.items():
                yield position, weight, query, words[other]
        elif name == "dbow":
            yield position, 1, tables["documents"][line_ids[position]], word
        elif name == "dm-concatenated":
            preceding = [
                tables["inputs"][words[other]] if other in context else np.zeros(4)
                for other in range(position - WINDOW, position)
            ]
            query = np.concatenate([tables["documents"][line_ids[position]], *preceding])
            yield position, 1, query, word
        else:
            vectors = [tables["inputs"][words[other]] for other in context]
            weights = list(context.values())
            if name == "dm":
                vectors.append(tables["documents"][line_ids[position]])
                weights.append(1)
            if vectors:
                yield position, 1, np.dot(weights, vectors) / sum(weights), word


def compute_reference_loss(name, negative_count, tables):
    """Return the summed loss of `BATCH`, and the number of predictions."""
    loss_sum = 0
    prediction_count = 0
    for words, line_ids in zip(WORDS, LINE_IDS, strict=True):
        for position, weight, query, target in iter_predictions(name, tables, words, line_ids):
            scores = tables["outputs"] @ query
            if negative_count:
                noise_term = negative_count * log_expit(-scores[NEGATIVES[position]]).mean()
                loss_sum -= weight * (log_expit(scores[target]) + noise_term)
            else:
                loss_sum -= weight * (scores[target] - np.logaddexp.reduce(scores))
            prediction_count += weight
    return loss_sum, prediction_count


def compute_reference_gradients(name, negative_count, tables):
    """Differentiate the summed loss by central differences in float64."""
    tables = {table: array.astype(np.float64) for table, array in tables.items()}
    gradients = {table: np.zeros_like(array) for table, array in tables.items()}
    for table, array in tables.items():
        for index, value in np.ndenumerate(array.copy()):
            for sign in (1, -1):
                array[index] = value + sign * 1e-5
                loss_sum, _ = compute_reference_loss(name, negative_count, tables)
                gradients[table][index] += sign * loss_sum / 2e-5
            array[index] = value
    return gradients


@pytest.mark.parametrize("negative_count", [5, 0])
@pytest.mark.parametrize("name", MODELS)
def test_loss_gradient_and_sparse_update_match_equations(name, negative_count):
    module, tables = create_model(name, negative_count)
    graph = ModuleGraph(module)
    # The sparse update follows the gradient in the tables whose learning rates are not scaled.
    unscaled = list(tables) if name in ("skipgram", "dbow", "dm-concatenated") else ["outputs"]

    @jit_unoptimized
    def compute_results(tables):
        loss, gradients = jax.value_and_grad(lambda tables: graph.bind(tables)(BATCH))(tables)
        return loss, gradients, apply_sparse_sgd(module, tables, BATCH, 0.001, unscaled)

    loss, gradients, updated_tables = jax.device_get(compute_results(tables))
    loss_sum, prediction_count = compute_reference_loss(name, negative_count, tables)
    expected_gradients = compute_reference_gradients(name, negative_count, tables)
    np.testing.assert_allclose(loss, loss_sum / prediction_count, 1e-5)
    summed_gradients = {table: gradients[table] * prediction_count for table in tables}
    assert_weights_equal(summed_gradients, expected_gradients, 1e-4)
    expected_tables = tables | {
        table: tables[table] - 0.001 * expected_gradients[table] for table in unscaled
    }
    assert_weights_equal(updated_tables, expected_tables, 1e-6)


def test_each_subword_receives_the_full_word_gradient():
    module, tables = create_model("fasttext")
    word_vectors = np.stack([tables["inputs"][rows].mean(0) for rows in SUBWORD_ROWS])
    word_gradients = compute_reference_gradients("skipgram", 5, tables | {"inputs": word_vectors})
    expected = tables["inputs"].astype(np.float64)
    for rows, gradient in zip(SUBWORD_ROWS, word_gradients["inputs"], strict=True):
        np.subtract.at(expected, rows, 0.001 * gradient)
    actual = compile_update(module, ["inputs"])(tables, BATCH, 0.001)["inputs"]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_update_of_a_frequent_row_is_clipped():
    module, tables = create_model("dbow")
    batch = create_batch(np.zeros_like(LINE_IDS))
    update = partial(compile_update(module, ["documents"]), tables, batch)
    updated_tables = update(1.0)
    assert_weights_equal(update(9.0), updated_tables, 1e-6)
    assert (
        0 < np.linalg.norm(updated_tables["documents"] - tables["documents"]) <= MAX_ROW_UPDATE_NORM
    )


@pytest.mark.parametrize("name", ["fasttext", "dm"])
def test_sparse_step_on_any_device_count_matches_sequential_updates(name, monkeypatch):
    module, expected = create_model(name)
    expected_loss = compile_call(module)(BATCH)
    update = compile_update(module, list(expected))
    for rate in (0.003, 0.0025, 0.002):
        expected = update(expected, BATCH, rate)
    for device_count in (1, 2):
        use_devices(monkeypatch, device_count)
        runtime = Runtime.select("cpu", "float32")
        step = SparseStep(module, 2, 0.003, 2, runtime)
        updates = Updates(jax.tree.map(lambda x: np.stack([x] * 5), BATCH), SHARED_FIELDS, 3)
        state = runtime.replicate(step.get_weights(step.create_initial_state()))
        state, (metrics, _) = step(state, 0, step.stage_batches([updates]))
        assert_weights_equal(step.get_weights(state), expected, 1e-5)
        np.testing.assert_allclose(np.divide(metrics.loss_sum, metrics.weight), expected_loss, 1e-5)
        assert len({shard.data.tobytes() for shard in state["inputs"].addressable_shards}) == 1


def test_sparse_step_copies_no_table():
    module = SkipGram(100_000, dim=32, rngs=nnx.Rngs(0))
    table_bytes = 2 * 100_000 * 32 * 4
    step = SparseStep(module, 2, 0.003, 2, Runtime.select("cpu", "float32"))
    updates = Updates(jax.tree.map(lambda x: x[None], WordSegments(*BATCH[:4])), SHARED_FIELDS, 1)
    assert (
        step.measure_memory(step.create_initial_state(), step.stage_batches([updates]))
        < 1.05 * table_bytes
    )
