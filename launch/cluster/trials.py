"""The settings of a sweep's trials: the product of a grid, random samples and seeds."""

import math
import random
import re
from collections.abc import Sequence
from itertools import product
from typing import get_args, get_type_hints

from ...train.common.errors import ExemplaxError, create_unknown_name_error
from ...train.common.files import compute_hex_digest
from ...train.common.progress import log_info
from ...train.config.parsing import flatten_settings
from ...train.config.settings import Augment, Settings

type Trial = dict[str, str]  # the unparsed value of each swept setting

MAX_TRIAL_COUNT = 10_000
MAX_NAME_LENGTH = 120


def create_trials(
    grid: Sequence[str], ranges: Sequence[str], sample_count: int | None, seed_count: int | None
) -> list[Trial]:
    """Return the distinct trials of a sweep.

    Args:
        grid: The values of `--grid`, each KEY=A,B.
        ranges: The values of `--random`, each KEY=LOW:HIGH, KEY=LOW:HIGH:log or KEY=A,B.
        sample_count: The value of `--trials`: the number of samples from `ranges`.
        seed_count: The value of `--seeds`: the number of seeds for each combination.
    """
    axes = [(key, _split_values(text)) for key, text in map(_parse_assignment, grid)]
    distributions = [_parse_assignment(text) for text in ranges]
    if bool(distributions) != (sample_count is not None):
        raise ExemplaxError("--random and --trials must be given together.")
    for option, count in (("--trials", sample_count), ("--seeds", seed_count)):
        if count is not None and count < 1:
            raise ExemplaxError(f"{option} must be at least 1; got {count}.")
    keys = [key for key, _ in (*axes, *distributions)]
    if seed_count:
        keys.append("seed")
    if not keys or len(set(keys)) < len(keys):
        raise ExemplaxError("Name each setting to vary once, with --grid, --random or --seeds.")
    grid_size = math.prod(len(values) for _, values in axes)
    trial_count = grid_size * (sample_count or 1) * (seed_count or 1)
    if trial_count > MAX_TRIAL_COUNT:
        raise ExemplaxError(
            f"The sweep has {trial_count:,} trials, and the limit is {MAX_TRIAL_COUNT:,}."
        )

    points = product(*([(key, value) for value in values] for key, values in axes))
    samples = [
        {key: _sample_value(key, distribution, index) for key, distribution in distributions}
        for index in range(sample_count or 1)
    ]
    seeds = [{"seed": str(seed)} for seed in range(seed_count)] if seed_count else [{}]
    trials = (
        dict(point) | sample | seed for point, sample, seed in product(points, samples, seeds)
    )
    distinct_trials = list({format_trial_name(trial): trial for trial in trials}.values())
    if len(distinct_trials) < trial_count:
        log_info(f"Of {trial_count:,} trials, {len(distinct_trials):,} are distinct.")
    return distinct_trials


def format_trial_name(trial: Trial) -> str:
    """Return the name of the run directory of `trial`. A digest keeps sanitized names unique."""
    name = ",".join(f"{key}={value}" for key, value in sorted(trial.items()))
    sanitized = re.sub(r"[^a-z0-9_.,=+-]+", "-", name.lower())[:MAX_NAME_LENGTH]
    if sanitized == name:
        return name
    return f"{sanitized}-{compute_hex_digest(name.encode())[:8]}"


def _parse_assignment(text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not (key and _split_values(value)):
        raise ExemplaxError(f"Expected KEY=VALUES; got {text!r}.")
    key = key.lstrip("-").replace("-", "_")
    if key == "from":
        return "source", value
    known_keys = flatten_settings(Settings())
    if key not in known_keys:
        raise create_unknown_name_error("setting", key, known_keys)
    return key, value


def _split_values(text: str) -> list[str]:
    """Split `text` at commas, except those inside a bracketed list."""
    return [value.strip() for value in re.findall(r"\[[^\]]*\]|[^,\s][^,]*", text)]


def _sample_value(key: str, distribution: str, sample_index: int) -> str:
    # A sample depends only on its key and index, so that a larger --trials extends a sweep.
    rng = random.Random(f"{key} {sample_index}")
    if "," in distribution:
        return rng.choice(_split_values(distribution))
    is_integer = _is_integer_setting(key)
    low, high, is_log_scale = _parse_range(key, distribution, is_integer)
    if is_log_scale:
        value = math.exp(rng.uniform(math.log(low), math.log(high)))
    else:
        value = rng.uniform(low, high)
    if is_integer:
        return str(round(value) if is_log_scale else rng.randint(int(low), int(high)))
    # Enough digits to distinguish thousands of samples, however narrow the range.
    digit_count = 4 + max(0, math.ceil(math.log10(max(-low, high) / (high - low))))
    return f"{value:.{digit_count}g}"


def _is_integer_setting(key: str) -> bool:
    group, _, name = key.rpartition(".")
    annotation = get_type_hints(Augment if group else Settings)[name]
    return int in get_args(annotation | None)


def _parse_range(key: str, text: str, is_integer: bool) -> tuple[float, float, bool]:
    """Return the bounds in `text`, and whether its scale is logarithmic."""
    bound_kind = "integer" if is_integer else "finite"
    error = ExemplaxError(
        f"--random {key}= must be LOW:HIGH or LOW:HIGH:log, with {bound_kind} bounds, "
        f"or A,B; got {text!r}."
    )
    is_log_scale = text.endswith(":log")
    try:
        low, high = map(int if is_integer else float, text.removesuffix(":log").split(":"))
    except ValueError:
        raise error from None
    exclusive_minimum = 0 if is_log_scale else -math.inf
    if not exclusive_minimum < low < high < math.inf:
        raise error
    return low, high, is_log_scale
