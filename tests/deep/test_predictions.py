import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxprob import calibration, conformal, deep

rng = np.random.default_rng(0)
MEANS, STDS = rng.normal(size=(3, 6)), rng.uniform(0.3, 2, (3, 6))
LOGITS, Y = 3 * rng.normal(size=(4, 6, 3)), rng.normal(size=6)


@pytest.mark.parametrize("dof", [None, 4.0])
def test_a_mixture_matches_scipy(dof):
    mixed = deep.from_regressions(MEANS, STDS).replace(dof=dof)
    parts = stats.t(dof or np.inf, MEANS, STDS)
    np.testing.assert_allclose(mixed.log_prob(Y), np.log(parts.pdf(Y).mean(0)), atol=1e-5)
    np.testing.assert_allclose(mixed.cdf(Y), parts.cdf(Y).mean(0), atol=1e-5)
    for end, prob in zip(mixed.interval(0.9), (0.05, 0.95), strict=True):
        np.testing.assert_allclose(parts.cdf(end).mean(0), prob, atol=1e-4)


def test_the_variances_add_up_to_that_of_the_draws():
    mixed = deep.from_regressions(MEANS, STDS)
    np.testing.assert_allclose(mixed.epistemic, MEANS.var(0))
    draws = mixed.sample(jax.random.key(0), 20_000)
    np.testing.assert_allclose(draws.var(axis=1), mixed.variance, rtol=0.05)


def test_a_large_offset_changes_no_density():
    shifted = deep.from_regressions(MEANS + 1e9, STDS).log_prob(Y + 1e9)
    np.testing.assert_allclose(shifted, deep.from_regressions(MEANS, STDS).log_prob(Y), atol=1e-4)


def test_a_column_of_targets_does_not_broadcast():
    mixed = deep.from_regressions(MEANS, STDS)
    assert mixed.log_prob(Y[:, None]).shape == (6,)
    with pytest.raises(ValueError, match="one value a row"):
        mixed.log_prob(Y[:5])


def test_entropies_match_scipy(dtype):
    mixed, probs = deep.from_logits(LOGITS.astype(dtype)), special.softmax(LOGITS, axis=2)
    np.testing.assert_allclose(mixed.probs, probs.mean(0), atol=1e-6)
    np.testing.assert_allclose(mixed.entropy, stats.entropy(probs.mean(0), axis=1), atol=1e-5)
    divergences = stats.entropy(probs, probs.mean(0), axis=2)
    np.testing.assert_allclose(mixed.mutual_information, divergences.mean(0), atol=1e-5)


def test_extreme_logits_keep_their_log_probability():
    mixed = deep.from_logits([[[800, 0, -np.inf]], [[900, 0, -np.inf]]])
    np.testing.assert_allclose(mixed.log_probs[0], [0, -800 - np.log(2), -np.inf], atol=1e-3)
    assert mixed.entropy[0] == 0


def test_bad_values_raise_or_give_nan_when_traced():
    bad = np.where(np.arange(6)[:, None] == 2, np.nan, LOGITS)
    with pytest.raises(ValueError, match="row 2"):
        deep.from_logits(bad)
    with pytest.raises(ValueError, match="stds positive"):
        deep.from_regressions(MEANS, -STDS)
    assert np.isnan(jax.jit(deep.from_regressions)(MEANS, -STDS).variance).all()
    with pytest.raises(ValueError, match="from 0 to 2"):
        deep.from_logits(LOGITS).log_prob([0, 1, 2, 3, 0, 0])


def test_regression_report_tells_honest_from_overconfident():
    y, mean = np.random.default_rng(1).normal(size=4000), np.zeros((1, 4000))
    honest, narrow = (deep.evaluate(deep.from_regressions(mean, mean + s), y) for s in (1, 0.5))
    assert honest.calibration_error < 0.015
    assert honest.nll == pytest.approx(-stats.norm.logpdf(y).mean(), abs=1e-5)
    assert honest.rmse == pytest.approx(np.sqrt(np.mean(y**2)))
    expected = 2 * stats.norm.cdf(0.5 * stats.norm.ppf((1 + narrow.levels) / 2)) - 1
    np.testing.assert_allclose(narrow.coverage, expected, atol=0.02)


def test_predictions_feed_calibration_and_conformal():
    draws = np.random.default_rng(2)
    honest = draws.normal(0, 1.5, (2000, 3))
    labels = (honest + draws.gumbel(size=honest.shape)).argmax(axis=1)
    sharp = deep.from_logits(2 * honest[None])
    assert calibration.fit_temperature(sharp.log_probs, labels).temperature == pytest.approx(2, 0.1)
    sets = conformal.fit_sets(sharp.probs, labels).predict(sharp.probs)
    assert sets[np.arange(2000), labels].mean() == pytest.approx(0.9, abs=0.005)
    report = deep.evaluate(sharp, labels)
    assert report.nll == pytest.approx(float(calibration.log_loss(sharp.probs, labels)), abs=1e-4)
    assert report.ece > 0.1
