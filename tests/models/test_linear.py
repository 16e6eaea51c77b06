import jax
import numpy as np
import pytest
from scipy import stats

from benchmarks import models_quality
from jaxprob import inference, models, storage


def data(rows=40, features=3, noise=0.5):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features))
    return x, 2 + x @ rng.normal(0, 3, features) + noise * rng.normal(size=rows)


def test_known_noise_gives_the_textbook_posterior(dtype, lower_for_accelerators):
    x, y = data()

    def fit(x, y):
        return models.fit_linear_regression(x, y, noise_std=2.0, prior_std=0.5, intercept=False)

    covariance, fitted = np.linalg.inv(x.T @ x / 4 + 4 * np.eye(3)), fit(x, y)
    np.testing.assert_allclose(fitted.covariance, covariance, atol=1e-6)
    np.testing.assert_allclose(fitted.weights, covariance @ x.T @ y / 4, rtol=1e-4)
    spread = np.sqrt(4 + np.diag(x @ covariance @ x.T))
    expected = stats.norm.logpdf(y, x @ np.array(fitted.weights), spread)
    np.testing.assert_allclose(fitted.predict(x).log_prob(y), expected, rtol=1e-4)
    assert "stablehlo" in lower_for_accelerators(fit, x, y)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1, 1e9)])
def test_a_strong_signal_gives_the_least_squares_t_interval_in_any_units(unit, offset, tmp_path):
    x, y = data(noise=0.01)
    columns, new = np.column_stack([np.ones(40), x]), np.array([[1, 3.0, -4, 2]])
    weights, [squares], *_ = np.linalg.lstsq(columns, y)
    leverage = (new @ np.linalg.inv(columns.T @ columns) @ new.T).item()
    storage.save(
        tmp_path / "fit.npz", models.fit_linear_regression(x / unit + offset, y * unit + offset)
    )
    found = storage.load(tmp_path / "fit.npz").predict(new[:, 1:] / unit + offset)
    assert (found.mean - offset) / unit == pytest.approx(new @ weights, abs=1e-3)
    assert found.aleatoric[0] / unit**2 == pytest.approx(squares / 34, rel=0.05)
    assert found.epistemic[0] / found.aleatoric[0] == pytest.approx(leverage, rel=1e-3)
    scale = np.sqrt(found.variance * (found.dof - 2) / found.dof)
    target = found.mean + 0.03 * unit
    np.testing.assert_allclose(
        found.log_prob(target), stats.t.logpdf(target, found.dof, found.mean, scale), 1e-3
    )


def test_intervals_cover_with_more_features_than_rows():
    def covered(key):
        x, weights, noise = (
            jax.random.normal(k, s)
            for k, s in zip(jax.random.split(key, 3), [(60, 30), (30,), (60,)], strict=True)
        )
        y = 0.3 * x @ weights + noise
        found = models.fit_linear_regression(x[:20], y[:20]).predict(x[20:])
        return (found.mean - y[20:]) ** 2 < 1.96**2 * found.variance

    assert 0.91 < jax.jit(jax.vmap(covered))(jax.random.split(jax.random.key(0), 200)).mean() < 0.98


def test_the_sampled_model_agrees_with_the_closed_form():
    x, y = data(rows=200)
    rows = models.design(dict(zip("abc", x.T, strict=True)))
    new = models.design({"a": [0, 9], "b": [0, 9], "c": [0, 9]}, like=rows)
    fit = inference.fit(models.linear_regression, rows, 1e4 * y, method="svi")
    sampled = inference.predict(models.linear_regression, new, posterior=fit)
    exact = models.fit_linear_regression(x, 1e4 * y).predict([[0, 0, 0], [9, 9, 9]])
    assert (abs(sampled.mean - exact.mean) < 0.2 * np.sqrt(exact.epistemic)).all()
    np.testing.assert_allclose(sampled.aleatoric, exact.aleatoric, rtol=0.03)
    np.testing.assert_allclose(sampled.epistemic, exact.epistemic, rtol=0.15)


def test_eight_schools(shared_data):
    shared_data("posteriordb")
    assert max(abs(gap) for *_, gap in models_quality.eight_schools().values()) < 3.5
