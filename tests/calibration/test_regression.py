import jax
import numpy as np
import pytest
from scipy import integrate, stats

from jaxprob import calibration

RNG = np.random.default_rng(0)
MEAN, STD = RNG.normal(size=500), RNG.uniform(0.5, 2, 500)
TARGETS, WEIGHTS = RNG.normal(MEAN, STD), RNG.random(500)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_normal_scores_match_scipy_whatever_the_offset(offset):
    forecast, normal = (MEAN + offset, STD, TARGETS + offset), stats.norm(MEAN, STD)
    expected = -np.average(normal.logpdf(TARGETS), weights=WEIGHTS)
    assert calibration.gaussian_nll(*forecast, weights=WEIGHTS) == pytest.approx(expected, 1e-5)
    np.testing.assert_allclose(calibration.gaussian_pit(*forecast), normal.cdf(TARGETS), atol=1e-6)
    first = stats.norm(MEAN[0], STD[0])
    crps = integrate.quad(lambda x: first.cdf(x) ** 2, -30, TARGETS[0])[0]
    crps += integrate.quad(lambda x: first.sf(x) ** 2, TARGETS[0], 30)[0]
    assert calibration.gaussian_crps(*forecast, per_row=True)[0] == pytest.approx(crps, 1e-5)


def test_sample_crps_is_the_fair_pairwise_form():
    samples = RNG.normal(size=(500, 4))
    spread = np.abs(samples[:, None] - samples[..., None]).sum(axis=(1, 2)) / 24
    expected = (np.abs(samples - TARGETS[:, None]).mean(axis=1) - spread).mean()
    assert calibration.sample_crps(samples, TARGETS) == pytest.approx(expected, 1e-5)
    assert jax.jit(calibration.sample_crps)(samples, TARGETS) == pytest.approx(expected, 1e-5)


def test_the_pit_of_counts_is_uniform():
    draws = np.random.default_rng(1).poisson(0.7, (500, 5))
    pit = jax.jit(calibration.sample_pit)(jax.random.key(0), draws[:, 1:], draws[:, 0])
    assert stats.kstest(np.asarray(pit), "uniform").pvalue > 0.05


def test_coverage_takes_infinite_and_empty_intervals():
    covered = calibration.interval_coverage(
        [-np.inf, 3, 4], [np.inf, 3, 2], [3, 3, 3], per_row=True
    )
    assert covered.tolist() == [1, 1, 0]


def test_variance_scaling_minimises_the_nll():
    repaired = calibration.fit_variance(MEAN, STD / 3, TARGETS).predict(STD / 3)
    np.testing.assert_allclose(repaired, STD, rtol=0.1)
    slope = jax.jit(jax.grad(lambda s: calibration.gaussian_nll(MEAN, s * repaired, TARGETS)))(1.0)
    assert slope == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("mean", "std", "message"),
    [
        (MEAN[:, None], STD, "mean must be a number or have shape"),
        (MEAN, 0, "positive"),
        (MEAN * np.nan, 1, "finite"),
    ],
)
def test_bad_forecasts_are_named(mean, std, message):
    with pytest.raises(ValueError, match=message):
        calibration.gaussian_nll(mean, std, TARGETS)
