import jax
import numpy as np
import pytest
from scipy import stats

from jaxprob import gp

rng = np.random.default_rng(0)
NEW = np.linspace(0, 10, 7)


def rbf(a, b):
    return 2 * np.exp(-((a[:, None] - b) ** 2) / (2 * 1.5**2))


@pytest.fixture(scope="module")
def small():
    x, noise = rng.uniform(0, 10, 200), rng.uniform(0.05, 0.2, 200)
    y = np.sin(x) + np.sqrt(noise) * rng.normal(size=200)
    known = {"noise_variance": noise, "prior_mean": 0, "fixed": ["lengthscale", "variance"]}
    return x, y, noise, gp.fit(x, y, gp.RBF(1.5, 2.0), sparse=True, num_inducing=6, **known)


def test_equals_titsias_formulas(small):
    x, y, noise, fitted = small
    z = fitted.posterior.x[:, 0]
    low_rank = rbf(x, z) @ np.linalg.solve(rbf(z, z), rbf(z, x))
    bound = stats.multivariate_normal(cov=low_rank + np.diag(noise)).logpdf(y)
    bound -= np.sum((2 - np.diag(low_rank)) / noise) / 2
    assert fitted.log_likelihood == pytest.approx(bound, rel=1e-4)
    inner = np.linalg.inv(rbf(z, z) + rbf(z, x) / noise @ rbf(x, z))
    found = fitted.predict(NEW)
    np.testing.assert_allclose(found.mean, rbf(NEW, z) @ inner @ rbf(z, x) @ (y / noise), atol=1e-4)
    covariance = rbf(NEW, NEW) + rbf(NEW, z) @ (inner - np.linalg.inv(rbf(z, z))) @ rbf(z, NEW)
    np.testing.assert_allclose(fitted.posterior.covariance(NEW), covariance, atol=1e-4)
    np.testing.assert_allclose(found.epistemic, np.diag(covariance), atol=1e-4)


def test_paths_have_the_posteriors_moments(small):
    posterior = small[-1].posterior
    keys = jax.random.split(jax.random.key(0), 3000)
    points = np.append(NEW, posterior.x[0])
    paths = jax.vmap(lambda key: posterior.sample_path(key, num_features=64)(points))(keys)
    found = posterior.predict(points)
    np.testing.assert_allclose((paths.mean(0) - found.mean) / found.epistemic**0.5, 0, atol=0.08)
    np.testing.assert_allclose(paths.var(0), found.epistemic, rtol=0.15)


def test_many_sorted_rows_with_gaps_go_sparse_unasked():
    x = np.sort(rng.uniform(0, 10, 30_001))
    y = np.sin(3 * x) + 0.3 * rng.normal(size=len(x))
    y[::3] = np.nan
    fitted = gp.fit(x, y, mask=y == y, num_inducing=40)
    assert isinstance(fitted.posterior, gp.SparsePosterior)
    assert fitted.converged
    assert fitted.posterior.noise_variance == pytest.approx(0.09, rel=0.1)
    assert np.std(fitted.predict(x).mean - np.sin(3 * x)) < 0.03
