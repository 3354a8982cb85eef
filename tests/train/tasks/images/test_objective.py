"""The loss of an image classifier, and the weights that training keeps."""

import jax
import numpy as np
import pytest
from helpers import TinyNet, read_saved_weights
from scipy.special import log_softmax

from exemplax.train import Augment, Settings, check, fit
from exemplax.train.tasks.images.objective import ImageObjective


def test_label_smoothing_mixes_targets_with_uniform(photos, finished):
    settings = Settings(batch_size=6, label_smoothing=0.3, augment=Augment())
    objective = ImageObjective(finished.model, check(photos, image_size=32), settings)
    batch = objective.load_batch(0, np.arange(6))
    logits = np.random.default_rng(0).normal(size=(6, 3))
    actual = jax.jit(lambda logits: objective.compute_loss(lambda images: logits, batch))(logits)
    targets = 0.7 * np.eye(3)[batch.targets] + 0.1
    assert actual == pytest.approx((-(targets * log_softmax(logits, 1)).sum(), 6), 1e-5)


def test_weight_average_saves_exponential_moving_average(photos, tmp_path):
    options = {"model": TinyNet, "image_size": 8, "batch_size": 8, "precision": "float32"}
    options |= {"valid_fraction": 0, "schedule": "constant", "warmup": 0}

    def train_weights(step_count, decay):
        output_directory = tmp_path / f"{step_count}-{decay}"
        run = fit(photos, steps=step_count, weight_average=decay, out=output_directory, **options)
        return read_saved_weights(run)

    first, second = train_weights(1, 0.0), train_weights(2, 0.0)
    first_average, second_average = train_weights(1, 0.05), train_weights(2, 0.05)
    for name in ("conv.kernel", "norm.mean"):
        assert not np.allclose(first_average[name], first[name], atol=1e-6)
        expected = 0.05 * first_average[name] + 0.95 * second[name]
        np.testing.assert_allclose(second_average[name], expected, 1e-4)
