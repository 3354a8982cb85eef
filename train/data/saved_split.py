"""The validation split that a run wrote to `split.csv`, on which it resumes."""

import csv
from pathlib import Path

import numpy as np
from jaxtyping import Int

from ..common.errors import ExemplaxError
from .splits import Mask


def read_split(path: Path, example_count: int) -> tuple[Mask, Int[np.ndarray, "examples"]]:
    """Return which rows of the file `path` are validation examples, and each row's group.

    Raises `ExemplaxError` unless it has `example_count` valid rows.
    """
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = [(row["split"], int(row["group"])) for row in csv.DictReader(file)]
    except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
        raise ExemplaxError(f"Cannot read {path}: {error!r}. Restore it to resume.") from None
    if len(rows) != example_count:
        raise ExemplaxError(
            f"{path} has {len(rows):,} rows, and the data has {example_count:,} readable training "
            "and validation examples. Restore both to resume, or choose another --out."
        )
    splits, groups = zip(*rows, strict=True)
    return np.array(splits) == "valid", np.array(groups)
