import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as reference

from jaxprob import gp, storage

rng = np.random.default_rng(0)
X, NEW = rng.random((12, 2)), rng.random((5, 2))
Y = np.sin(4 * X[:, 0]) + X[:, 1]
KERNEL = gp.Matern(np.array([0.4, 0.9]), 1.5)
REFERENCE = GaussianProcessRegressor(
    1.5 * reference.Matern([0.4, 0.9], nu=2.5), alpha=0.05, optimizer=None
).fit(X, Y)
MEAN, COVARIANCE = REFERENCE.predict(NEW, return_cov=True)


@pytest.fixture(scope="module")
def posterior():
    return gp.condition(KERNEL, X, Y, noise_variance=0.05)


def test_predictions_match_scikit_learn_and_name_both_variances(posterior):
    found = posterior.predict(NEW)
    np.testing.assert_allclose(found.mean, MEAN, rtol=1e-10)
    np.testing.assert_allclose(found.latent_variance, np.diag(COVARIANCE), rtol=1e-9)
    np.testing.assert_allclose(found.predictive_variance, np.diag(COVARIANCE) + 0.05, rtol=1e-9)
    np.testing.assert_allclose(found.aleatoric, 0.05)
    np.testing.assert_allclose(found.std**2, found.epistemic + 0.05)
    np.testing.assert_allclose(posterior.covariance(NEW), COVARIANCE, atol=1e-11)


@pytest.mark.parametrize("kernel", [gp.RBF(2.0), gp.Linear(), gp.Periodic()])
def test_samples_at_repeated_and_observed_points_are_finite(kernel, dtype):
    x = np.linspace(0.1, 1, 60, dtype=dtype)
    points = np.concatenate([x, x, np.linspace(0, 1, 300, dtype=dtype)])
    posterior = gp.condition(kernel, x, 0 * x)
    draws = np.asarray(posterior.sample(jax.random.key(0), points, 20))
    assert np.abs(draws).max() < (0.1 if dtype == "float32" else 1e-4)


def test_many_rows_and_columns_match_scikit_learn():
    x, new = np.split(np.random.default_rng(1).random((731, 11)), [531])
    lengths, y = np.linspace(1, 3, 11), np.sin(x.sum(axis=1))
    theirs = GaussianProcessRegressor(reference.RBF(lengths), alpha=0.05, optimizer=None).fit(x, y)
    found = gp.condition(gp.RBF(lengths), x, y, noise_variance=0.05).predict(new)
    expected = theirs.predict(new, return_std=True)
    np.testing.assert_allclose([found.mean, found.epistemic**0.5], expected, atol=1e-9)


def test_likelihood_and_its_gradient_match_scikit_learn(dtype):
    def likelihood(logs, x, y):
        kernel = gp.Matern(jnp.exp(logs[1:]), jnp.exp(logs[0]))
        return gp.log_likelihood(kernel, x, y, noise_variance=0.05)

    logs = REFERENCE.kernel_.theta
    value, gradient = jax.jit(jax.value_and_grad(likelihood))(logs, X, Y)
    expected = REFERENCE.log_marginal_likelihood(logs, eval_gradient=True)
    assert value.dtype == dtype
    tolerance = 1e-3 if dtype == "float32" else 1e-9
    np.testing.assert_allclose([value, *gradient], np.hstack(expected), atol=tolerance)


def test_mauna_loa_matches_scikit_learn(shared_data):
    file = shared_data("statespace_classics") / "mauna_loa_co2_weekly.csv"
    date = pl.col("date").str.to_date()
    months = pl.read_csv(file).drop_nulls().group_by(x=date.dt.year() + (date.dt.month() - 1) / 12)
    x, y = months.agg(pl.col("co2").mean()).sort("x").to_numpy().T
    kernel = (
        gp.RBF(67.0, 66.0**2)
        + gp.RBF(90.0, 2.4**2) * gp.Periodic(1.3, period=1.0)
        + gp.RationalQuadratic(1.2, 0.66**2, alpha=0.78)
        + gp.RBF(0.134, 0.18**2)
    )
    expected = GaussianProcessRegressor(
        66**2 * reference.RBF(67)
        + 2.4**2 * reference.RBF(90) * reference.ExpSineSquared(1.3, 1)
        + 0.66**2 * reference.RationalQuadratic(1.2, 0.78)
        + 0.18**2 * reference.RBF(0.134),
        alpha=0.19**2,
        optimizer=None,
    ).fit(x[:, None], y - y.mean())
    options = {"noise_variance": 0.19**2, "prior_mean": y.mean()}
    likelihood = gp.log_likelihood(kernel, x, y, **options)
    assert likelihood == pytest.approx(expected.log_marginal_likelihood_value_, abs=1e-5)
    assert likelihood == pytest.approx(-117.02264, abs=1e-4)
    years = np.linspace(1990, 2020, 50)
    found = gp.condition(kernel, x, y, **options).predict(years)
    mean, std = expected.predict(years[:, None], return_std=True)
    np.testing.assert_allclose(found.mean - y.mean(), mean, atol=1e-6)
    np.testing.assert_allclose(np.sqrt(found.latent_variance), std, atol=1e-6)


