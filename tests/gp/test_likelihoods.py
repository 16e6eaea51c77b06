import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

from jaxprob import deep, gp, storage
from jaxprob.gp._likelihoods import Bernoulli, Poisson, StudentT

rng = np.random.default_rng(0)
X, NEW = rng.uniform(-3, 3, 120), np.linspace(-2.8, 2.8, 200)
GRID = np.linspace(-9, 9, 20001)[:, None]
MASS = stats.norm.pdf(GRID) * (GRID[1] - GRID[0])
MEANS, VARIANCES = np.array([-3, 0.5, 2, 6, 6, 1]), np.array([1, 1e-4, 0.05, 1e-3, 0.5, 3])


def predicted(likelihood):
    with jax.enable_x64(True):
        mean, epistemic, noise = map(np.asarray, likelihood.moments(MEANS, VARIANCES))
    return gp.LatentPrediction(mean, epistemic, epistemic + noise, MEANS, VARIANCES, likelihood)


def negative_binomial(noise):
    return lambda f: stats.nbinom(1 / noise, 1 / (1 + noise * np.exp(f)))


@pytest.mark.parametrize(
    ("likelihood", "given", "y"),
    [
        (StudentT(0.04, 1.0), lambda f: stats.t(3, f, 0.2), [-2, 0.6, 300, 6.1, 4, 0]),
        (Bernoulli(None), lambda f: stats.bernoulli(special.ndtr(f)), [1, 0, 1, 1, 0, 1]),
        (Poisson(0.0), lambda f: stats.poisson(np.exp(f)), [2, 0, 7, 420, 900, 0]),
        (Poisson(1.5), negative_binomial(1.5), [2, 0, 7, 420, 900, 0]),
    ],
)
def test_predictions_are_the_integrals_that_they_claim(likelihood, given, y):
    found, parts = predicted(likelihood), given(MEANS + np.sqrt(VARIANCES) * GRID)

    def mean(values):
        return (MASS * values).sum(0)

    np.testing.assert_allclose(found.mean, mean(parts.mean()), rtol=1e-5)
    np.testing.assert_allclose(found.aleatoric, mean(parts.var()), rtol=1e-3, atol=1e-8)
    np.testing.assert_allclose(found.epistemic, mean((parts.mean() - found.mean) ** 2), 1e-3, 1e-8)
    density = parts.pmf(y) if found.is_discrete else parts.pdf(y)
    np.testing.assert_allclose(found.log_prob(y), np.log(mean(density)), atol=2e-3)
    np.testing.assert_allclose(found.cdf(y), mean(parts.cdf(y)), atol=3e-3)
    for end, share in zip(found.interval(0.9), (0.05, 0.95), strict=True):
        before = end - 1 if found.is_discrete else end
        assert (mean(parts.cdf(before)) < share + 3e-3).all()
        assert (mean(parts.cdf(end)) > share - 3e-3).all()


def test_slipped_decimal_points_do_no_harm():
    clean = 20 + 5 * np.sin(2 * X) + 0.5 * rng.normal(size=120)
    y = clean * np.where(np.arange(120) < 4, 10, 1)

    def error(fitted):
        return np.sqrt(np.mean((fitted.predict(NEW).mean - 20 - 5 * np.sin(2 * NEW)) ** 2))

    robust = gp.fit(X, y, likelihood="student_t")
    assert robust.converged
    assert error(robust) < 1.3 * error(gp.fit(X, clean))
    moved = gp.fit(1e6 * X, 1e-6 * y + 1, likelihood="student_t").predict(1e6 * NEW)
    np.testing.assert_allclose(1e6 * (moved.mean - 1), robust.predict(NEW).mean, atol=0.02)


def test_classes_reach_the_best_gaussian_approximation():
    """The bound is maximised directly, over a mean and a Cholesky factor."""
    x, y = np.linspace(-2, 2, 6), np.array([0, 0, 1, 0, 1, 1])
    root = np.linalg.cholesky(2 * np.exp(-((x[:, None] - x) ** 2) / 2))
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)

    def unpack(free):
        factor = np.zeros((6, 6))
        factor[np.tril_indices(6)] = free[6:]
        return free[:6], factor + np.eye(6)

    def loss(free):
        mean, factor = unpack(free)
        f = root @ mean + nodes[:, None] * np.linalg.norm(root @ factor, axis=1)
        fit = (weights / weights.sum() @ special.log_ndtr((2 * y - 1) * f)).sum()
        spread = np.sum(factor**2) - 6 - 2 * np.log(np.abs(np.diag(factor))).sum()
        return (mean @ mean + spread) / 2 - fit

    best = optimize.minimize(loss, np.zeros(27))
    options = {"fixed": ["lengthscale", "variance"], "prior_mean": 0}
    fitted = gp.fit(x, y == 1, gp.RBF(1.0, 2.0), likelihood="bernoulli", **options)
    mean, factor = unpack(best.x)
    assert fitted.log_likelihood == pytest.approx(-best.fun, abs=2e-3)
    np.testing.assert_allclose(fitted.predict(x).link_mean, root @ mean, atol=0.01)
    covariance = root @ factor @ factor.T @ root.T
    np.testing.assert_allclose(fitted.posterior.covariance(x), covariance, atol=0.01)


@pytest.mark.parametrize("dispersion", [0, 0.4])
def test_counts_recover_their_rate_and_their_spread(dispersion):
    def draw(x):
        factor = rng.gamma(1 / dispersion, dispersion, len(x)) if dispersion else 1
        return rng.poisson(np.exp(2 + 2 * np.sin(x)) * factor)

    fitted = storage.loads(storage.dumps(gp.fit(X, draw(X), likelihood="poisson")))
    assert fitted.converged
    assert fitted.posterior.noise_variance == pytest.approx(dispersion, abs=0.02 + dispersion / 3)
    found = fitted.predict(NEW)
    assert np.abs(np.log(found.mean) - 2 - 2 * np.sin(NEW)).mean() < 0.2
    assert deep.evaluate(found, draw(NEW)).calibration_error < 0.07


def test_classes_under_jit_in_float32():
    y = (rng.random(120) < special.ndtr(2 * np.sin(X))).astype(np.float32)
    found = jax.jit(lambda y: gp.fit(X, y, likelihood="bernoulli").predict(NEW).mean)(y)
    assert np.abs(found - special.ndtr(2 * np.sin(NEW))).mean() < 0.08


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        ([0, 1, 2], {"likelihood": "bernoulli"}, "0 or 1.*row 2"),
        ([0, 1.5, -1], {"likelihood": "poisson"}, "whole numbers.*row 1, 2"),
        ([0, 1, 2], {"likelihood": "normal"}, "one of"),
        ([0, 1, 2], {"likelihood": "student_t", "dof": 2}, "above 2"),
        ([0, 1, 1], {"likelihood": "bernoulli", "noise_variance": 1}, "no noise_variance"),
        ([0, 1, 2], {"fixed": "lengthscale"}, "gives values only for"),
    ],
)
def test_bad_input_is_refused(y, options, cause):
    with pytest.raises(ValueError, match=cause):
        gp.fit([1, 2, 3], y, **options)
