"""The layout of line and scatter charts. `page.html` renders them as SVG, so labels stay text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

MAX_LINE_POINTS = 300  # a longer line is downsampled by averaging
TICK_INTERVAL_COUNT = 5
MARGIN_LEFT = 52  # in SVG units, as are the next three
MARGIN_RIGHT = 22
MARGIN_TOP = 10
MARGIN_BOTTOM = 40


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]
    dashed: bool = False
    labels: Sequence[str] = ()  # one for each point; with these it is a scatter plot


class Axis(NamedTuple):
    """A linear map from `ticks[0]` and `ticks[-1]` to the SVG coordinates `start` and `stop`."""

    ticks: list[float]
    start: float
    stop: float

    @classmethod
    def from_values(cls, values: Float[np.ndarray, "points"], start: float, stop: float) -> Axis:
        """Return an axis with about five round ticks that enclose `values`."""
        low, high = float(values.min()), float(values.max())
        span = high - low
        if span <= 1e-6 * abs(high):  # the values are constant
            span = abs(high) or 1.0
        min_step = span / TICK_INTERVAL_COUNT
        unit = 10.0 ** math.floor(math.log10(min_step))
        step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= min_step)
        first = math.floor(low / step + 1e-9)
        last = max(first + 1, math.ceil(high / step - 1e-9))
        return cls([index * step for index in range(first, last + 1)], start, stop)

    def to_coordinate(self, value: float) -> float:
        """Return the SVG coordinate of the data `value`."""
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + fraction * (self.stop - self.start), 1)


@dataclass(frozen=True)
class Chart:
    """One or more `series` on shared axes. `width` and `height` are in SVG units."""

    macro: ClassVar[str] = "chart"  # in page.html

    title: str
    x_label: str
    series: Sequence[Series]
    width: int = 400
    height: int = 250

    @cached_property
    def axes(self) -> tuple[Axis, Axis]:
        """The x axis and the y axis."""
        x, y = np.concatenate([_downsample_points(series) for series in self.series]).T
        return (
            Axis.from_values(x, MARGIN_LEFT, self.width - MARGIN_RIGHT),
            Axis.from_values(y, self.height - MARGIN_BOTTOM, MARGIN_TOP),
        )

    def compute_coordinates(self, series: Series) -> list[tuple[float, float]]:
        """Return the SVG coordinates of the points of `series`."""
        x_axis, y_axis = self.axes
        points = _downsample_points(series).tolist()
        return [(x_axis.to_coordinate(x), y_axis.to_coordinate(y)) for x, y in points]


def _downsample_points(series: Series) -> Float[np.ndarray, "points 2"]:
    points = np.array([series.x, series.y], float).T
    if series.labels or len(points) <= MAX_LINE_POINTS:
        return points
    return np.array([chunk.mean(0) for chunk in np.array_split(points, MAX_LINE_POINTS)])
