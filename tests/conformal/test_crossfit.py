import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprob import conformal


@pytest.mark.parametrize("size", [39, 2999])
def test_cv_plus_equals_its_definition(size):
    rng = np.random.default_rng(0)
    (f, y), folds, test = rng.normal(size=(2, size)), np.arange(size) % 5, rng.normal(size=(7, 5))
    lower, upper = conformal.fit_cv_plus(f, y, folds, [0.1, 0.2]).predict(test)
    misses = np.array([1, 2]) * (size + 1) // 10
    np.testing.assert_allclose(lower, np.sort(test[:, folds] - abs(y - f))[:, misses - 1].T)
    np.testing.assert_allclose(upper, np.sort(test[:, folds] + abs(y - f))[:, -misses].T)


def test_coverage_is_near_nominal_for_a_stable_model():
    def experiment(y):
        train, test, folds = y[:40], y[40:], np.arange(40) % 5
        left_out = (train.sum() - train) / 39
        by_fold = (train.sum() - train.reshape(8, 5).sum(axis=0)) / 32
        bounds = [
            conformal.fit_jackknife_plus(left_out, train).predict(left_out[None]),
            conformal.fit_cv_plus(by_fold[folds], train, folds).predict(by_fold[None]),
        ]
        return [jnp.mean((lower <= test) & (test <= upper)) for lower, upper in bounds]

    rates = jax.jit(jax.vmap(experiment))(np.random.default_rng(0).normal(size=(2000, 90)))
    np.testing.assert_allclose(np.mean(rates, axis=1), 37 / 41, atol=0.006)


def test_memory_does_not_grow_with_the_product_of_the_sizes():
    fitted = conformal.fit_cv_plus(np.zeros(3000), np.arange(3000), np.arange(3000) % 5)
    program = jax.jit(fitted.predict).lower(jnp.zeros((3000, 5))).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**20


def test_masked_rows_are_dropped():
    targets = np.array([*range(1, 20), np.nan])
    fitted = conformal.fit_cv_plus(np.zeros(20), targets, list("ab" * 10), mask=targets > 0)
    np.testing.assert_array_equal(fitted.predict([[0, 0]]), [[-18], [18]])


def test_too_few_points_and_missing_columns():
    with pytest.warns(conformal.InfiniteBoundWarning, match="9 calibration points"):
        fitted = conformal.fit_jackknife_plus([0] * 5, range(5))
    np.testing.assert_array_equal(fitted.predict([[0] * 5]), [[-np.inf], [np.inf]])
    with pytest.raises(ValueError, match="each of the 5 models"):
        fitted.predict([[0, 0]])
