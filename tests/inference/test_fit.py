import time
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats

from jaxprob import inference


def line(x, y=None):
    with numpyro.plate("term", 2):
        weights = numpyro.sample("weights", dist.Normal(0.0, 1e3))
    numpyro.deterministic("total", weights.sum())
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.Normal(x @ weights, 1.0), obs=y)


def problem(seed=0, rows=200):
    """Strongly correlated weights, 100,000 times apart in scale, and their exact posterior."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.full(rows, 1e-2), 1e3 * rng.normal(5, 1, rows)])
    y = x @ [300, 2e-3] + rng.normal(size=rows)
    covariance = np.linalg.inv(x.T @ x + 1e-6 * np.eye(2))
    return x, y, covariance @ x.T @ y, covariance


def assert_posterior(tree, mean, covariance, tolerance):
    white = (tree.posterior["weights"].to_numpy().reshape(-1, 2) - mean) @ np.linalg.inv(
        np.linalg.cholesky(covariance)
    ).T
    np.testing.assert_allclose(white.mean(0), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(white.T), np.eye(2), atol=1.5 * tolerance)


@pytest.fixture(scope="module")
def fitted():
    return inference.fit(line, *problem()[:2], coords={"term": ["height", "slope"]})


def test_nuts_finds_the_exact_posterior_and_arviz_reads_it(fitted):
    x, y, mean, covariance = problem()
    assert_posterior(fitted, mean, covariance, 0.08)
    assert fitted.posterior["weights"].coords["term"].values.tolist() == ["height", "slope"]
    assert fitted.log_likelihood["y"].dims == ("chain", "draw", "row")
    draw = fitted.posterior["weights"].to_numpy()[1, 7]
    np.testing.assert_allclose(
        fitted.log_likelihood["y"][1, 7], stats.norm.logpdf(y, x @ draw), 1e-4
    )
    assert inference.loo(fitted).elpd == pytest.approx(az.loo(fitted).elpd, abs=0.02)
    found = inference.diagnose(fitted)
    assert found.trusted
    assert found.ess == pytest.approx(az.ess(fitted)["weights"].to_numpy().min())


def test_refits_in_threads_repeat_and_compile_nothing(fitted, compilations):
    def refit(seed):
        return inference.fit(
            line, *problem(1)[:2], seed=seed, num_samples=150, num_chains=2, quiet=True
        )

    with ThreadPoolExecutor(2) as pool:
        first, again, other = (tree.posterior["weights"] for tree in pool.map(refit, [0, 0, 1]))
    assert not compilations
    assert first.equals(again)
    assert not first.equals(other)


def test_svi_on_minibatches_finds_it_too_and_compares_with_nuts(fitted):
    x, y, mean, covariance = problem()
    approximate = inference.fit(line, x, y, method="svi", batch_size=50, num_samples=2000)
    assert_posterior(approximate, mean, covariance, 0.15)
    assert inference.diagnose(approximate).trusted
    found = inference.compare({"nuts": fitted, "svi": approximate})
    assert min(found.difference.values()) > -0.3
    assert "cannot tell" in found.verdict
    hasty = inference.fit(line, x, y, method="svi", batch_size=50, max_steps=30, quiet=True)
    assert "had not settled" in str(inference.diagnose(hasty))


def funnel():
    scale = numpyro.sample("log_scale", dist.Normal(0.0, 3.0))
    numpyro.sample("x", dist.Normal(jnp.zeros(5), jnp.exp(scale)))


@pytest.mark.parametrize(("method", "words"), [("nuts", "diverged"), ("svi", "Pareto k")])
def test_a_funnel_is_not_trusted_and_the_fit_says_so(method, words, caplog):
    tree = inference.fit(funnel, method=method, num_chains=2, target_accept=0.7)
    assert not inference.diagnose(tree).trusted
    assert words in caplog.text


def test_predictions_split_their_variance_and_score_new_rows(fitted):
    _, _, mean, covariance = problem()
    x, y = np.array([[1e-2, 5e3], [1e-2, 1.2e4], [1e-2, 1.2e4]]), np.array([13.0, 28, 28])
    spread = x @ covariance @ x.T
    found = inference.predict(
        line, x, y, posterior=fitted, groups=["a", "b", "b"], num_samples=4000
    )
    np.testing.assert_allclose(found.mean, x @ mean, atol=0.04)
    np.testing.assert_allclose(found.aleatoric, 1, rtol=1e-4)
    np.testing.assert_allclose(found.epistemic, spread.diagonal(), rtol=0.12)
    joint = stats.multivariate_normal.logpdf(y[1:], x[1:] @ mean, spread[1:, 1:] + np.eye(2))
    assert found.log_prob[1] == pytest.approx(joint, abs=0.06)


def test_checks_pass_a_true_model_and_catch_an_outlier(fitted):
    x, y, *_ = problem()
    assert inference.check(inference.simulate(line, x, y, posterior=fitted)).misfits == ()
    y[0] = 40
    spoiled = inference.simulate(line, x, y, posterior=fitted)
    assert inference.check(spoiled, {"top": np.max, "middle": np.median}).misfits == ("top",)
    prior = inference.simulate(line, x, y)
    assert prior.prior["weights"].std() == pytest.approx(1e3, rel=0.06)
    assert "95% of simulations" in str(inference.check(prior))


def test_a_model_with_a_scan_in_float64():
    def growth():
        def step(total, _):
            return total + numpyro.sample("gain", dist.Gamma(3.0, 1.0)), None

        numpyro.deterministic("total", scan(step, 0.0, None, length=4)[0])

    with jax.enable_x64(True):
        total = inference.fit(growth, num_chains=2).posterior["total"]
    assert total.dtype == np.float64
    assert total.mean() == pytest.approx(12, abs=0.3)


def test_bad_input_is_named(fitted):
    x, y, *_ = problem()
    with pytest.raises(ValueError, match=r"'y' has no finite log likelihood.*row 3$"):
        inference.fit(line, x, np.where(np.arange(200) == 3, np.nan, y))
    with pytest.raises(ValueError, match="too many log likelihoods"):
        inference.fit(line, x, y, num_samples=10**7)
    with pytest.raises(ValueError, match="discrete and unobserved"):
        inference.fit(lambda: numpyro.sample("n", dist.Poisson(1.0)))
    with pytest.raises(ValueError, match="init names"):
        inference.fit(line, x, y, init={"wieghts": [0, 0]})

    def per_row(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("z", dist.Normal(0 * y))), obs=y)

    with pytest.raises(ValueError, match="no parameter for each row"):
        inference.fit(per_row, y, method="svi", batch_size=10)


def test_models_traced_in_two_threads_do_not_see_each_others_sites():
    def simulate(name):
        def model():
            time.sleep(0.05)  # Lets the other thread in while this one's handlers are in place.
            numpyro.sample(name, dist.Normal())

        return list(inference.simulate(model, num_samples=2)["prior"].data_vars)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(simulate, "ab")) == [["a"], ["b"]]


def test_svi_that_narrows_a_group_spread_is_not_trusted():
    def intercepts(y):
        spread = numpyro.sample("spread", dist.HalfNormal())
        effects = spread * numpyro.sample("z", dist.Normal().expand([37]))
        numpyro.sample("y", dist.Normal(effects, 0.03), obs=y)

    y = np.random.default_rng(0).normal(0, 0.1, 37)
    grid = np.linspace(0.03, 0.3, 500)
    exact = np.exp(stats.norm.logpdf(y[:, None], 0, np.hypot(grid, 0.03)).sum(0))
    width = np.sqrt(np.cov(grid, aweights=exact))
    for seed in range(8):
        tree = inference.fit(intercepts, y, method="svi", seed=seed, quiet=True)
        assert tree.posterior["spread"].std() > 0.8 * width or not inference.diagnose(tree).trusted
