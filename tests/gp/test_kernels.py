import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import kernels as reference

from jaxprob import gp

X = np.random.default_rng(0).normal(size=(6, 2))
CODES = np.array([[0, 1], [0, 2], [3, 1], [3, 2], [0, 1], [1, 0]], float)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (gp.RBF([0.5, 2.0], 3.0), 3 * reference.RBF([0.5, 2])),
        (gp.Matern(0.7, nu=0.5), reference.Matern(0.7, nu=0.5)),
        (gp.Matern([0.7, 1.0], nu=1.5), reference.Matern([0.7, 1], nu=1.5)),
        (gp.Matern(), reference.Matern(nu=2.5)),
        (gp.RationalQuadratic(1.2, alpha=0.8), reference.RationalQuadratic(1.2, 0.8)),
        (gp.Linear(2.0) + gp.Constant(2.0), 2 * reference.DotProduct(1)),
        (gp.RBF() * gp.Linear(), reference.RBF() * reference.DotProduct(0)),
    ],
)
def test_matches_scikit_learn(kernel, expected):
    np.testing.assert_allclose(kernel(X, X[:4]), expected(X, X[:4]), atol=1e-5)


def test_periodic_is_a_product_over_columns():
    first, second = reference.ExpSineSquared(1.3, 0.7), reference.ExpSineSquared(0.9, 2)
    kernel = gp.Periodic([1.3, 0.9], period=[0.7, 2.0])
    np.testing.assert_allclose(kernel(X, X), first(X[:, :1]) * second(X[:, 1:]), atol=1e-5)


def test_categorical_ignores_the_order_of_codes():
    differ = CODES[:, None] != CODES
    expected = np.exp(differ @ np.array([-0.5, -2.0]))
    np.testing.assert_allclose(gp.Categorical([1.0, 0.5])(CODES, CODES), expected, atol=1e-6)


def test_additive_is_the_mean_of_one_kernel_for_each_column():
    expected = (reference.RBF(0.5)(X[:, :1]) + reference.RBF(2)(X[:, 1:])) / 2
    by_column = gp.RBF(0.5, 0.5, dims=(0,)) + gp.RBF(2.0, 0.5, dims=(1,))
    np.testing.assert_allclose(gp.Additive(gp.RBF([0.5, 2.0]))(X, X), expected, atol=1e-6)
    np.testing.assert_allclose(by_column(X, X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "kernel",
    [
        gp.Matern(2.0, nu=0.5) + gp.Linear(0.05),
        gp.Matern(np.array([2.0, 1.0])) * gp.Constant(0.7),
        gp.Periodic(1.5, period=2.7) * gp.RBF(3.0),
        gp.RationalQuadratic(alpha=0.6),
        gp.Categorical(np.array([1.0, 0.5])),
        gp.Additive(gp.RBF(np.array([0.5, 2.0]))),
    ],
)
def test_random_features_have_the_kernels_covariance(kernel):
    features = jax.jit(lambda key: kernel.features(key, jnp.array(CODES), 50_000))
    drawn = np.asarray(features(jax.random.key(0)))
    np.testing.assert_allclose(drawn @ drawn.T / 50_000, kernel(CODES, CODES), atol=0.035)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (gp.RBF([1.0, 2.0, 3.0]), "lengthscale must be a scalar or have shape"),
        (gp.RBF(-1.0), "kernel.lengthscale must be positive"),
        (gp.RBF(variance=[1.0, 2.0]), "variance must be a scalar"),
        (gp.Matern(nu=2), "nu must be"),
        (gp.Linear(dims=(2,)), "must be among the 2 column"),
    ],
)
def test_bad_hyperparameters_are_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        gp.condition(kernel, X, X[:, 0])
