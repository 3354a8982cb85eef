from statistics import mean

import pytest

from exemplax.launch.cluster.trials import create_trials, format_trial_name
from exemplax.train import ExemplaxError


def test_grid_gives_every_combination_for_each_seed():
    grid = ["learning-rate=0.1, 0.2", "widths=[4,8],[16]", "from=a/b,a-b,A-B"]
    trials = create_trials(grid, [], None, 2)
    names = [format_trial_name(trial) for trial in trials]
    assert len({name.lower() for name in names}) == 24
    assert not any("/" in name for name in names)
    assert trials[1] == {"learning_rate": "0.1", "widths": "[4,8]", "source": "a/b", "seed": "1"}


def test_random_samples_follow_scale_and_extend():
    ranges = ["learning_rate=1e-5:1e-1:log", "layers=1:3", "dropout=0:1", "optimizer=sgd,muon"]
    trials = create_trials([], ranges, 400, None)
    assert trials[:5] == create_trials([], ranges[::-1], 5, None)
    learning_rates = [float(trial["learning_rate"]) for trial in trials]
    assert mean(rate < 1e-3 for rate in learning_rates) == pytest.approx(0.5, abs=0.08)
    assert mean(float(trial["dropout"]) for trial in trials) == pytest.approx(0.5, abs=0.05)
    assert {trial["layers"] for trial in trials} == {"1", "2", "3"}


@pytest.mark.parametrize("bounds", ["0:1:log", "0:1:linear", "0:inf", "1", "1:0"])
def test_invalid_range_is_rejected(bounds):
    with pytest.raises(ExemplaxError, match=f"--random dropout.*{bounds}"):
        create_trials([], [f"dropout={bounds}"], 2, None)
