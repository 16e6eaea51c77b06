import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm
from scipy import stats

from jaxprob import deep, storage

KEY = jax.random.key(0)


def line(weights, x):
    return x @ weights[1:] + weights[0]


@pytest.fixture(scope="module")
def visits():
    """Visits to a doctor in the RAND health insurance experiment."""
    data = sm.datasets.randhie.load_pandas()
    return stats.zscore(data.exog.to_numpy()[::10, :6]), data.endog.to_numpy()[::10]


def test_a_poisson_head_is_statsmodels_glm(visits):
    x, y = visits
    glm = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit()
    theirs = glm.get_prediction(sm.add_constant(x)[::100], which="linear")
    fit = deep.fit_laplace_features(x, y, likelihood="poisson", prior_precision=1e-3)
    np.testing.assert_allclose(fit.output_covariance(x[::100])[:, 0, 0], theirs.var_pred, 0.01)
    found = storage.loads(storage.dumps(fit)).predict(x[::100])
    np.testing.assert_allclose(found.mean, np.exp(theirs.predicted), 0.02)

    start = lambda key: 0.1 * jax.random.normal(key, (7,))  # noqa: E731
    ensemble = deep.fit_ensemble(KEY, line, start, x, y, likelihood="poisson", num_members=2)
    np.testing.assert_allclose(ensemble.params(0), glm.params, atol=0.01)
    found = ensemble.predict(x)
    np.testing.assert_allclose(found.log_prob(y).sum(), glm.llf, 1e-3)
    assert np.mean(found.interval(0.9)[1] == stats.poisson.ppf(0.95, found.mean)) > 0.98
    with pytest.raises(ValueError, match="y must be counts"):
        deep.fit_network(KEY, line, np.zeros(7), x, y - 0.5, likelihood="poisson")


def test_your_own_likelihood_is_statsmodels_negative_binomial(visits):
    x, y = visits
    reference = sm.NegativeBinomial(y, sm.add_constant(x)).fit(disp=0)
    spread = {"alpha": reference.params[-1]}

    def likelihood(outputs):
        return dist.NegativeBinomial2(jnp.exp(outputs), 1 / spread["alpha"])

    network = deep.fit_network(KEY, line, np.zeros(7, "f"), x, y, likelihood=likelihood)
    laplace = deep.fit_laplace(lambda w, x: w * x, np.ones(6), x, y, likelihood=likelihood)
    for fit in network, laplace:
        assert float(fit.predict(x).log_prob(y).sum()) == pytest.approx(reference.llf, abs=3)
    before = network.predict(x).aleatoric
    loaded = storage.loads(storage.dumps(network.detach()))
    with pytest.raises(ValueError, match="likelihood="):
        loaded.attach(line, np.zeros(7, "f")).predict(x)
    spread["alpha"] *= 2
    assert (
        loaded.attach(line, np.zeros(7, "f"), likelihood=likelihood).predict(x).aleatoric > before
    ).all()
    with pytest.raises(ValueError, match=r"distribution of shape \(2019,\); got \(2019, 1\)"):
        deep.fit_network(KEY, line, np.zeros((7, 1)), x, y, likelihood=likelihood)


def test_intervals_cover_under_a_likelihood_of_two_outputs():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4400, 2))
    y = rng.gamma(np.exp(1 + x[:, 0] / 2), np.exp(x[:, 1] / 2))

    def likelihood(outputs):
        return dist.Gamma(jnp.exp(outputs[:, 0]), jnp.exp(outputs[:, 1]))

    options = {"likelihood": likelihood, "num_outputs": 2, "num_samples": 20}
    fit = deep.fit_laplace_features(x[:400], y[:400], **options)
    low, high = fit.predict(x[400:]).interval(0.9)
    assert float(np.mean((low < y[400:]) & (y[400:] < high))) == pytest.approx(0.9, abs=0.025)
