"""The dense step against its formula, on several devices and micro-batch sizes."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import TinyNet, assert_weights_equal, use_devices

from exemplax.train import ExemplaxError, Settings
from exemplax.train.engine.config import resolve_training_config
from exemplax.train.engine.devices import Runtime
from exemplax.train.engine.step import Step
from exemplax.train.engine.weights import get_weights

pytestmark = pytest.mark.usefixtures("unoptimized_programs")

# Plain SGD, because Adam would hide a gradient of the wrong scale.
SGD = Settings(
    optimizer="sgd",
    learning_rate=0.1,
    momentum=0.0,
    schedule="constant",
    warmup=0.0,
    steps=1,
    batch_size=8,
    micro_batch_size=8,
)
RNG = np.random.default_rng(0)
# The rows differ in mean, so that statistics over the wrong rows would be detected.
IMAGES = np.float32(RNG.normal(size=(8, 6, 6, 3)) + np.arange(8).reshape(8, 1, 1, 1))
INPUTS = np.float32(RNG.normal(size=(8, 3)))
TARGETS = np.float32(RNG.normal(size=8))
ROW_WEIGHTS = np.float32([3, 60, 0, 0, 1, 2, 5, 0])


def compute_squared_outputs(model, images):
    return (model(images).astype(jnp.float32) ** 2).sum(), jnp.float32(len(images))


def compute_weighted_squared_errors(model, batch):
    inputs, targets, weights = batch
    return (weights * (model(inputs)[:, 0] - targets) ** 2).sum(), weights.sum()


def run_steps(model, loss_function, batch, settings, device_count=1, precision="float32"):
    """Return the weights and each step's metrics, after checking that all replicas are equal."""
    with pytest.MonkeyPatch.context() as patch:
        use_devices(patch, device_count)
        runtime = Runtime.select("cpu", precision)
    step = Step(model, loss_function, resolve_training_config(settings, 1), runtime)
    state = runtime.replicate(step.create_initial_state())
    inputs = step.stage_batches([jax.tree.map(lambda array: array[step.local_rows.ravel()], batch)])
    step_metrics = []
    for index in range(settings.steps):
        state, result = step(state, index, inputs)
        step_metrics.append(jax.tree.map(lambda values: np.asarray(values)[0], result.metrics))
    for array in jax.tree.leaves(state):
        replicas = {np.asarray(shard.data).tobytes() for shard in array.addressable_shards}
        assert len(replicas) == 1
    return step.get_weights(state), step_metrics


@pytest.fixture(scope="module")
def model():
    return TinyNet(3, rngs=nnx.Rngs(0))


@pytest.mark.parametrize(
    ("micro_batch_size", "device_count"), [(8, 1), (2, 1), (2, 4), (2, 3), (8, 2)]
)
def test_update_matches_formula_for_any_batch_division(micro_batch_size, device_count):
    linear = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    settings = replace(
        SGD, micro_batch_size=micro_batch_size, l1=0.02, l2=0.3, weight_decay=0.1, clip_norm=0.5
    )
    batch = INPUTS, TARGETS, ROW_WEIGHTS
    actual, (metrics,) = run_steps(
        linear, compute_weighted_squared_errors, batch, settings, device_count
    )

    kernel = np.asarray(linear.kernel[...])[:, 0]
    errors = INPUTS @ kernel - TARGETS
    penalty_gradient = 0.02 * np.sign(kernel) + 0.3 * kernel
    kernel_gradient = 2 * (ROW_WEIGHTS * errors) @ INPUTS / ROW_WEIGHTS.sum() + penalty_gradient
    bias_gradient = 2 * ROW_WEIGHTS @ errors / ROW_WEIGHTS.sum()
    clip_scale = 0.5 / np.sqrt(kernel_gradient @ kernel_gradient + bias_gradient**2)
    assert clip_scale < 1
    expected = {
        "kernel": (kernel - 0.1 * (clip_scale * kernel_gradient + 0.1 * kernel))[:, None],
        "bias": [-0.1 * clip_scale * bias_gradient],
    }
    assert_weights_equal(actual, expected, 1e-6)
    expected_loss = np.average(errors**2, weights=ROW_WEIGHTS)
    assert metrics.loss_sum / metrics.weight == pytest.approx(expected_loss)


