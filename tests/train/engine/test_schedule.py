import jax
import numpy as np
import pytest

from exemplax.train.engine.schedule import ScheduleConfig


@pytest.mark.parametrize(
    ("kind", "compute_decay"),
    [
        ("cosine", lambda progress: (1 + np.cos(np.pi * progress)) / 2),
        ("linear", lambda progress: 1 - progress),
        ("step", lambda progress: 0.1 ** np.floor(3 * progress)),
        ("constant", np.ones_like),
    ],
)
def test_schedule_matches_formula(kind, compute_decay):
    schedule = ScheduleConfig(kind, learning_rate=0.1, warmup=0.1, step_count=100).create_schedule()
    expected = np.concatenate([np.arange(1, 11) / 11, compute_decay(np.arange(90) / 90)])
    np.testing.assert_allclose(jax.jit(schedule)(np.arange(100)), 0.1 * expected, rtol=1e-3)
