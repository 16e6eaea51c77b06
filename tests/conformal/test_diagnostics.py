import numpy as np
import pytest
from scipy import stats

from jaxprob import conformal


@pytest.mark.parametrize("hits", [0, 17, 20])
def test_the_coverage_interval_is_wilsons(hits):
    result = conformal.coverage(np.arange(20) < hits, level=0.9)
    expected = stats.binomtest(hits, 20).proportion_ci(0.9, "wilson")
    np.testing.assert_allclose([result.low, result.high], expected, atol=1e-6)


def test_the_band_matches_simulated_splits():
    scores = np.random.default_rng(0).random((20_000, 150))
    rates = (scores[:, 50:] <= np.sort(scores[:, :50])[:, [45]]).mean(axis=1)
    band = conformal.coverage_band(50, 100)
    np.testing.assert_allclose(band, np.quantile(rates, [0.025, 0.975]), atol=0.011)
    assert conformal.coverage_band(5, 100) == (1, 1)


def test_interval_measures_by_hand():
    lower, upper = np.array([[0, 0, 0, np.nan], [0, 0, 0, 0]]), np.array([[2] * 4, [4] * 4])
    options = {"groups": list("aabb"), "mask": [1, 1, 1, 0]}
    report = conformal.evaluate_intervals(lower, upper, [1, 3, -2, 0], [0.5, 0.1], **options)
    np.testing.assert_allclose(report.coverage.rate, [1 / 3, 2 / 3])
    np.testing.assert_allclose(report.width, [2, 4])
    np.testing.assert_allclose(report.interval_score, [2 + 4 * 3 / 3, 4 + 20 * 2 / 3])
    np.testing.assert_allclose(report.by_group.rate, [[0.5, 0], [1, 0]])


def test_infinite_and_empty_intervals():
    report = conformal.evaluate_intervals([-np.inf], [np.inf], [3])
    assert (report.coverage.rate, report.width, report.infinite_rate) == (1, np.inf, 1)
    report = conformal.evaluate_intervals([np.inf], [-np.inf], [3])
    assert (report.coverage.rate, report.width) == (0, 0)


def test_set_measures_by_hand():
    report = conformal.evaluate_sets(
        [[1, 0], [1, 0], [1, 1], [0, 0]], list("yxxy"), classes=["y", "x"]
    )
    assert (report.coverage.rate, report.size, report.empty_rate) == (0.5, 1, 0.25)
    assert report.by_size.rate.tolist() == [0, 0.5, 1]
    assert report.by_size.count.tolist() == [1, 2, 1]
    assert (report.by_class.groups, report.by_class.count.tolist()) == (("y", "x"), [2, 2])


def test_columns_never_broadcast_against_targets():
    with pytest.raises(ValueError, match="rows must match"):
        conformal.evaluate_intervals(np.zeros((5, 1)), np.ones((5, 1)), np.zeros(5))
