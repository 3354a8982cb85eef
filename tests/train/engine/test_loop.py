"""The loop, on a regression objective whose validation scores are scripted."""

import errno
import json
import os
import signal
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import assert_weights_equal
from tensorboardX.proto.event_pb2 import Event

from exemplax.research.benchmarks.faults import read_log_without_timings
from exemplax.train import ExemplaxError, Settings
from exemplax.train.common.errors import Interrupted
from exemplax.train.engine import checkpoints, signals
from exemplax.train.engine.checkpoints import read_tree
from exemplax.train.engine.devices import Runtime
from exemplax.train.engine.loop import train_module
from exemplax.train.storage.run_directory import RunDirectory

SETTINGS = Settings(epochs=5, batch_size=4, micro_batch_size=4, learning_rate=0.05)
EARLY_STOPPING = replace(SETTINGS, patience=2)
EARLY_STOPPING_SCORES = (0.5, 0.9, 0.7, 0.8, 1.0)


class LinearStack(nnx.Module):
    def __init__(self, depth, seed):
        rngs = nnx.Rngs(seed)
        self.layers = nnx.List([nnx.Linear(3, 3, rngs=rngs) for _ in range(depth)])
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        for layer in self.layers:
            x = self.dropout(layer(x))
        return x


class ScriptedObjective:
    """Validation returns `scores` in order. SIGTERM is raised at the event `signal_event`."""

    steps_per_epoch = 4

    def __init__(self, scores=(1, 2, 3, 4, 5), signal_event=None, nan_step=None):
        self.remaining_scores = list(scores)
        self.signal_event = signal_event
        self.nan_step = nan_step
        self.validated_weights = []
        self.is_closed = False

    def load_batch(self, step, rows):
        x = np.random.default_rng(step).normal(size=(4, 3)).astype(np.float32)[rows]
        return x * np.nan if step == self.nan_step else x

    def compute_loss(self, module, batch):
        self._report_event("compilation")
        return ((module(batch) - batch) ** 2).sum(), jnp.float32(len(batch))

    def validate(self, weights):
        self._report_event(f"validation {len(self.validated_weights) + 1}")
        signals.raise_if_signaled()
        self.validated_weights.append(weights)
        return {"loss": 1.0, "score": self.remaining_scores.pop(0)}

    def get_selection_score(self, metrics):
        self._report_event(f"after validation {len(self.validated_weights)}")
        return (metrics["score"],)

    def format_headline(self, metrics):
        return str(metrics)

    def get_model_files(self):
        return {}

    def close(self):
        self.is_closed = True

    def _report_event(self, event):
        if event == self.signal_event:
            os.kill(os.getpid(), signal.SIGTERM)


def run_training(directory, objective, settings=SETTINGS, depth=2, seed=0):
    directory.mkdir(exist_ok=True)
    module = LinearStack(depth, seed)
    return train_module(module, objective, settings, Runtime.select("cpu"), RunDirectory(directory))


def list_checkpoints(directory):
    return sorted(path.name for path in (directory / "checkpoints").iterdir())


def test_train_module_keeps_best_weights_and_two_checkpoints(tmp_path):
    objective = ScriptedObjective([5, 4, 3, 2, 1])
    best_weights = run_training(tmp_path, objective, replace(SETTINGS, save_seconds=0))
    expected = objective.validated_weights[0]
    assert_weights_equal(best_weights, expected)
    assert objective.is_closed
    assert list_checkpoints(tmp_path)[1:] == ["step-20"]
    newest_path = tmp_path / "checkpoints" / "step-20"
    assert_weights_equal(read_tree(newest_path / "weights"), expected)
    assert not (newest_path / "trainer").exists()
    assert_weights_equal(run_training(tmp_path, ScriptedObjective([]), seed=1), expected)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """The directory and the validated weights of an uninterrupted run that stops early."""
    directory = tmp_path_factory.mktemp("reference")
    objective = ScriptedObjective(EARLY_STOPPING_SCORES)
    best_weights = run_training(directory, objective, EARLY_STOPPING)
    assert len(objective.validated_weights) == 4
    assert_weights_equal(best_weights, objective.validated_weights[1])
    return directory, objective.validated_weights


