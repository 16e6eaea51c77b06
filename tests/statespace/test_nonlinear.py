import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from jaxprob.statespace import hmm, kalman

FILTERS = kalman.extended_filter, kalman.unscented_filter
SHOCKS, NOISE = np.array([1e-4, 0.01]), np.array([[0.04, 0.01], [0.01, 0.09]])


def swing(x, xp=jnp):
    return xp.stack([x[0] + 0.1 * x[1], x[1] - 0.5 * xp.sin(x[0] + 0.1 * x[1])])


def sense(x, xp=jnp):
    return xp.stack([xp.sin(x[0]), x[1] ** 2])


PENDULUM = kalman.NonlinearGaussian([1.0, 0.0], [0.02, 0.02], swing, SHOCKS, sense, NOISE)


def simulate(series):
    rng, states = np.random.default_rng(0), []
    x = rng.normal([1, 0], 0.02**0.5, (series, 2))
    for _ in range(40):
        states.append(x)
        x = swing(x.T, np).T + rng.normal(0, SHOCKS**0.5, x.shape)
    states = np.stack(states, 1)
    return states, sense(states.T, np).T + rng.multivariate_normal([0, 0], NOISE, (series, 40))


def by_tangent(f, mean, cov):
    slopes = np.stack([f(mean + 1e-20j * step, np).imag / 1e-20 for step in np.eye(2)], 1)
    return f(mean, np), slopes @ cov @ slopes.T, cov @ slopes.T


def by_sigma_points(f, mean, cov):
    root = np.linalg.cholesky(3 * cov[::-1, ::-1])[::-1, ::-1]
    steps, weights = np.c_[[0, 0], root, -root], np.array([2, 1, 1, 1, 1]) / 6
    values = f(mean[:, None] + steps, np)
    errors = values - (values @ weights)[:, None]
    scaled = errors * (weights + np.array([2, 0, 0, 0, 0]))
    return values @ weights, errors @ scaled.T, steps @ scaled.T


@pytest.mark.parametrize(
    ("run", "moments"), [(FILTERS[0], by_tangent), (FILTERS[1], by_sigma_points)]
)
def test_a_pendulum_against_the_textbook_loop_and_the_truth(run, moments):
    states, y = simulate(300)
    y[0, 5], y[0, 9, 1] = np.nan, np.nan
    found, mean, cov, total = run(PENDULUM, y), np.array([1.0, 0]), 0.02 * np.eye(2), 0
    for t, reading in enumerate(y[0]):
        if t:
            mean, cov, _ = moments(swing, mean, cov)
            cov = cov + np.diag(SHOCKS)
        if (seen := np.isfinite(reading)).any():
            guess, spread, cross = moments(sense, mean, cov)
            spread, error = (spread + NOISE)[np.ix_(seen, seen)], (reading - guess)[seen]
            gain = cross[:, seen] @ np.linalg.inv(spread)
            mean, cov = mean + gain @ error, cov - gain @ spread @ gain.T
            total += stats.multivariate_normal.logpdf(error, cov=spread)
    np.testing.assert_allclose(found.means[0, -1], mean, atol=1e-4)
    np.testing.assert_allclose(found.covs[0, -1], cov, atol=1e-5)
    assert float(found.log_likelihood[0]) == pytest.approx(total, abs=1e-3)
    z = (states - found.means) / np.sqrt(np.diagonal(found.covs, axis1=2, axis2=3))
    assert float((abs(z) < 1.645).mean()) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("run", FILTERS)
def test_a_linear_model_of_the_nile_with_a_control_matches_statsmodels(run):
    flow = sm.datasets.nile.load_pandas().data.volume.to_numpy()
    dam = -250.0 * (np.arange(100) == 28)
    theirs = sm.tsa.UnobservedComponents(flow - dam.cumsum(), "llevel", loglikelihood_burn=0)
    theirs.ssm.initialize_known(np.array([1000.0]), np.array([[1e6]]))

    def filtered(noise):
        model = kalman.NonlinearGaussian(
            [1000], [1e6], lambda x, u: x + u, [1469], lambda x, _: x[0], [noise]
        )
        found = run(model, flow, controls=dam)
        return found.log_likelihood, found.means[:, 0]

    (total, means), slope = jax.value_and_grad(filtered, has_aux=True)(15099.0)
    reference = theirs.filter([15099, 1469])
    np.testing.assert_allclose(means, reference.filtered_state[0] + dam.cumsum(), rtol=1e-5)
    assert float(total) == pytest.approx(reference.llf, abs=0.01)
    assert float(slope) == pytest.approx(theirs.score([15099, 1469])[0], rel=0.01)


def test_regimes_of_us_growth_match_statsmodels():
    growth = 100 * np.diff(np.log(sm.datasets.macrodata.load_pandas().data.realgdp.to_numpy()))
    fitted = hmm.fit_autoregression(jax.random.key(0), growth, 2, order=2)
    lags = np.c_[growth[1:-1], growth[:-2]]
    model = sm.tsa.MarkovRegression(growth[2:], 2, exog=lags, switching_variance=True)
    ours = np.r_[
        fitted.transition[:, 0], fitted.intercepts, *fitted.coefficients.T, fitted.variances
    ]
    polished = model.fit(ours)
    # Theirs starts from the steady state, and ours from a learned regime.
    np.testing.assert_allclose(ours, polished.params, atol=0.02)
    assert 1.5 > fitted.log_likelihood - polished.llf > 0
    assert polished.llf > model.fit().llf - 0.01
    theirs = model.smooth(ours).smoothed_marginal_probabilities
    np.testing.assert_allclose(fitted.smooth(growth).probs[12:], theirs[10:], atol=1e-3)


def test_forecasts_of_a_switching_series_cover():
    rng, y, regime = np.random.default_rng(0), np.zeros((200, 65)), np.zeros(200, int)
    for t in range(1, 65):
        regime ^= rng.random(200) < 0.05
        y[:, t] = np.where(regime, 1 - 0.5 * y[:, t - 1], 0.9 * y[:, t - 1])
        y[:, t] += rng.normal(0, 0.3 + regime)
    y, key = y + 1e6, jax.random.key(0)
    y[:, 20] = np.nan
    fitted = hmm.fit_autoregression(key, y[:, :60], num_restarts=2)
    np.testing.assert_allclose(fitted.coefficients[:, 0], [0.9, -0.5], atol=0.04)
    paths = np.array([fitted.forecast(key, own[:60], 5, 1000) for own in y])
    low, high = np.quantile(paths, [0.05, 0.95], axis=1)
    assert ((low < y[:, 60:]) & (y[:, 60:] < high)).mean() == pytest.approx(0.9, abs=0.03)
