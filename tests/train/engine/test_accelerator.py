"""The accelerator path against the CPU path: on a GPU, or else on simulated CPU devices."""

import gc
import os
import signal
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import LinearRegressionTask, TinyNet, assert_weights_equal, create_points, use_devices

from exemplax.models.layers.conv import ConvNorm
from exemplax.research.benchmarks.faults import read_log_without_timings
from exemplax.train import ExemplaxError, Settings, fit
from exemplax.train.common.errors import Interrupted
from exemplax.train.engine import prefetch, step
from exemplax.train.engine.devices import SIMULATE_ACCELERATOR, Runtime
from exemplax.train.engine.loop import create_step, train_module
from exemplax.train.engine.passes import PassLayout
from exemplax.train.engine.protocols import NO_CONTROL_FLAGS
from exemplax.train.engine.resident import ResidentData
from exemplax.train.storage.run_directory import RunDirectory, list_step_checkpoints

pytestmark = pytest.mark.usefixtures("unoptimized_programs")

SETTINGS = Settings(
    epochs=2,
    batch_size=8,
    micro_batch_size=2,
    optimizer="sgd",
    learning_rate=0.02,
    weight_average=0.9,
)
RNG = np.random.default_rng(0)
# The rows differ in mean, so that statistics over the wrong rows would be detected.
IMAGES = np.float32(RNG.normal(size=(20, 6, 6, 3)) + np.arange(20).reshape(20, 1, 1, 1) / 5)


class BothNorms(nnx.Module):
    """Exemplax's BatchNorm, then Flax's convolution, BatchNorm and dropout."""

    def __init__(self, rngs):
        self.stem = ConvNorm(3, 3, 1, rngs=rngs)
        self.body = TinyNet(3, dropout=0.3, rngs=rngs)

    def __call__(self, images):
        return self.body(self.stem(images))


class RegressionObjective:
    steps_per_epoch = 13

    def __init__(self, signal_at_step=None):
        self.signal_at_step = signal_at_step
        self.host_batch_count = 0
        self.validated_weights = []
        self.resident_data = ResidentData.from_rows(20, IMAGES.__getitem__, self.sample_rows)

    def sample_rows(self, step, rows):
        if step == self.signal_at_step:
            os.kill(os.getpid(), signal.SIGTERM)
        return np.random.default_rng(step).permutation(20)[rows]

    def load_batch(self, step, rows):
        self.host_batch_count += 1
        return IMAGES[self.sample_rows(step, rows)]

    def compute_loss(self, module, batch):
        return ((module(batch) - 1) ** 2).sum(), jnp.float32(len(batch))

    def validate(self, weights):
        self.validated_weights.append(weights)
        return {"loss": 1.0, "score": len(self.validated_weights)}

    def get_selection_score(self, metrics):
        return (0,)  # the first validated weights are kept, and must survive later donations

    def get_model_files(self):
        return {}

    format_headline = staticmethod(str)


@pytest.fixture
def runtime(monkeypatch):
    monkeypatch.setenv(SIMULATE_ACCELERATOR, "1")
    return replace(Runtime.select(precision="float32"), deterministic=True)


