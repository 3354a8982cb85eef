"""The options and the result of `explain`, which every kind of model shares."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...train.common.errors import ExemplaxError, create_unknown_name_error
from ...train.common.progress import log_info
from ...train.config.parsing import parse_settings
from ...train.data.text.examples import Text
from ...train.data.text.pairs import read_sources
from ...train.report.page import Section
from ...train.tasks.predictor import RawInputs

MAX_EXPLAINED_INPUTS = 20  # each gets its own section


@dataclass
class Explanation:
    """The result of `explain`.

    Attributes:
        sections: The content of the page.
        arrays: The values behind it, named `METHOD` or `METHOD/INPUT`, with inputs counted from 0.
    """

    sections: list[Section] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class ExplainOptions:
    """The arguments of `explain`, with its settings split into `reading` and `decoding`."""

    methods: tuple[str, ...] = ()
    layer: str | None = None
    label: str | None = None
    units: tuple[int, ...] = ()
    reading: Mapping[str, object] = field(default_factory=dict)
    decoding: Mapping[str, object] = field(default_factory=dict)

    def select_methods(self, applicable: Collection[str]) -> Collection[str]:
        """Return the requested methods, which must be in `applicable`, or else all of those."""
        if not applicable:
            raise ExemplaxError(
                "This model has no attention and no label for a whole text to explain."
            )
        for method in self.methods:
            if method not in applicable:
                raise create_unknown_name_error("method for this model", method, applicable)
        return self.methods or applicable

    def select_layer(self, layers: Sequence[str], default: str = "") -> str:
        """Return the requested layer, which must be in `layers`, or else `default`."""
        if self.layer is not None and self.layer not in layers:
            hint = f"Choose from: {', '.join(layers)}." if layers else "None can be selected here."
            raise ExemplaxError(f"Unknown layer {self.layer!r}. {hint}")
        return self.layer or default

    def select_label_index(self, labels: Sequence[str], predicted_index: int = 0) -> int:
        """Return the index of the requested label in `labels`, or else `predicted_index`."""
        if self.label is None:
            return predicted_index
        if self.label not in labels:
            raise create_unknown_name_error("label", self.label, labels)
        return labels.index(self.label)

    def read_lines(self, inputs: RawInputs) -> Iterator[Text]:
        """Yield the strings in `inputs`, the lines of its files and a column of its tables."""
        return read_sources(inputs, parse_settings(self.reading).read_options)


def limit_inputs[T](inputs: list[T]) -> list[T]:
    """Return the first `MAX_EXPLAINED_INPUTS` of `inputs`. Raises if there are none."""
    if not inputs:
        raise ExemplaxError("There is nothing to explain. Give readable files, or --text.")
    if len(inputs) > MAX_EXPLAINED_INPUTS:
        log_info(
            f"Explaining the first {MAX_EXPLAINED_INPUTS} of {len(inputs):,} inputs individually."
        )
    return inputs[:MAX_EXPLAINED_INPUTS]
