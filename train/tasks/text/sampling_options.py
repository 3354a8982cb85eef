"""The keywords that control sampling, with their valid ranges."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

from msgspec import Meta

from ....models.text.sampling import Sampling
from ...config.parsing import parse_dataclass
from ...config.settings import NonNegative, Seed


@dataclass(frozen=True)
class SamplingOptions:
    """The fields of `Sampling`, and the random seed."""

    temperature: NonNegative = 1.0
    top_k: Annotated[int, Meta(ge=0)] = 0
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    seed: Seed = 0

    @classmethod
    def parse(cls, keywords: Mapping[str, object]) -> Self:
        """Return the options in `keywords`. Raises `ExemplaxError` for a bad name or value."""
        return parse_dataclass(cls, dict(keywords))

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_k, self.top_p)
