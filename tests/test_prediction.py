import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from jaxprob import conformal, deep, gp, inference, models, plots, storage

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, 30)
Y = 2 * X + 0.5 * rng.normal(size=30)
SLOPES = rng.normal(2, 0.1, 200)


def predicted(family, y=None, offset=0.0):
    def line(x, y):
        slope = numpyro.sample("slope", dist.Normal(0, 5))
        numpyro.sample("y", family(offset + slope * x), obs=y)

    fit = az.from_dict({"posterior": {"slope": SLOPES[None].astype(np.float32)}})
    return inference.predict(line, X, y, posterior=fit, site="y")


def from_gp():
    found = gp.condition(gp.RBF(), X[:10], Y[:10], noise_variance=0.25).predict(X)
    return found, stats.norm(found.mean[None], found.std)


def from_linear():
    found = models.fit_linear_regression(X[:8], Y[:8]).predict(X)
    return found, stats.t(7, found.mean[None], found.std * np.sqrt(5 / 7))


def from_deep():
    means = SLOPES[:5, None] * X
    return deep.from_regressions(means, np.full_like(means, 0.5)), stats.norm(means, 0.5)


def from_inference():
    return predicted(lambda mean: dist.StudentT(4, mean, 0.5)), stats.t(4, SLOPES[:, None] * X, 0.5)


@pytest.mark.parametrize("source", [from_gp, from_linear, from_deep, from_inference])
def test_every_regressor_answers_as_scipy_and_goes_everywhere(source):
    found, parts = source()
    np.testing.assert_allclose(found.mean, parts.mean().mean(0), atol=1e-4)
    variance = parts.var().mean(0) + parts.mean().var(0)
    np.testing.assert_allclose(found.aleatoric + found.epistemic, variance, rtol=1e-3)
    logs = np.log(parts.pdf(Y).mean(0))
    np.testing.assert_allclose(found.log_prob(Y), logs, atol=1e-3)
    for end, share in zip(found.interval(0.8), (0.1, 0.9), strict=True):
        np.testing.assert_allclose(parts.cdf(end).mean(0), share, atol=1e-3)
    assert deep.evaluate(found, Y).nll == pytest.approx(-logs.mean(), abs=1e-3)
    by_hand = conformal.fit_intervals(found.mean, Y, scale=found.std)
    np.testing.assert_allclose(
        conformal.fit_intervals(found, Y).predict(found),
        by_hand.predict(found.mean, scale=found.std),
    )
    band = plots.gp.uncertainty_bands(X, found, level=0.8).collections[0].get_paths()[0]
    assert band.vertices[:, 1].max() == pytest.approx(np.max(found.interval(0.8)[1]))


def test_counts_have_whole_intervals_and_honest_coverage():
    counts = rng.poisson(np.exp(X))
    found = predicted(lambda mean: dist.Poisson(jax.numpy.exp(mean / 2)))
    parts = stats.poisson(np.exp(SLOPES[:, None] * X / 2))
    table = np.array([parts.cdf(k).mean(0) for k in range(40)])
    np.testing.assert_array_equal(found.interval(0.9), [(table < p).sum(0) for p in (0.05, 0.95)])
    np.testing.assert_allclose(found.log_prob(counts), np.log(parts.pmf(counts).mean(0)), atol=1e-4)
    tops, bottoms = parts.cdf(counts).mean(0), parts.cdf(counts - 1).mean(0)
    randomised = rng.uniform(bottoms, tops, (4000, 30))
    report = deep.evaluate(found, counts)
    expected = [np.mean(np.abs(randomised - 0.5) <= level / 2) for level in report.levels]
    np.testing.assert_allclose(report.coverage, expected, atol=0.01)


def test_intervals_need_no_moments_and_no_formula():
    low, _ = predicted(lambda mean: dist.Cauchy(mean)).interval(0.99)
    np.testing.assert_allclose(stats.cauchy(SLOPES[:, None] * X).cdf(low).mean(0), 0.005, rtol=0.01)
    middle = predicted(lambda mean: dist.Binomial(100, logits=mean / 4)).quantile(0.5)
    np.testing.assert_allclose(middle, 100 / (1 + np.exp(-X / 2)), atol=2)


def test_given_observations_are_scored_and_saved():
    found = predicted(dist.Normal, Y + 1e9, offset=np.full(30, 1e9))
    expected = np.log(stats.norm(SLOPES[:, None] * X).pdf(Y).mean(0))
    np.testing.assert_allclose(found.log_prob, expected, atol=1e-4)
    np.testing.assert_allclose(found.log_prob(Y + 1e9), expected, atol=1e-4)
    assert type(np.exp(found.log_prob)) is np.ndarray
    loaded = storage.loads(storage.dumps(found))
    np.testing.assert_array_equal(loaded.log_prob, found.scores)
    with pytest.raises(ValueError, match="call predict again"):
        loaded.interval()