def test_updates_statistics_dropout_and_rates_are_independent_of_device_count():
    model = TinyNet(3, dropout=0.5, rngs=nnx.Rngs(0))
    settings = replace(
        SGD, steps=3, micro_batch_size=2, momentum=0.9, schedule="cosine", warmup=0.4
    )
    expected, _ = run_steps(model, compute_squared_outputs, IMAGES, settings)
    for device_count in (4, 8):
        actual, step_metrics = run_steps(
            model, compute_squared_outputs, IMAGES, settings, device_count
        )
        assert_weights_equal(actual, expected, 1e-5)
        learning_rates = [metrics.learning_rate for metrics in step_metrics]
        assert learning_rates == pytest.approx([0.05, 0.1, 0.05])


def test_running_statistics_are_averaged_over_micro_batches():
    norm = nnx.BatchNorm(3, momentum=0.9, rngs=nnx.Rngs(0))
    settings = replace(SGD, micro_batch_size=2)
    actual, _ = run_steps(norm, compute_squared_outputs, IMAGES, settings, device_count=2)
    micro_batches = IMAGES.reshape(4, -1, 3)
    np.testing.assert_allclose(actual["mean"], 0.1 * micro_batches.mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(actual["var"], 0.9 + 0.1 * micro_batches.var(1).mean(0), rtol=1e-5)


def test_dropout_masks_differ_between_rows_devices_and_steps():
    class MaskRecorder(nnx.Module):
        """An element of `masks` gets a gradient only if dropout keeps it."""

        def __init__(self):
            self.masks = nnx.Param(np.zeros((3, 8, 64), np.float32))
            self.step = nnx.BatchStat(np.zeros((), np.float32))
            self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

    def compute_loss(model, rows):
        values = model.masks[model.step[...].astype(int), rows]
        model.step[...] += 1
        return model.dropout(values).sum(), jnp.float32(1)

    settings = replace(SGD, steps=3, micro_batch_size=2)
    weights, _ = run_steps(MaskRecorder(), compute_loss, np.arange(8), settings, device_count=4)
    masks = weights["masks"].reshape(24, 64) != 0
    assert len(np.unique(masks, axis=0)) == 24
    assert 0.45 < masks.mean() < 0.55


def test_freeze_keeps_weights_and_statistics_exactly(model):
    settings = replace(SGD, steps=10, optimizer="adamw", weight_decay=2.0, freeze=("conv", "no*"))
    actual, _ = run_steps(model, compute_squared_outputs, IMAGES, settings)
    initial = get_weights(model)
    changed_names = {name for name in initial if not np.array_equal(initial[name], actual[name])}
    assert changed_names == {"head.kernel", "head.bias"}


def test_freeze_norm_keeps_statistics_and_trains_scale(model):
    actual, _ = run_steps(model, compute_squared_outputs, IMAGES, replace(SGD, freeze_norm=True))
    assert not np.any(actual["norm.mean"])
    assert (actual["norm.scale"] != 1).any()


@pytest.mark.parametrize(
    ("freeze", "pattern"), [(("cnov",), "freeze 'cnov'.*'conv'"), (("*",), r"freeze=\['\*'\]")]
)
def test_freeze_rejects_pattern_that_matches_none_or_all(model, freeze, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        run_steps(model, compute_squared_outputs, IMAGES, replace(SGD, freeze=freeze))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize(
    ("role", "decayed_names"),
    [("kernel", {"conv.kernel", "head.kernel"}), ("norm", {"norm.scale"})],
)
def test_weight_decay_applies_to_decay_roles(model, optimizer, role, decayed_names):
    settings = replace(SGD, optimizer=optimizer, weight_decay=0.5, decay_roles=(role,))
    actual, _ = run_steps(model, lambda *_: (jnp.float32(0), jnp.float32(1)), IMAGES, settings)
    expected = {
        name: np.asarray(array) * (0.95 if name in decayed_names else 1)
        for name, array in get_weights(model).items()
    }
    assert_weights_equal(actual, expected, 1e-6)


def test_bfloat16_precision_keeps_float32_weights(model):
    def compute_bfloat16_loss(model, images):
        assert model.conv(images).dtype == jnp.bfloat16
        return compute_squared_outputs(model, images)

    settings = replace(SGD, steps=2)
    actual, _ = run_steps(model, compute_bfloat16_loss, IMAGES, settings, precision="bfloat16")
    assert {array.dtype for array in actual.values()} == {np.dtype("float32")}
    expected, _ = run_steps(model, compute_squared_outputs, IMAGES, settings)
    assert_weights_equal(actual, expected, 0.03)
