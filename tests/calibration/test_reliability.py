import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.calibration import calibration_curve

from jaxprob import calibration

RNG = np.random.default_rng(0)
PROBS = RNG.random(100)
OUTCOMES = RNG.random((400, 100)) < PROBS
KEYS = jax.random.split(jax.random.key(0), 400)


def test_the_curve_matches_scikit_learn_with_exact_bands():
    curve = calibration.reliability_curve(PROBS, OUTCOMES[0])
    frequencies, means = calibration_curve(OUTCOMES[0], PROBS, n_bins=15, strategy="uniform")
    np.testing.assert_allclose([curve.frequencies, curve.mean_probs], [frequencies, means], 1e-5)
    counts = np.histogram(PROBS, 15, (0, 1))[0]
    np.testing.assert_array_equal(curve.counts, counts)
    tests = map(stats.binomtest, np.rint(frequencies * counts).astype(int), counts)
    bands = [test.proportion_ci() for test in tests]
    np.testing.assert_allclose(np.c_[curve.low, curve.high], bands, atol=1e-4)


def test_empty_bins_have_no_rows_and_no_figures():
    curve = calibration.reliability_curve(np.repeat([0.4, 0.8], 50), OUTCOMES[0])
    np.testing.assert_array_equal(curve.counts, 50 * np.isin(np.arange(15), [5, 11]))
    np.testing.assert_array_equal(np.isnan(np.asarray(curve.frequencies)), curve.counts == 0)


@pytest.mark.parametrize("probs", [PROBS, PROBS / 300, 1 - PROBS**4, np.full(100, 0.5)])
def test_the_noise_floor_is_the_mean_ece_of_calibrated_forecasts(probs):
    residuals = (np.random.default_rng(1).random((20_000, 100)) < probs) - probs
    simulated = np.abs(residuals @ np.eye(16)[np.ceil(probs * 15).astype(int)]).sum(1).mean() / 100
    floor = calibration.reliability_curve(probs, OUTCOMES[0]).noise_floor
    assert floor == pytest.approx(simulated, rel=0.04)


@jax.jit
def run_tests(probs, outcomes, weights):
    def one(key, labels):
        return calibration.calibration_test(key, probs, labels, weights=weights, num_draws=199)

    return jax.vmap(one)(KEYS, outcomes)


@pytest.mark.parametrize("weights", [np.ones(100), RNG.exponential(size=100)])
def test_the_test_has_its_false_alarm_rate_and_finds_overconfidence(weights):
    honest = run_tests(PROBS, OUTCOMES, weights)
    assert 0.02 < (honest.p_value <= 0.05).mean() < 0.08
    assert honest.noise_floor.mean() == pytest.approx(honest.ece.mean().item(), rel=0.04)
    assert (honest.ece <= honest.noise_limit).mean() == pytest.approx(0.95, abs=0.035)
    sharpened = run_tests(expit(3 * logit(PROBS)), OUTCOMES, weights)
    assert (sharpened.p_value <= 0.05).mean() > 0.85


def test_certain_forecasts_are_rejected_only_when_wrong():
    outcomes = np.tile(OUTCOMES[0], (400, 1))
    outcomes[1, 0] ^= True
    p_values = run_tests(OUTCOMES[0].astype(float), outcomes, np.ones(100)).p_value
    assert (p_values[0], p_values[1]) == pytest.approx((1, 1 / 200))


def test_the_ece_interval_covers_a_true_zero_and_a_true_gap():
    ends = jax.jit(jax.vmap(calibration.ece_interval, (None, 0)))
    low, _ = ends(PROBS, OUTCOMES)
    assert (low == 0).mean() > 0.94
    low, high = ends(PROBS / 4, OUTCOMES)
    assert ((low <= 0.75 * PROBS.mean()) & (0.75 * PROBS.mean() <= high)).mean() > 0.93
    assert (low > 0).mean() > 0.95