@pytest.mark.parametrize("event", ["compilation", "validation 2", "after validation 2"])
def test_resume_after_signal_is_bit_identical(reference_run, tmp_path, event):
    reference_path, expected_weights = reference_run
    interrupted = ScriptedObjective(EARLY_STOPPING_SCORES, signal_event=event)
    with pytest.raises(Interrupted, match=r"step \d+ of 20") as interruption:
        run_training(tmp_path, interrupted, EARLY_STOPPING)
    assert interruption.value.signal_number == signal.SIGTERM
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    resumed = ScriptedObjective(interrupted.remaining_scores)
    # The seed differs, so that any array left at its initial value would be detected.
    best_weights = run_training(tmp_path, resumed, EARLY_STOPPING, seed=1)
    assert_weights_equal(best_weights, expected_weights[1])
    assert_weights_equal(resumed.validated_weights[-1], expected_weights[-1])
    assert read_log_without_timings(tmp_path) == read_log_without_timings(reference_path)


@pytest.mark.parametrize(
    ("depth", "pattern"), [(1, "unexpected.*layers.1"), (3, "lacks.*layers.2")]
)
def test_resume_rejects_other_architecture(reference_run, depth, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        run_training(reference_run[0], ScriptedObjective(), depth=depth)


def test_non_finite_loss_stops_run_without_saving(tmp_path):
    objective = ScriptedObjective(nan_step=6)
    with pytest.raises(ExemplaxError, match=r"step 7\b.*step 4\b.*--learning-rate"):
        run_training(tmp_path, objective)
    assert list_checkpoints(tmp_path) == ["step-4"]
    saved_weights = read_tree(tmp_path / "checkpoints" / "step-4" / "weights")
    assert_weights_equal(saved_weights, objective.validated_weights[0])


def test_failed_background_save_raises_and_keeps_previous_checkpoint(tmp_path, monkeypatch):
    write_tree = checkpoints._write_tree

    def write_tree_until_full(directory, tree):
        write_tree(directory, tree)
        if "step-20" in str(directory):
            raise OSError(errno.ENOSPC, "No space left on device")

    objective = ScriptedObjective()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "_write_tree", write_tree_until_full)
        with pytest.raises(ExemplaxError, match="No space left on device"):
            run_training(tmp_path, objective)
    assert list_checkpoints(tmp_path) == ["step-4"]
    resumed_weights = run_training(tmp_path, ScriptedObjective([2, 3, 4, 5]))
    assert_weights_equal(resumed_weights, objective.validated_weights[-1])


def test_log_sums_loss_in_float64_and_matches_events(tmp_path):
    class LargeFirstLoss(ScriptedObjective):
        def load_batch(self, step, rows):
            return np.full((4, 3), 2**27 if step == 0 else 1, np.float32)

        def compute_loss(self, module, batch):
            return batch[0, 0] + 0 * module(batch).sum(), jnp.float32(1)

    run_training(tmp_path, LargeFirstLoss(), replace(SETTINGS, epochs=1))
    rows = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert rows[0]["loss"] == (2**27 + 3) / 4

    (events_path,) = tmp_path.glob("events.out.tfevents*")
    content = events_path.read_bytes()
    for row in rows:  # a record is an 8-byte length, a 4-byte CRC, the event and another CRC
        length = int.from_bytes(content[:8], "little")
        event = Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]
        values = {value.tag: value.simple_value for value in event.summary.value}
        assert values | {"step": event.step} == pytest.approx(row)
    assert not content


def test_error_in_loader_thread_reaches_caller(tmp_path):
    class FailingLoader(ScriptedObjective):
        def load_batch(self, step, rows):
            if step == 3:
                raise KeyError("no such batch")
            return super().load_batch(step, rows)

    with pytest.raises(KeyError, match="no such batch"):
        run_training(tmp_path, FailingLoader())