def run_training(directory, objective, runtime, settings=SETTINGS):
    directory.mkdir(exist_ok=True)
    return train_module(
        BothNorms(nnx.Rngs(0)), objective, settings, runtime, RunDirectory(directory)
    )


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Streamed batches, one step per call and sequential micro-batches, on one CPU device."""
    directory = tmp_path_factory.mktemp("reference")
    objective = RegressionObjective()
    runtime = Runtime.select("cpu", "float32")
    with jax.default_device(runtime.devices[0]):
        run_training(directory, objective, runtime)
    assert objective.host_batch_count == 26
    return objective.validated_weights, read_log_without_timings(directory)


@pytest.mark.parametrize(
    ("device_count", "is_resident", "steps_per_call"),
    [(1, True, 10), (4, True, 10), (3, False, 10), (1, False, 1)],
)
def test_updates_match_cpu_path(
    reference, runtime, tmp_path, monkeypatch, device_count, is_resident, steps_per_call
):
    use_devices(monkeypatch, device_count)
    runtime = runtime if device_count == 1 else Runtime.select("cpu", "float32")
    if not is_resident:
        monkeypatch.setattr(Runtime, "memory_limit", 2**30)
        monkeypatch.setattr(step, "MAX_RESIDENT_FRACTION", (IMAGES.nbytes - 1) / 2**30)
    if steps_per_call == 1:
        monkeypatch.setattr(prefetch, "MAX_BYTES_PER_CALL", 0)
    calls = []
    run_call = step.Step.__call__

    def record_call(self, state, first_step, inputs, control_flags):
        calls.append((inputs.step_count, self.select_layout(state, inputs).pass_count))
        return run_call(self, state, first_step, inputs, control_flags)

    monkeypatch.setattr(step.Step, "__call__", record_call)
    objective = RegressionObjective()
    best_weights = run_training(tmp_path, objective, runtime)

    gc.collect()
    assert not [array for array in jax.live_arrays() if array.shape == IMAGES.shape]
    step_counts = [10, 3, 7, 6] if steps_per_call == 10 else [1] * 26
    assert calls == [(step_count, 1) for step_count in step_counts]
    assert objective.host_batch_count == (0 if is_resident else 26)
    expected_weights, expected_log = reference
    for actual, expected in zip(objective.validated_weights, expected_weights, strict=True):
        assert all(isinstance(array, jax.Array) for array in actual.values())
        assert_weights_equal(actual, expected, 1e-4)
    assert_weights_equal(best_weights, expected_weights[0], 1e-4)
    assert read_log_without_timings(tmp_path) == [
        pytest.approx(row, rel=1e-3) for row in expected_log
    ]


def test_resume_after_signal_and_timed_saves_is_bit_identical(runtime, tmp_path):
    settings = replace(SETTINGS, epochs=8)
    reference = RegressionObjective()
    run_training(tmp_path / "reference", reference, runtime, settings)
    with pytest.raises(Interrupted):
        run_training(
            tmp_path / "resumed", RegressionObjective(signal_at_step=45), runtime, settings
        )
    settings = replace(settings, save_seconds=0)
    resumed = RegressionObjective()
    run_training(tmp_path / "resumed", resumed, runtime, settings)
    assert 0 < len(resumed.validated_weights) <= 8
    assert_weights_equal(resumed.validated_weights[-1], reference.validated_weights[-1])
    assert len(list_step_checkpoints(tmp_path / "resumed" / "checkpoints")) == 2

    def get_training_rows(name):
        return [row for row in read_log_without_timings(tmp_path / name) if "loss" in row]

    assert get_training_rows("resumed") == get_training_rows("reference")


def test_program_does_not_depend_on_length_rate_or_seed(runtime):
    def lower_step(**changes):
        objective = RegressionObjective()
        train_step = create_step(
            BothNorms(nnx.Rngs(0)), objective, replace(SETTINGS, **changes), runtime
        )
        inputs = train_step.stage_batches([objective.resident_data.sample_batch(0, np.arange(8))])
        arguments = train_step._get_arguments(
            train_step.create_initial_state(), 0, inputs, NO_CONTROL_FLAGS
        )
        return train_step._get_program(PassLayout(1, 4, 2))._mapped.lower(*arguments).as_text()

    assert lower_step() == lower_step(epochs=None, steps=999, learning_rate=0.5, seed=7)


def test_calls_are_divided_where_batch_shapes_change(runtime, monkeypatch):
    monkeypatch.setattr(prefetch, "MAX_BYTES_PER_CALL", 10 * 8 * 5 * 5 * 3 * 4)
    objective = RegressionObjective()
    objective.resident_data = None
    train_step = create_step(BothNorms(nnx.Rngs(0)), objective, SETTINGS, runtime)
    monkeypatch.setattr(train_step, "get_working_bytes", lambda *_: 1)

    def load_batch(index):
        size = 4 if index < 3 else 5 if index < 12 else 6
        return IMAGES[:8, :size, :size]

    calls = prefetch.iter_call_inputs(train_step, load_batch, None, range(14), 100)
    # The step count, capacity and image size of each call
    actual = [(call.step_count, call.arrays.shape[1], call.arrays.shape[3]) for call in calls]
    assert actual == [(3, 10, 4), (7, 10, 5), (2, 10, 5), (1, 1, 6), (1, 1, 6)]


def test_step_accumulates_only_when_it_does_not_fit(runtime, monkeypatch, capsys):
    class WideActivations(nnx.Module):
        def __init__(self):
            self.gain = nnx.Param(jnp.linspace(0, 1, 512))

        def __call__(self, images):
            hidden = jnp.sin(images.reshape(len(images), -1, 1) * self.gain[...])
            return jnp.tanh(hidden @ hidden.mT / 512).mean(1)

    def take_step():
        train_step = create_step(
            WideActivations(), objective, replace(SETTINGS, micro_batch_size=8), runtime
        )
        state = runtime.replicate(train_step.create_initial_state())
        inputs = train_step.stage_batches([objective.resident_data.sample_batch(0, np.arange(8))])
        layout = train_step.select_layout(state, inputs)
        byte_count = train_step.measure_memory(state, inputs)
        return layout, byte_count, train_step.get_weights(train_step(state, 0, inputs)[0])

    objective = RegressionObjective()
    layout, byte_count, expected = take_step()
    assert layout == PassLayout(1, 1, 8)
    monkeypatch.setattr(Runtime, "memory_limit", byte_count * 0.7)
    layout, smaller_byte_count, actual = take_step()
    assert layout.pass_count > 1
    assert smaller_byte_count < byte_count * 0.7
    assert f"{layout.pass_count} passes" in capsys.readouterr().err
    assert_weights_equal(actual, expected, 1e-6)


def test_data_is_streamed_when_resident_data_leaves_too_little_memory(
    reference, runtime, tmp_path, monkeypatch
):
    measure_memory = step.Step._measure_layout_memory

    def overflow_with_resident_data(self, *arguments):
        return 2**31 if self.resident_data else measure_memory(self, *arguments)

    monkeypatch.setattr(Runtime, "memory_limit", 2**30)
    monkeypatch.setattr(step.Step, "_measure_layout_memory", overflow_with_resident_data)
    objective = RegressionObjective()
    best_weights = run_training(tmp_path, objective, runtime)
    assert objective.host_batch_count == 26
    assert_weights_equal(best_weights, reference[0][0], 1e-4)


def test_out_of_memory_names_batch_size_and_keeps_checkpoint(tmp_path, monkeypatch):
    run_call = step.Step.__call__

    def run_out_of_memory(self, state, first_step, *arguments):
        if first_step >= 4:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while allocating")
        return run_call(self, state, first_step, *arguments)

    options = {"task": LinearRegressionTask, "steps": 6, "save_seconds": 0, "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(step.Step, "__call__", run_out_of_memory)
        with pytest.raises(ExemplaxError, match=r"--batch-size.*step-\d+"):
            fit(create_points(), **options)
    assert fit(create_points(), **options).metrics["valid"]
