"""Rules that map the names of Exemplax weights to the names of checkpoint tensors."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .layouts import KernelLayout, Layout

# A layer of a `StagedClassifier`. The groups are the stage, from 1, and the layer, from 0.
STAGE_LAYER_PATTERN = r"stage(\d)\.layers\.(\d+)"

# The PyTorch name of each variable of a layer.
_VARIABLE_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


class NameRule(NamedTuple):
    """The checkpoint's name for the layers that match a pattern.

    Attributes:
        pattern: A regular expression for a layer's path, without a variable such as `.kernel`.
            For a variable that is not in `_VARIABLE_NAMES`, it matches the whole path.
        external: The layer's name in the checkpoint, which may refer to the groups of `pattern`.
            Several names are separate layers there, which Exemplax concatenates along the output
            axis. A function gets the groups, with digits as integers, and returns either form.
        layout: The conversion of every variable but the bias. By default a kernel has
            `KernelLayout`, and other variables are unchanged.
    """

    pattern: str
    external: str | Sequence[str] | Callable[..., str | Sequence[str]]
    layout: Layout | None = None


class TensorMapping(NamedTuple):
    """The checkpoint tensors that hold equal parts of one weight, and their layout."""

    names: list[str]
    layout: Layout


def map_weight_name(name: str, rules: Sequence[NameRule]) -> TensorMapping:
    """Return the tensors for the weight `name`, by the first of `rules` that matches.

    A weight that no rule matches keeps its name, so that import reports it as missing.
    """
    layer, _, variable = name.rpartition(".")
    if variable in _VARIABLE_NAMES:
        suffix = f".{_VARIABLE_NAMES[variable]}"
    else:
        layer, suffix = name, ""
    layout = KernelLayout() if variable == "kernel" else Layout()
    for rule in rules:
        match = re.fullmatch(rule.pattern, layer)
        if not match:
            continue
        if rule.layout and variable != "bias":
            layout = rule.layout
        if isinstance(rule.external, Sequence):
            templates = rule.external
        else:
            templates = rule.external(*map(_parse_group, match.groups()))
        if isinstance(templates, str):
            templates = [templates]
        return TensorMapping([match.expand(template) + suffix for template in templates], layout)
    return TensorMapping([name], layout)


def _parse_group(group: str | None) -> int | str | None:
    return int(group) if group and group.isdigit() else group
