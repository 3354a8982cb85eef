"""What an experiment receives and returns."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # listing the experiments must not import NumPy
    from ...train.report.page import Block

type Overrides = dict[str, Any]  # keywords of `fit` or `finetune`


class ExperimentConfig(NamedTuple):
    """The arguments of `run_experiment`.

    Attributes:
        quick: Run at a small size, at which results that need training are not comparable.
        scratch_directory: A temporary directory for runs.
        data_directory: The value of `--data-dir`.
    """

    quick: bool
    scratch_directory: Path
    data_directory: Path | None

    def find_data(self, *patterns: str) -> Path | None:
        """Return the first path under `data_directory` whose name matches one of `patterns`."""
        if self.data_directory is None:
            return None
        paths = [path for pattern in patterns for path in self.data_directory.rglob(pattern)]
        return min(paths, default=None)


class Claim(NamedTuple):
    """A published statement, and what the experiment measured.

    Attributes:
        statement: What is claimed.
        published: The published value.
        measured: The measured value.
        holds: Whether they agree, or None if the conditions are not those of the claim.
    """

    statement: str
    published: str
    measured: str
    holds: bool | None

    def format_row(self) -> list[str]:
        """Return the claim's cells in a table, with the verdict last."""
        if self.holds is None:
            verdict = "not comparable"
        else:
            verdict = "agrees" if self.holds else "disagrees"
        return [self.statement, self.published, self.measured, verdict]


class ExperimentResult(NamedTuple):
    claims: Sequence[Claim]
    figures: Sequence[Block]
