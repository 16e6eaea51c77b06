"""What is asked of a caller's own network and optimiser."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxprob import deep

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(64, 2))
Y = X @ [2.0, -1.0]


def test_batch_statistics_are_refused():
    def normalised(weights, x):
        return (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-5) * weights

    def network(weights, x):
        return normalised(weights, x).sum(axis=1)

    with pytest.raises(ValueError, match="other rows of its batch"):
        deep.fit_ensemble(KEY, network, lambda _: jnp.zeros(2), X, Y, likelihood="gaussian")
    with pytest.raises(ValueError, match="other rows of its batch"):
        deep.fit_laplace(normalised, jnp.ones(2), X, Y, likelihood="gaussian")


def test_a_refit_sees_changed_globals_and_new_data_compile_nothing(caplog):
    box = {"unit": 1.0, "rate": 0.05}
    training = deep.Training(400, optimizer=optax.adam(lambda _: box["rate"]))

    def network(weights, x):
        return box["unit"] * x @ weights

    def fit(y):
        start = np.zeros(2, "f")
        return deep.fit_network(KEY, network, start, X, y, likelihood="gaussian", training=training)

    first = fit(Y)
    before = first.predict(X).mean
    with jax.log_compiles():
        np.testing.assert_allclose(fit(-Y).params(0), [-2, 1], atol=0.1)
    assert not [record for record in caplog.records if "Compiling jit(_round" in record.message]
    box["unit"] = 2.0
    np.testing.assert_allclose(first.predict(X).mean, 2 * before, rtol=1e-5)
    np.testing.assert_allclose(fit(Y).params(0), [1, -0.5], atol=0.1)
    box["rate"] = 0.0
    assert not fit(Y).params(0).any()


def test_laplace_sees_changed_globals():
    box = {"unit": 1.0}

    def features(weights, x):
        return box["unit"] * x * weights

    def slopes():
        fitted = deep.fit_laplace(features, jnp.ones(2), X, Y, likelihood="gaussian", noise=0.01)
        return fitted.last_layer.coefficients[:2, 0]

    np.testing.assert_allclose(slopes(), [2, -1], atol=0.01)
    box["unit"] = 2.0
    np.testing.assert_allclose(slopes(), [1, -0.5], atol=0.01)
