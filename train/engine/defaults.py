"""Default training settings that several tasks share."""

import math
from typing import TYPE_CHECKING

from ..common.errors import ExemplaxError
from ..config.settings import Settings, with_defaults

if TYPE_CHECKING:  # `check` imports this module, and must not load JAX
    from .devices import Runtime

MAX_BATCH_SCALE = 8
MIN_STEPS_PER_EPOCH = 150
SGD_LEARNING_RATE_SCALE = 50  # relative to AdamW's
MICRO_BATCH_OVERHEAD_ROWS = 2  # each micro-batch costs a device as much as this many more rows


def get_batch_scale(settings: Settings, runtime: Runtime, steps_per_epoch: float) -> int:
    """Return the power of two by which `runtime` multiplies a CPU's default batch size.

    It is 1 if `settings` has a batch size. An accelerator's step takes little longer on a larger
    batch, but a small dataset needs its updates, so `steps_per_epoch` at the CPU's size limits the
    scale. It does not depend on the length of the run, so neither does the compiled program.
    """
    scale = 1
    if settings.batch_size is None and not runtime.is_cpu:
        while scale < MAX_BATCH_SCALE and steps_per_epoch >= 2 * scale * MIN_STEPS_PER_EPOCH:
            scale *= 2
    return scale


def scale_learning_rate(learning_rate: float, batch_scale: int) -> float:
    """Return `learning_rate` for a batch `batch_scale` times larger, by the square-root rule."""
    return learning_rate if batch_scale == 1 else float(f"{learning_rate * batch_scale**0.5:.3g}")


def apply_training_defaults(settings: Settings, epochs: int, **defaults: float) -> Settings:
    """Return `settings` with AdamW, clipping, `epochs` and `defaults` wherever it has no value.

    `defaults` must include AdamW's `learning_rate`, which is scaled up for the SGD optimizers.
    """
    if settings.optimizer in ("sgd", "sgdw", "normalized-muon"):
        defaults["learning_rate"] *= SGD_LEARNING_RATE_SCALE
        defaults["weight_decay"] = 0.0
    if not settings.steps:
        defaults["epochs"] = epochs
    return with_defaults(settings, optimizer="adamw", clip_norm=1.0, **defaults)


def compute_row_batch_sizes(
    settings: Settings, row_count: float, device_count: int
) -> dict[str, int]:
    """Return `batch_size` and `micro_batch_size` in rows, for a batch of about `row_count` rows.

    The sizes in `settings` may be in another unit, such as tokens. `device_count` affects only the
    micro-batch size.
    """
    requested_size = settings.batch_size or 1
    if requested_micro_size := settings.micro_batch_size:
        micro_batch_count = math.ceil(requested_size / requested_micro_size)
        if requested_size % min(requested_micro_size, requested_size):
            raise ExemplaxError(
                f"batch_size={requested_size} is not a multiple of "
                f"micro_batch_size={requested_micro_size}. "
                f"Use --batch-size {micro_batch_count * requested_micro_size}."
            )
        micro_batch_size = max(1, round(row_count / micro_batch_count))
        batch_size = micro_batch_count * micro_batch_size
        return {"batch_size": batch_size, "micro_batch_size": micro_batch_size}

    if row_count == requested_size or row_count < 32:
        batch_size = max(1, round(row_count))
    else:
        batch_size = 8 * round(row_count / 8)

    def estimate_device_cost(size: int) -> int:
        return math.ceil(batch_size / (size * device_count)) * (size + MICRO_BATCH_OVERHEAD_ROWS)

    divisors = [size for size in range(1, batch_size + 1) if batch_size % size == 0]
    return {"batch_size": batch_size, "micro_batch_size": min(divisors, key=estimate_device_cost)}
