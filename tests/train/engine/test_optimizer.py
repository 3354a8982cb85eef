"""The optimizers against NumPy implementations of their published update rules."""

import jax
import numpy as np
import optax
import pytest
from helpers import assert_weights_equal

from exemplax.train import ExemplaxError
from exemplax.train.config.parsing import parse_settings
from exemplax.train.config.recipes import load_recipe
from exemplax.train.engine.config import resolve_training_config
from exemplax.train.engine.optimizer import create_optimizer
from exemplax.train.engine.schedule import Schedule

pytestmark = pytest.mark.usefixtures("unoptimized_programs")

STEP_COUNT = 8
SHAPES = {
    "stem.bias": (4,),
    "stage1.conv1.kernel": (3, 3, 4, 6),
    "stage1.norm1.bias": (6,),
    "head.kernel": (6, 3),
}
RNG = np.random.default_rng(0)
INITIAL, *GRADIENTS = (
    {name: np.float32(scale * RNG.normal(size=shape)) for name, shape in SHAPES.items()}
    for scale in [1] + [1e-3] * STEP_COUNT
)


def run_optimizer(*layers):
    """Take every step in one program, with the schedule's parameters traced as in the engine."""
    sizes = {"steps": STEP_COUNT, "batch_size": 1, "micro_batch_size": 1}
    settings = parse_settings({"warmup": 0, "schedule": "linear"}, *layers, sizes)
    config = resolve_training_config(settings, steps_per_epoch=1)

    def train(schedule_parameters):
        optimizer = create_optimizer(
            config.optimizer, Schedule(config.schedule.kind, schedule_parameters), SHAPES
        )

        def take_step(carry, gradients):
            params, state = carry
            updates, state = optimizer.update(gradients, state, params)
            return (optax.apply_updates(params, updates), state), None

        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *GRADIENTS)
        return jax.lax.scan(take_step, (INITIAL, optimizer.init(INITIAL)), stacked)[0][0]

    return jax.jit(train)(config.schedule.create_schedule().parameters)


def run_reference(update):
    """`update(name, step, weight, gradient, buffer)` returns the weight, and mutates `buffer`."""
    weights = {name: np.float64(array) for name, array in INITIAL.items()}
    buffers = {name: np.zeros((2, *shape)) for name, shape in SHAPES.items()}
    for step, gradients in enumerate(GRADIENTS):
        for name, gradient in gradients.items():
            weights[name] = update(name, step, weights[name], np.float64(gradient), buffers[name])
    return weights


def apply_nesterov(gradient, buffer, momentum):
    buffer[0] = momentum * buffer[0] + gradient
    return gradient + momentum * buffer[0]


def test_cifar10_fast_matches_airbench_update_with_summed_loss():
    def update(name, step, weight, gradient, buffer):
        summed, remaining = 2000 * gradient, 1 - step / STEP_COUNT
        if weight.ndim == 4:
            matrix = apply_nesterov(summed, buffer, 0.6).reshape(-1, 6)
            left, values, right = np.linalg.svd(matrix, full_matrices=False)
            values /= np.linalg.norm(values)
            for _ in range(3):
                values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
            direction = (left * values @ right).reshape(weight.shape)
            return weight * 6**0.5 / np.linalg.norm(weight) - 0.24 * remaining * direction
        # The source's head kernel is 256 times Exemplax's, because it divides its logits by 256.
        rate, factor = (0.67, 256) if name == "head.kernel" else (0.053, 1)
        if name == "stem.bias":
            remaining = max(0, 1 - step / 3)
        decayed = summed / factor + 2e-6 * 2000 / rate * factor * weight
        return weight - rate * remaining * apply_nesterov(decayed, buffer, 0.85) / factor

    assert_weights_equal(run_optimizer(load_recipe("cifar10-fast")), run_reference(update), 1e-5)


def test_resnet50_mild_decays_outside_momentum_without_peak_rate():
    def update(_, step, weight, gradient, buffer):
        factor = (1 + np.cos(np.pi * step / STEP_COUNT)) / 2
        buffer[0] = 0.875 * buffer[0] + gradient
        return weight * (1 - 5e-4 * factor) - 2.048 * factor * buffer[0]

    actual = run_optimizer(load_recipe("resnet50-mild"), {"warmup": 0})
    assert_weights_equal(actual, run_reference(update), 2e-6)


def test_vit_small_90_decays_without_peak_rate():
    def update(_, step, weight, gradient, buffer):
        buffer[0] = 0.9 * buffer[0] + 0.1 * gradient
        buffer[1] = 0.999 * buffer[1] + 0.001 * gradient**2
        mean, square = buffer[0] / (1 - 0.9 ** (step + 1)), buffer[1] / (1 - 0.999 ** (step + 1))
        factor = (1 + np.cos(np.pi * step / STEP_COUNT)) / 2
        return weight - factor * (1e-3 * mean / (np.sqrt(square) + 1e-8) + 1e-4 * weight)

    actual = run_optimizer(load_recipe("vit-small-90"), {"warmup": 0})
    assert_weights_equal(actual, run_reference(update), 2e-6)


def test_first_matching_group_applies_and_other_parameters_keep_defaults():
    groups = [
        {"patterns": ["stem"], "schedule_fraction": 0.5},
        {"patterns": ["*.bias"], "learning_rate_scale": 3, "momentum": 0},
    ]

    def update(name, step, weight, gradient, buffer):
        rate, momentum = (3, 0) if name == "stage1.norm1.bias" else (1, 0.9)
        if name == "stem.bias" and step >= 4:
            rate = 0
        buffer[0] = momentum * buffer[0] + gradient
        return weight - rate * buffer[0]

    settings = {"optimizer": "sgd", "learning_rate": 1, "schedule": "constant"}
    assert_weights_equal(
        run_optimizer(settings, {"parameter_groups": groups}), run_reference(update), 2e-6
    )


def test_create_optimizer_rejects_group_without_parameters():
    with pytest.raises(ExemplaxError, match="'haed' in parameter_groups"):
        run_optimizer({"learning_rate": 1, "parameter_groups": [{"patterns": ["haed"]}]})