def test_growing_data_compile_once_and_equal_the_dropped_rows():
    traces = []

    @jax.jit
    def summary(x, y, mask):
        traces.append(1)

        def likelihood(kernel):
            return gp.log_likelihood(kernel, x, y, noise_variance=0.05, mask=mask)

        mean = gp.condition(KERNEL, x, y, noise_variance=0.05, mask=mask).predict(NEW).mean
        return mean, *jax.value_and_grad(likelihood)(KERNEL)

    for n in range(3, 13):
        mask = np.arange(12) < n
        x, y = np.where(mask[:, None], X, np.nan), np.where(mask, Y, np.nan)
        mean, likelihood, gradient = summary(x, y, mask)
        expected = GaussianProcessRegressor(**REFERENCE.get_params(deep=False)).fit(X[:n], Y[:n])
        np.testing.assert_allclose(mean, expected.predict(NEW), atol=1e-4)
        assert likelihood == pytest.approx(expected.log_marginal_likelihood_value_, abs=1e-3)
        assert np.isfinite(gradient.lengthscale).all()
    assert len(traces) == 1


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_duplicate_inputs_without_noise_in_any_units(dtype, unit):
    x, y = jnp.array([0.5, 0.5, 0.5, 0.9]), unit * jnp.array([1, 1.1, 0.9, 2])
    found = gp.condition(gp.RBF(0.3, unit**2), x, y).predict(x[:1])
    assert found.mean.dtype == dtype
    assert found.mean[0] / unit == pytest.approx(1, abs=0.01)


def test_float64_offsets_survive_in_a_float32_process(posterior):
    moved = gp.condition(KERNEL, X + 1.8e9, Y + 1e9, noise_variance=0.05, prior_mean=1e9)
    np.testing.assert_allclose(moved.predict(NEW + 1.8e9).mean - 1e9, MEAN, atol=1e-4)
    assert not jax.enable_x64.value


def test_joint_samples_have_the_posterior_moments(posterior):
    draws = posterior.sample(jax.random.key(0), np.vstack([NEW, NEW[:1]]), 20_000)
    np.testing.assert_allclose(draws[:, :5].mean(axis=0), MEAN, atol=0.015)
    np.testing.assert_allclose(np.cov(draws[:, :5].T), COVARIANCE, atol=0.01)
    np.testing.assert_allclose(draws[:, 0], draws[:, 5], atol=1e-6)


def test_paths_have_the_posterior_moments(posterior):
    keys = jax.random.split(jax.random.key(0), 8000)
    draws = jax.jit(jax.vmap(lambda key: posterior.sample_path(key, num_features=32)(NEW)))(keys)
    np.testing.assert_allclose(draws.mean(axis=0), MEAN, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), COVARIANCE, atol=0.015)


def test_a_path_is_the_same_function_in_either_precision():
    path = gp.condition(KERNEL, X, Y).sample_path(jax.random.key(1))
    np.testing.assert_allclose(path(X), Y, atol=0.02)
    np.testing.assert_allclose(jax.jit(path)(NEW), path(NEW), atol=0.02)


def test_noise_by_row_and_saving(tmp_path):
    noise = np.linspace(0.01, 0.5, 12)
    storage.save(tmp_path / "gp.npz", gp.condition(KERNEL, X, Y, noise_variance=noise))
    found = storage.load(tmp_path / "gp.npz").predict(NEW)
    expected = GaussianProcessRegressor(REFERENCE.kernel, alpha=noise, optimizer=None).fit(X, Y)
    np.testing.assert_allclose(found.mean, expected.predict(NEW))
    np.testing.assert_allclose(found.predictive_variance - found.latent_variance, noise.mean())


def test_one_bad_replicate_does_not_sink_the_batch():
    ys = jnp.array([Y, Y]).at[1, 3].set(jnp.nan)
    predict = jax.vmap(lambda y: gp.condition(KERNEL, X, y, noise_variance=0.05).predict(NEW).mean)
    good, bad = jax.jit(predict)(ys)
    np.testing.assert_allclose(good, MEAN, atol=1e-4)
    assert np.isnan(bad).all()


def test_bad_input_is_named(posterior):
    with pytest.raises(ValueError, match=r"finite.*row 3"):
        gp.condition(KERNEL, X, np.where(np.arange(12) == 3, np.nan, Y))
    with pytest.raises(ValueError, match="y must have 1 dimension"):
        gp.condition(KERNEL, X, Y[:, None])
    with pytest.raises(ValueError, match="same number of rows"):
        gp.condition(KERNEL, X, Y[:5])
    with pytest.raises(ValueError, match="noise_variance"):
        gp.condition(KERNEL, X, Y, noise_variance=-1)
    with pytest.raises(ValueError, match="at most 20000"):
        gp.condition(KERNEL, np.zeros(20_001), np.zeros(20_001))
    with pytest.raises(ValueError, match=r"shape \(n, 2\)"):
        posterior.predict([0.1, 0.2])


def test_an_ill_conditioned_float64_posterior_stays_right_inside_float32_code():
    x = np.linspace(0, 1, 40)
    posterior = gp.condition(gp.RBF(0.3), x, np.sin(5 * x))
    found = jax.jit(gp.Posterior.predict)(posterior, x[1:] - 0.01)
    np.testing.assert_allclose(found.mean, np.sin(5 * (x[1:] - 0.01)), atol=0.01)
    np.testing.assert_allclose(found.latent_variance, 0, atol=1e-4)
