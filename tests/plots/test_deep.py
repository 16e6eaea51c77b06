import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxprob import deep
from jaxprob.plots import deep as plots


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return " | ".join(text.get_text() for text in ax.get_legend().get_texts())


def test_bands_are_drawn_in_order_of_the_input(ax):
    prediction = deep.from_regressions([[3, 1, 2], [5, 1, 2]], np.ones((2, 3)))
    assert plots.uncertainty_bands([[2], [0], [1]], prediction, ax=ax) is ax
    assert ax.lines[0].get_ydata().tolist() == [1, 2, 4]
    total, epistemic = (band.get_paths()[0].vertices[:, 1] for band in ax.collections)
    assert total.max() > epistemic.max() == pytest.approx(4 + 1.645, abs=1e-3)


def test_two_regressions_share_one_band(ax):
    report = deep.evaluate(deep.from_regressions([[0, 0, 0]], [[1, 1, 1]]), [0.1, -1, 3])
    for label in "_first", "$second":
        plots.calibration_curve(report, ax=ax, label=label)
    assert (len(ax.collections), len(ax.lines)) == (1, 2)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), report.coverage)
    assert "_first" in legend(ax)


def test_stated_confidence_gets_a_reliability_diagram(ax):
    plots.calibration_curve(deep.confidence_report([0.9, 0.9], [1, 0]), ax=ax)
    assert "ECE 0.4" in legend(ax)
    assert ax.get_xlabel() == "Confidence in the answer"


def test_the_roc_curve_names_its_figures(ax):
    plots.roc_curve(deep.ood_detection([0.1, 0.4], [0.3, 0.8]), ax=ax)
    assert legend(ax) == "AUROC 0.750, 50% flagged at 95% recall"


def test_the_risk_curve_marks_a_deferral_rule(ax):
    data = [1, 2, 3, 4], [0, 0, 0, 1]
    rule = deep.fit_deferral(*data, 0.1, level=None)
    plots.risk_coverage_curve(deep.risk_coverage(*data), ax=ax, deferral=rule)
    assert ax.lines[-1].get_xydata().tolist() == [[0.75, 0]]
    assert "answers 75% for a target of 10%" in legend(ax)
