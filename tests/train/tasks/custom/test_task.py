"""Training, resuming and loading a custom task."""

import json
import re
import shutil

import numpy as np
import pytest
from helpers import LinearRegressionTask, assert_weights_equal, create_points, read_saved_weights

from exemplax.train import ExemplaxError, fit, load
from exemplax.train.tasks.custom.predictor import CustomPredictor

TEST_POINTS = create_points(101, 1)
SHORT_RUN = {"task": LinearRegressionTask, "steps": 7}


class TaskWithoutLoss(LinearRegressionTask):
    def scores(self, module, batch):
        return {"error": super().scores(module, batch)["loss"]}


class TaskWithScalarLoss(LinearRegressionTask):
    def scores(self, module, batch):
        return {"loss": super().scores(module, batch)["loss"].mean()}


class TaskWithoutMethods:
    pass


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit(
        create_points(),
        task=LinearRegressionTask,
        test=TEST_POINTS,
        epochs=60,
        learning_rate=0.1,
        profile=True,
        out=tmp_path_factory.mktemp("regression"),
    )


def test_custom_task_recovers_coefficients(run):
    module = run.model.module
    kernel, bias = np.asarray(module.kernel[...]).ravel(), np.asarray(module.bias[...])
    np.testing.assert_allclose(kernel, [2, -1], atol=0.05)
    x, y = map(np.array, zip(*TEST_POINTS, strict=True))
    expected_loss = np.mean((x @ kernel + bias - y) ** 2)
    assert run.metrics["test"] == {"examples": 101, "loss": pytest.approx(expected_loss, rel=1e-4)}


def test_evaluate_logs_data_leakage(run, capsys):
    metrics = run.model.evaluate(create_points())
    assert metrics["examples"] == 300
    trained_count = 300 - run.metrics["valid"]["examples"]
    assert re.search(rf"{trained_count}\D+300", capsys.readouterr().err)


def test_custom_task_loads_only_from_python_with_trust_code(run, exemplax):
    with pytest.raises(ExemplaxError, match="trust_code"):
        load(run)
    assert "Python" in exemplax("predict", run.path, "--text", "a", status=2)


def test_custom_task_writes_profile_and_throughput(run):
    assert any((run.path / "profile").rglob("*.xplane.pb"))
    row = json.loads((run.path / "log.jsonl").read_text().splitlines()[0])
    assert row["examples_per_second"] == pytest.approx(128 * row["steps_per_second"], rel=0.01)
    assert row["data_wait_seconds"] >= 0


@pytest.mark.parametrize(
    ("task", "data", "pattern"),
    [
        (TaskWithoutMethods, TEST_POINTS, r"TaskWithoutMethods.*build\(rngs\)"),
        (TaskWithoutLoss, TEST_POINTS, r"TaskWithoutLoss\.scores.*'loss'"),
        (TaskWithScalarLoss, TEST_POINTS, r"'loss'.*got \(\)"),
        (LinearRegressionTask, "points.csv", "type str"),
        (LinearRegressionTask, iter(TEST_POINTS), "type list_iterator"),
        (LinearRegressionTask, [], "nonempty"),
        (LinearRegressionTask, [*TEST_POINTS[:2], ("a", 1)], "Example 2"),
    ],
)
def test_invalid_task_or_data_is_rejected(task, data, pattern, tmp_path):
    with pytest.raises(ExemplaxError, match=pattern):
        fit(data, task=task, steps=1, out=tmp_path)


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return fit(create_points(), out=tmp_path_factory.mktemp("uninterrupted"), **SHORT_RUN)


@pytest.fixture(scope="module")
def interrupted_directory(tmp_path_factory):
    """A run that failed after its last step, before it saved its model."""
    directory = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CustomPredictor, "get_contents", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fit(create_points(), out=directory, save_seconds=0, **SHORT_RUN)
    return directory


@pytest.mark.parametrize("pattern", ["position.json", "weights/manifest.ocdbt", "weights/**/d/*"])
def test_resume_skips_corrupt_latest_checkpoint(
    pattern, uninterrupted_run, interrupted_directory, tmp_path, capsys
):
    directory = shutil.copytree(interrupted_directory, tmp_path / "run")
    candidates = (directory / "checkpoints" / "step-7").glob(pattern)
    largest_file = max(candidates, key=lambda path: path.stat().st_size)
    largest_file.write_bytes(bytes(byte ^ 1 for byte in largest_file.read_bytes()))
    capsys.readouterr()
    resumed_run = fit(create_points(), out=directory, **SHORT_RUN)
    assert re.search(r"(?s)step-7.*step 6\b", capsys.readouterr().err)
    assert_weights_equal(read_saved_weights(resumed_run), read_saved_weights(uninterrupted_run))
    assert resumed_run.metrics == uninterrupted_run.metrics
