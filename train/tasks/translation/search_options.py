"""The keywords that control a translator's search, with their valid ranges."""

from dataclasses import dataclass

from ....models.text.sampling import Sampling
from ...common.errors import ExemplaxError
from ...config.settings import BeamSize, LengthPenalty
from ..text.sampling_options import SamplingOptions


@dataclass(frozen=True)
class SearchOptions(SamplingOptions):
    """How to decode. An option that is None takes the value in the model's card.

    Attributes:
        beam: The beam width.
        length_penalty: The exponent of the length penalty.
        n_best: The number of candidates to return.
        sample: Whether to sample one hypothesis instead of searching.
        lines_before: The index of the first line. A sample depends on `seed` and on that index.
        prefix: The text that selects a T5's task.
    """

    beam: BeamSize | None = None
    length_penalty: LengthPenalty | None = None
    n_best: BeamSize = 1
    sample: bool = False
    first_line_index: int = 0
    prefix: str | None = None

    def __post_init__(self) -> None:
        if self.sample and max(self.beam or 1, self.n_best) > 1:
            raise ExemplaxError("--sample draws one hypothesis. Drop --beam and --n-best.")
        if not self.sample and self.sampling != Sampling():
            raise ExemplaxError("--temperature, --top-k and --top-p need --sample.")
        if self.beam and self.n_best > self.beam:
            raise ExemplaxError(
                f"--n-best {self.n_best} needs a --beam at least as wide; got {self.beam}."
            )
