"""The contract of `Task` and `Predictor`, for every row of the task registry."""

from dataclasses import dataclass, field

import jax
import numpy as np
import pytest
from helpers import LinearRegressionTask, create_photo, create_points, create_topic_lines
from sentences import create_numeral_pairs, create_reviews, create_tagged_sentences

from exemplax.train import ExemplaxError, Settings, export, fit, load
from exemplax.train.common.errors import UnsupportedOperationError
from exemplax.train.config.settings import get_setting_names
from exemplax.train.pretrained.sources import resolve_source
from exemplax.train.tasks.predictor import PREVIEW_COUNT, InputStream, Predictor
from exemplax.train.tasks.registry import TASKS

IMAGES = [(create_photo(index % 2, index), "ab"[index % 2]) for index in range(8)]
LINES = create_topic_lines(30)
TEXTS = [LINES[0], "apple", LINES[1]]


@dataclass
class Case:
    data: list
    settings: dict
    inputs: list = field(default_factory=lambda: TEXTS)
    operations: tuple = ()  # of predict, embed and generate


CASES = {
    "image-classification": Case(
        IMAGES,
        {"model": "mlp", "widths": [4], "image_size": 8, "steps": 1},
        [image for image, _ in IMAGES[:3]],
        ("predict", "embed"),
    ),
    "classification": Case(
        create_reviews(16),
        {"model": "text-fasttext", "dim": 4, "buckets": 16, "steps": 1},
        operations=("predict", "embed"),
    ),
    "tagging": Case(
        create_tagged_sentences(16),
        {"model": "text-cnn", "dim": 4, "filters": 2, "kernel_sizes": [3], "steps": 1},
        operations=("predict", "embed"),
    ),
    "lm": Case(LINES, {"model": "ngram-lm", "order": 2}, operations=("generate",)),
    "masked-lm": Case(
        LINES,
        {"model": "bert", "dim": 8, "layers": 1, "heads": 1, "context": 32, "steps": 1},
        operations=("embed",),
    ),
    "translation": Case(
        create_numeral_pairs(16),
        {"model": "seq2seq", "dim": 4, "hidden": 4, "beam": 1, "steps": 1},
        operations=("predict",),
    ),
    "word-vectors": Case(
        LINES, {"model": "skipgram", "dim": 4, "min_count": 1, "steps": 1}, operations=("embed",)
    ),
    "own": Case(create_points(16), {"task": LinearRegressionTask, "steps": 1}),
}
UNTRAINABLE_TASKS = {"embedding"}  # only a checkpoint can have it


@pytest.fixture(scope="module", params=CASES)
def task_name(request):
    return request.param


@pytest.fixture(scope="module")
def run(task_name, tmp_path_factory):
    case = CASES[task_name]
    has_split = task_name != "word-vectors"
    settings = case.settings | ({"valid_fraction": 0} if has_split else {})
    return fit(case.data, out=tmp_path_factory.mktemp(task_name), **settings)


def test_every_registered_task_has_case():
    assert CASES.keys() | UNTRAINABLE_TASKS == TASKS.keys()


def test_setting_groups_cover_every_setting():
    groups = {group for spec in TASKS.values() for group in spec.create_task().setting_groups}
    assert set(get_setting_names(*groups)) == set(get_setting_names(Settings)) - {"own"}


def test_fit_rejects_setting_outside_task_groups(task_name, tmp_path):
    keys = get_setting_names(*TASKS[task_name].create_task().setting_groups)
    key = next(key for key in ("negatives", "start_size") if key not in keys)
    with pytest.raises(ExemplaxError, match=key):
        fit(CASES[task_name].data, out=tmp_path, **CASES[task_name].settings, **{key: 8})
    assert not any(tmp_path.iterdir())


def test_saved_run_resolves_to_its_task(task_name, run):
    assert resolve_source(run).task == task_name
    assert isinstance(run.model, Predictor)


def test_predict_keeps_input_order(task_name, run):
    case = CASES[task_name]
    if "predict" not in case.operations:
        with pytest.raises(ExemplaxError):
            run.model.predict(case.inputs)
        return
    predictions = run.model.predict(case.inputs)
    streamed = list(run.model.iter_predictions(run.model.read_inputs(case.inputs[::-1])))
    assert len(predictions) == len(case.inputs)
    for prediction, expected in zip(predictions, streamed[::-1], strict=True):
        if isinstance(prediction, str):
            assert prediction == expected
        else:
            np.testing.assert_allclose(prediction.probabilities, expected.probabilities, atol=1e-2)


def test_embed_matches_streamed_embeddings(task_name, run):
    case, model = CASES[task_name], run.model
    if "embed" not in case.operations:
        with pytest.raises(UnsupportedOperationError):
            model.embed(case.inputs)
        return
    vectors = model.embed(case.inputs)
    streamed = list(model.iter_embeddings(model.read_inputs(case.inputs), None))
    assert vectors.shape == (len(case.inputs), model.get_embedding_width(None))
    assert [embedding.status for embedding in streamed] == ["ok"] * len(case.inputs)
    np.testing.assert_array_equal(vectors, [embedding.vector for embedding in streamed])


def test_generate_continues_prompt_or_is_unsupported(task_name, run):
    if "generate" in CASES[task_name].operations:
        assert run.model.generate("apple", tokens=3).startswith("apple")
    else:
        with pytest.raises(UnsupportedOperationError):
            run.model.generate("apple")


def test_exported_copy_has_same_contents(run, tmp_path):
    path = export(run, format="exemplax", out=tmp_path / "copy", trust_code=True)
    actual = load(path, trust_code=True).get_contents()
    np.testing.assert_equal(*jax.device_get((actual, run.model.get_contents())))


def test_input_stream_reads_nothing_before_preview_and_loses_nothing():
    opened = []

    def iter_numbers(start):
        opened.append(start)
        yield from range(start, start + PREVIEW_COUNT + 1)

    stream = InputStream(iter_numbers(0), ["listed"], iter_numbers(5000))
    assert (stream.get_listed(), opened) == (["listed"], [])
    assert len(stream.read_preview()) == 1 + 2 * PREVIEW_COUNT
    assert list(stream) == [*iter_numbers(0), "listed", *iter_numbers(5000)]
