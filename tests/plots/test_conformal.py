import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxprob import conformal
from jaxprob.plots import conformal as plots


@pytest.fixture
def ax():
    return Figure().subplots()


def test_missed_targets_are_marked_and_infinite_bounds_reach_the_edge(ax):
    assert plots.intervals([2, 0, 1], [0, 0, -np.inf], [1, 1, 1], [5, 0.5, -3], ax=ax) is ax
    band, _, missed = ax.collections
    assert missed.get_offsets().tolist() == [[2, 5]]
    assert band.get_paths()[0].vertices[:, 1].min() == ax.get_ylim()[0]


def test_coverage_shows_group_names_as_text_beside_the_band(ax):
    observed = conformal.coverage([1, 1, 0, 1], groups=["$x^$", "$x^$", "b", "b"])
    plots.coverage(observed, num_calibration=50, ax=ax).figure.draw_without_rendering()
    assert ax.lines[-1].get_ydata().tolist() == [1, 0.5]
    assert ax.get_xticklabels()[0].get_text() == "$x^$\nn=2"
    assert ax.patches[0].get_y() == conformal.coverage_band(50, 2)[0]


def test_set_sizes_are_shares(ax):
    report = conformal.evaluate_sets([[1, 0], [1, 0], [0, 1], [0, 0]], [0, 0, 0, 0])
    assert [bar.get_height() for bar in plots.set_sizes(report.by_size, ax=ax).patches] == [
        0.25,
        0.75,
    ]


def test_rolling_coverage_skips_missing_steps(ax):
    steps = conformal.StreamStep(np.ones(4), np.array([1, 0, 1, 0]), np.array([1, 0, 1, 1]))
    line = plots.rolling_coverage(steps, window=2, ax=ax).lines[0]
    assert line.get_xydata().tolist() == [[2, 1], [3, 0.5]]
    with pytest.raises(ValueError, match="3 observed steps"):
        plots.rolling_coverage(steps, ax=ax)
