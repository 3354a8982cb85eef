"""The layout of charts."""

import numpy as np
import pytest

from exemplax.train.report.charts import MAX_LINE_POINTS, Axis, Chart, Series


@pytest.mark.parametrize("values", [[0.31, 0.97], [5, 5], [0, 0], [-3e-7, 2e-7], [10, 125_000]])
def test_axis_encloses_its_values(values):
    axis = Axis.from_values(np.array(values), 100, 0)
    assert 2 <= len(axis.ticks) <= 7
    assert all(0 <= axis.to_coordinate(value) <= 100 for value in values)


@pytest.mark.parametrize(("labels", "expected"), [((), MAX_LINE_POINTS), (["word"] * 1000, 1000)])
def test_lines_are_downsampled_but_labeled_points_are_not(labels, expected):
    series = Series("", range(1000), range(1000), labels=labels)
    assert len(Chart("", "", [series]).compute_coordinates(series)) == expected
