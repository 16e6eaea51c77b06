import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from jaxprob import likelihood

RNG = np.random.default_rng(0)
X = np.c_[np.ones(200), RNG.normal(size=(200, 2))]
TRUTH = np.array([0.5, 1.0, -0.5])
Y = RNG.random((400, 200)) < expit(X @ TRUTH)


def logistic(coefficients, data):
    features, happened = data
    return jax.nn.log_sigmoid(jnp.where(happened, 1, -1) * (features @ coefficients))


def normal(params, values):
    return likelihood.normal(values, params["mean"], jnp.exp(params["log_std"]))


@pytest.mark.parametrize("units", [[1, 1, 1], [1, 1e5, 1e-4]])
def test_logistic_regression_and_its_errors_in_any_units(units):
    repeats = np.tile([0, 1, 2, 3], 50)
    fitted = likelihood.fit(logistic, np.zeros(3), (X * units, Y[0]), weights=repeats)
    reference = LogisticRegression(alpha=0, fit_intercept=False, tol=1e-10).fit(X, Y[0], repeats)
    probs = reference.predict_proba(X)
    information = X.T * (repeats * probs.prod(axis=1)) @ X
    assert fitted.converged
    np.testing.assert_allclose(fitted.params * np.array(units), reference.coef_[0], rtol=1e-4)
    errors = np.diag(np.linalg.inv(information)) ** 0.5
    np.testing.assert_allclose(fitted.std_errors * np.array(units), errors, rtol=1e-3)


def test_separable_collinear_or_unfinished_fits_are_not_converged():
    weights = np.ones(200)
    for data in [(X, X[:, 1] > 0), (X[:, [0, 1, 1]], Y[0])]:
        fitted = likelihood.fit(logistic, np.zeros(3), data, weights=weights)
        assert not fitted.converged
        assert np.isnan(np.asarray(fitted.std_errors)).all()
    assert not likelihood.fit(logistic, np.zeros(3), (X, Y[0]), max_iters=2).converged


@pytest.mark.parametrize(("centre", "spread"), [(3, 2), (5000, 300), (0.002, 0.001)])
def test_a_poor_start_reaches_the_closed_form(centre, spread):
    values = centre + spread * X[:, 1]
    fitted = likelihood.fit(normal, {"mean": 0, "log_std": 0}, values)
    assert fitted.converged
    found = fitted.params["mean"], np.exp(fitted.params["log_std"]), fitted.std_errors["mean"]
    assert found == pytest.approx((*stats.norm.fit(values), stats.sem(values, ddof=0)), rel=1e-3)


def test_wald_intervals_cover_across_replicates():
    fits = jax.jit(jax.vmap(lambda y: likelihood.fit(logistic, np.zeros(3), (X, y))))(Y)
    assert fits.converged.all()
    covered = np.abs(fits.params - TRUTH) < 1.96 * np.asarray(fits.std_errors)
    assert covered.mean() == pytest.approx(0.95, abs=0.02)


def test_the_estimate_has_a_gradient():
    def centre(values):
        return likelihood.fit(lambda mean, x: -((x - mean) ** 2) / 2, 0.0, values).params

    np.testing.assert_allclose(jax.jit(jax.grad(centre))(X[:, 1]), 1 / 200, rtol=1e-4)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="neither are the data; see row 199"):
        likelihood.fit(normal, {"mean": 0, "log_std": 0}, np.r_[X[1:, 1], np.nan])
    with pytest.raises(ValueError, match=r"got shape \(200, 200\)"):
        likelihood.fit(logistic, np.zeros(3), (X, Y[0][:, None]))
    with pytest.raises(ValueError, match="1 to 2000 parameters"):
        likelihood.fit(logistic, np.zeros(5000), (X, Y[0]))
