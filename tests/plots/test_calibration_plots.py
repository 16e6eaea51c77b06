import io

import numpy as np
from matplotlib.figure import Figure

from jaxprob import calibration
from jaxprob.plots.calibration import reliability_diagram

RNG = np.random.default_rng(0)
PROBS = RNG.random(100)
LABELS = RNG.random(100) < PROBS


def test_points_counts_and_names_are_drawn_as_given():
    curve, ax = calibration.reliability_curve(PROBS, LABELS), Figure().subplots()
    assert reliability_diagram(curve, ax=ax, label=r"_a $\b$") is ax
    reliability_diagram(curve, ax=ax, label="b")
    np.testing.assert_allclose(
        ax.lines[1].get_data(), [curve.mean_probs, curve.frequencies], atol=1e-9
    )
    assert [text.get_text() for text in ax.texts] == list(map(str, curve.counts))
    assert len(ax.get_legend().get_texts()) == 2
    ax.figure.savefig(io.BytesIO(), format="svg")  # Would fail if the name were read as mathtext.


def test_on_log_axes_a_bin_without_events_is_still_shown():
    edges = np.r_[0, np.logspace(-7, 0, 15)]
    curve = calibration.reliability_curve(PROBS**4, LABELS, bins=edges)
    ax = reliability_diagram(curve, ax=Figure().subplots(), log=True)
    assert ax.get_xscale() == ax.get_yscale() == "log"
    assert len(ax.lines[2].get_xdata()) == (curve.frequencies == 0).sum() > 0
