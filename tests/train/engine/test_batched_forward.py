"""Batching, compilation, precision and interruption in inference."""

import signal

import jax
import numpy as np
import pytest
from flax import nnx
from helpers import use_devices

from exemplax.train import ExemplaxError
from exemplax.train.common.errors import Interrupted
from exemplax.train.engine import signals
from exemplax.train.engine.devices import Runtime
from exemplax.train.engine.inference import BatchedForward, prepare_for_inference


def create_forward(function, batch_size):
    """Return a function from inputs to batches of `{"y": function(inputs)}`."""
    forward = BatchedForward(lambda _, x: {"y": function(x)}, Runtime.select("cpu"), batch_size)
    module = prepare_for_inference(nnx.Sequential(), forward.runtime)
    return lambda inputs: forward(module, inputs)


@pytest.mark.parametrize(("batch_size", "device_count"), [(8, 1), (32, 1), (256, 1), (4, 8)])
def test_forward_yields_one_row_for_each_input(monkeypatch, batch_size, device_count):
    use_devices(monkeypatch, device_count)
    batches = create_forward(lambda x: 2 * x, batch_size)(np.arange(101))
    assert np.concatenate([batch["y"] for batch in batches]).tolist() == list(range(0, 202, 2))


def test_forward_compiles_at_most_three_batch_sizes():
    traced_sizes = []

    def record_size(x):
        traced_sizes.append(len(x))
        return x

    forward = create_forward(record_size, 16)
    for input_count in range(1, 100):
        assert sum(len(batch["y"]) for batch in forward(np.arange(input_count))) == input_count
        if input_count == 1:
            assert traced_sizes == [1]
        else:
            assert traced_sizes == ([1, 4] if input_count < 64 else [1, 4, 16])


def test_forward_rejects_non_finite_outputs():
    with pytest.raises(ExemplaxError, match="--precision float32"):
        list(create_forward(lambda x: 1 / x, 4)(np.arange(3.0)))


def test_forward_stops_between_batches_on_signal():
    with signals.defer_signals():
        batches = create_forward(lambda x: 1 / x, 4)(np.ones(100))
        next(batches)
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(Interrupted):
            next(batches)


def test_float32_runtime_uses_highest_matmul_precision(monkeypatch):
    """By default a GPU keeps 10 mantissa bits of a product's inputs, and a TPU 7."""
    runtime = Runtime.select(precision="float32")
    matrix = np.random.default_rng(0).random((64, 64))
    with jax.default_matmul_precision("default"):
        (square,) = runtime.pmap(lambda x: x @ x)(matrix[None])
        np.testing.assert_allclose(square, matrix @ matrix, rtol=2e-6)
        monkeypatch.setattr(Runtime, "is_cpu", False)
        assert "HIGHEST" in runtime.pmap(lambda x: x @ x)._mapped.lower(matrix[None]).as_text()
