import arviz as az
import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxprob import bootstrap, calibration, gp, plots
from jaxprob.plots._bins import even_bins


@pytest.fixture
def ax():
    return Figure().subplots()


def extent(band):
    heights = band.get_paths()[0].vertices[:, 1]
    return pytest.approx((heights.min(), heights.max()), abs=1e-3)


@pytest.mark.parametrize("steps", [7, 45, 1000])
def test_every_bin_spans_as_many_points_of_a_grid(steps):
    values = np.repeat(np.arange(steps, dtype=np.float32) / 333, 50)
    assert len(set(np.histogram(values, even_bins(values))[0][:-1])) == 1


def test_constant_values_get_a_bin():
    assert np.histogram(np.ones(9), even_bins(np.ones(9)))[0].sum() == 9


def test_bootstrap_intervals_are_drawn_where_they_lie(ax):
    found = bootstrap.interval(jax.random.key(0), np.arange(50) < 44)
    plots.bootstrap.intervals({r"$\a$": found}, ax=ax).figure.draw_without_rendering()
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], [found.low, found.high])
    span, *bars = plots.bootstrap.replicates(found, ax=Figure().subplots()).patches
    assert span.get_x() == pytest.approx(found.low)
    assert sum(bar.get_height() for bar in bars) > 9900


def test_a_gps_bands_are_its_two_variances(ax):
    posterior = gp.condition(gp.RBF(), [0.0], [0.0], noise_variance=3.0)
    plots.gp.uncertainty_bands([50, 51], posterior.predict([50.0, 51.0]), level=0.95, ax=ax)
    assert [extent(band) for band in ax.collections] == [(-3.92, 3.92), (-1.96, 1.96)]


def test_a_track_takes_a_filters_shapes_and_refuses_several_features(ax):
    plots.statespace.track([[1], [np.nan]], [[0], [0]], np.full((2, 1, 1), 4), level=0.95, ax=ax)
    assert extent(ax.collections[0]) == (-3.92, 3.92)
    with pytest.raises(ValueError, match="one series"):
        plots.statespace.track(np.ones((2, 2)), [0, 0], [1, 1], ax=ax)


def test_regimes_leave_the_scale_to_the_readings(ax):
    plots.statespace.regimes([100, 110, np.nan], np.full((3, 2), 0.5), ax=ax)
    assert 95 < ax.get_ylim()[0] < 100 < 110 < ax.get_ylim()[1] < 115


def test_effects_are_quantiles_under_their_labels(ax):
    draws = np.linspace(0, 1, 101)[None, :, None] + [0, 5]
    tree = az.from_dict({"posterior": {"b": draws}}, dims={"b": ["g"]}, coords={"g": ["x", "y"]})
    plots.posterior.effects(tree, "b", ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "y"]
    np.testing.assert_allclose(ax.collections[0].get_segments()[1][:, 0], [5.05, 5.95])


def test_a_failed_replicate_is_not_averaged_away(ax):
    plots.conformal.coverage_histogram([0.8, 0.9], label="a", ax=ax)
    assert ax.get_legend().texts[1].get_text().endswith("a: mean 0.850")
    with pytest.raises(ValueError, match="row 1"):
        plots.conformal.coverage_histogram([0.9, np.nan], ax=ax)


def test_a_reliability_diagram_fits_in_a_grid_of_plots():
    ax = Figure((9, 9), layout="constrained").subplots(2, 2)[0, 1]
    plots.calibration.reliability_diagram(calibration.reliability_curve([0.2, 0.9], [0, 1]), ax=ax)
    ax.figure.draw_without_rendering()
    assert ax.get_position().width > 0.3
