import jax
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as reference

from jaxprob import gp, storage

rng = np.random.default_rng(0)
X, NEW = rng.random((80, 3)), rng.random((400, 3))


def truth(x):
    return np.sin(6 * x[:, 0]) + x[:, 1]


Y = truth(X) + 0.1 * rng.normal(size=80)


@pytest.fixture(scope="module")
def fitted():
    return gp.fit(X, Y)


def test_reaches_scikit_learns_likelihood_and_finds_what_matters(fitted):
    model = fitted.posterior
    kernel = reference.ConstantKernel() * reference.Matern([1.0] * 2, nu=2.5)
    best = GaussianProcessRegressor(kernel + reference.WhiteKernel()).fit(X[:, :2], Y - Y.mean())
    assert fitted.converged
    assert fitted.log_likelihood == pytest.approx(best.log_marginal_likelihood_value_, abs=1)
    assert np.sqrt(model.noise_variance) == pytest.approx(0.1, rel=0.25)
    assert np.all(np.diff(model.kernel.lengthscale) > 0)


def test_intervals_cover_new_observations(fitted):
    found = fitted.predict(NEW)
    errors = truth(NEW) + 0.1 * np.random.default_rng(1).normal(size=400) - found.mean
    assert 0.85 < np.mean(np.abs(errors) < 1.645 * np.sqrt(found.predictive_variance)) < 0.95


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(fitted, unit):
    def moved(x):
        return x * [unit, 1 / unit, 1] + [0, 0, 1.8e9]

    found, expected = gp.fit(moved(X), (Y + 1e6) * unit).predict(moved(NEW)), fitted.predict(NEW)
    np.testing.assert_allclose(found.mean / unit - 1e6, expected.mean, atol=1e-3)
    np.testing.assert_allclose(found.latent_variance / unit**2, expected.latent_variance, rtol=1e-2)


def test_float32_under_vmap_with_masks(fitted):
    ys = np.array([Y, np.where(np.arange(80) < 60, Y, np.nan)], np.float32)
    fits = jax.jit(jax.vmap(lambda y: gp.fit(X, y, mask=y == y).predict(NEW).mean))(ys)
    np.testing.assert_allclose(fits[0], fitted.predict(NEW).mean, atol=0.01)
    masked = gp.fit(X, ys[1], mask=np.arange(80) < 60).predict(NEW).mean
    np.testing.assert_allclose(fits[1], masked, atol=0.01)


def test_duplicates_constants_and_too_few_steps():
    duplicates = gp.fit([0.5, 0.5, 0.5, 0.9], [1, 1.1, 0.9, 2])
    assert duplicates.predict([0.5]).mean[0] == pytest.approx(1, abs=0.05)
    assert gp.fit([0.5, 0.6, 0.7, 0.9], [3.0] * 4).predict([0.1]).mean[0] == pytest.approx(3)
    assert not gp.fit(X, Y, max_iters=2).converged


def test_a_composed_kernel_extrapolates_and_refines_its_period(tmp_path):
    def season(x):
        return (
            0.02 * x[:, 0]
            + np.sin(2 * np.pi * x[:, 0] / 12)
            + np.array([0, 2, -1])[x[:, 1].astype(int)]
        )

    x = np.column_stack([np.arange(90.0), np.arange(90) // 2 % 3])
    kernel = gp.Periodic(dims=(0,), period=12.3) + gp.Linear(dims=(0,)) + gp.Categorical(dims=(1,))
    storage.save(tmp_path / "fit.npz", gp.fit(x[:60], season(x[:60]), kernel, noise_variance=1e-3))
    found = storage.load(tmp_path / "fit.npz")
    assert found.posterior.kernel.left.left.period == pytest.approx(12, abs=0.02)
    np.testing.assert_allclose(found.predict(x[60:]).mean, season(x[60:]), atol=0.05)


def test_additive_structure_learns_many_dimensions_from_few_points():
    x = np.random.default_rng(2).random((280, 10))
    y = np.sin(5 * x).sum(axis=1)
    found = gp.fit(x[:80], y[:80], gp.Additive(gp.RBF()), num_restarts=1).predict(x[80:])
    assert np.std(found.mean - y[80:]) < 0.05 * y.std()


def test_lowers_for_accelerators_at_full_precision(lower_for_accelerators):
    text = lower_for_accelerators(lambda x, y: gp.fit(x, y).predict(x).mean, X, Y)
    products = [line for line in text.splitlines() if "dot_general" in line and "stablehlo" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    "kernel", [gp.Linear(), gp.Linear() + gp.Constant(), gp.Additive(gp.Linear())]
)
def test_a_line_over_calendar_years(kernel):
    years = np.arange(2000.0, 2021)
    y = 0.5 * (years - 2000) + 0.1 * np.random.default_rng(0).normal(size=21)
    assert gp.fit(years, y, kernel).predict([2030.0]).mean[0] == pytest.approx(15, abs=0.2)


def test_a_parabola_over_calendar_years():
    years, kernel = np.arange(2000.0, 2021), gp.Linear() * gp.Linear() + gp.Linear() + gp.Constant()
    y = (years - 2005) ** 2 + 0.1 * np.random.default_rng(0).normal(size=21)
    assert gp.fit(years, y, kernel).predict([2025.0]).mean[0] == pytest.approx(400, abs=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_season_beside_a_line_keeps_its_period(seed):
    def level(years):
        return 0.5 * (years - 2000) + np.sin(2 * np.pi * years) / (1 + seed)

    rng = np.random.default_rng(seed)
    years = rng.uniform(2000, 2020, 90)
    kernel = gp.Linear() + gp.Constant() + gp.Periodic(period=1)
    fitted = gp.fit(years, level(years) + 0.1 * rng.normal(size=90), kernel)
    assert fitted.posterior.kernel.right.period == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose(fitted.predict([2025.25]).mean, level(2025.25), atol=0.2)


def test_a_kernel_sees_a_global_change():
    box = {"scale": 1.0}

    class Scaled(gp.Kernel):
        def __call__(self, a, b):
            return box["scale"] * a @ b.T

    def mean():
        return gp.condition(Scaled(), [1.0], [2.0], noise_variance=1).predict([1.0]).mean[0]

    assert mean() == pytest.approx(1)
    box["scale"] = 3.0
    assert mean() == pytest.approx(1.5)
