"""Exemplax's side of the GPU benchmark's step rows: gpu_jobs.py JOB JSON_ARGUMENTS."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from ...train import Run, finetune, fit, pack
from ...train.data.sources.items import Data
from ...train.engine import plan
from ...train.report.run import read_log
from ...train.tasks.images import plan as image_plan
from .peers.rates import wait_for_start
from .processes import run_requested_job

Result = dict[str, float]


def get_logged_intervals(run_directory: Path) -> list[tuple[int, float]]:
    """Return the step count and seconds of each log row, without compilation and validation."""
    rows = [row for row in read_log(run_directory) if "steps_per_second" in row]
    step_counts = np.diff([0, *(row["step"] for row in rows)]).tolist()
    return [
        (step_count, step_count / row["steps_per_second"])
        for step_count, row in zip(step_counts, rows, strict=True)
    ]


def measure_plan(train: Callable[..., Run], data: Data, **settings: Any) -> plan.Plan:
    """Call `train` as a dry run, which pauses between compiling the step and timing it.

    Until it runs, a step holds no memory for activations, so many processes can wait at once.
    """
    measure_rate = plan.measure_rate

    def measure_rate_after_start(work: Callable[[], float]) -> float:
        wait_for_start()
        return measure_rate(work)

    # The image plan's own rates are of validation, which would be one more compilation.
    with (
        patch.object(image_plan, "measure_rate", return_value=1.0),
        patch.object(plan, "measure_rate", measure_rate_after_start),
    ):
        measured_plan = train(data, dry_run=True, **settings).plan
    assert measured_plan
    return measured_plan


def measure_image_step(size: int, class_count: int, **settings: Any) -> Result:
    """Time a step on random images of `size` pixels, one for each of `class_count` classes."""
    pixels = np.random.default_rng(0).integers(0, 256, (class_count, size, size, 3), np.uint8)
    data = [(image, label) for label, image in enumerate(pixels)]
    settings |= {"image_size": size, "stream": True, "augment": {"crop": 1.0, "flip": False}}
    return {"per_second": measure_plan(fit, data, **settings).model_rate}


def measure_text_step(length: int, is_classifier: bool, **settings: Any) -> Result:
    """Time a step on rows of `length` tokens. Each word is a token, and a classifier adds two."""
    shape = (16 * settings["batch_size"], length - 2)
    words = np.random.default_rng(0).choice(["the", "a", "of", "and", "to", "is"], shape)
    texts = [" ".join(row) for row in words]
    if not is_classifier:
        measured_plan = measure_plan(finetune, texts, task="lm", context=length, **settings)
        return {"per_second": measured_plan.model_rate}
    data = [(text, str(index % 2)) for index, text in enumerate(texts)]
    measured_plan = measure_plan(finetune, data, strategy="all", context=length, **settings)
    return {"per_second": measured_plan.model_rate * length}


def measure_pack(photos: str, out: str, raw: bool, **settings: Any) -> Result:
    """Time the bare step, and then a streamed run of the same program, after its first third."""
    pack_directory = pack(photos, out=Path(out, "pack"), raw=raw)
    run_directory = Path(out, "run")
    measured_plan = measure_plan(fit, pack_directory, **settings)
    fit(pack_directory, out=run_directory, **settings)
    intervals = get_logged_intervals(run_directory)
    step_count, seconds = np.sum(intervals[len(intervals) // 3 :], axis=0)
    return {
        "streamed": float(measured_plan.batch_size * step_count / seconds),
        "bare": measured_plan.model_rate,
        "loader": measured_plan.loader_rate,
    }


if __name__ == "__main__":
    run_requested_job(measure_image_step, measure_text_step, measure_pack)
