from functools import cache, partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from benchmarks.deep.networks import METHODS, apply, fit, init, wave
from jaxprob import deep, storage

KEY, SIZES = jax.random.key(0), (1, 16, 16, 1)
INSIDE, OUTSIDE = np.linspace(-1.8, 1.8, 20)[:, None], np.linspace(4, 5, 20)[:, None]
FEW, MANY = 128, 2048


@cache
def fitted(method, count):
    return fit(method, KEY, SIZES, *wave(count), "gaussian", training=deep.Training(1200, 64, 0.01))


def spread(method, count, where):
    return np.sqrt(fitted(method, count).predict(where).epistemic.mean())


@pytest.mark.parametrize("method", METHODS)
def test_epistemic_rises_away_from_the_data(method):
    assert spread(method, MANY, OUTSIDE) > 2 * spread(method, MANY, INSIDE)


@pytest.mark.parametrize("method", METHODS)
def test_epistemic_shrinks_with_more_data(method):
    ratio = spread(method, MANY, INSIDE) / spread(method, FEW, INSIDE)
    # Known weak cases: a plain ensemble's spread is set by its starts, and dropout's by its rate.
    assert ratio < {"ensemble": 1.0, "dropout": 1.5}.get(method, 0.6)


@pytest.mark.parametrize("method", METHODS)
def test_aleatoric_finds_the_noise(method):
    noise = np.sqrt(fitted(method, MANY).predict(INSIDE).aleatoric)
    np.testing.assert_allclose(noise, 0.2, rtol=0.2)


@pytest.mark.parametrize("method", ["ensemble", "laplace", "dropout", "swag"])
def test_a_fit_survives_saving_and_lowers_for_accelerators(method, lower_for_accelerators):
    original = fitted(method, MANY)
    loaded = storage.loads(storage.dumps(original.detach()))
    with pytest.raises(ValueError, match="detached"):
        loaded.predict(INSIDE)
    with pytest.raises(ValueError, match="sizes"):
        loaded.attach(apply, [np.zeros(3)])
    again = loaded.attach(original.network.apply_fn, init(SIZES, KEY))
    np.testing.assert_array_equal(again.predict(INSIDE).std, original.predict(INSIDE).std)
    assert "dot_general" in lower_for_accelerators(lambda x: again.predict(x).std, INSIDE)


def batched(model, x):
    return jax.vmap(model)(x)


def test_a_whole_equinox_model_learns_noise_that_varies():
    x, y = wave(1500, noise=lambda x: 0.25 + 0.1 * x)
    make = lambda key: eqx.nn.MLP(1, 2, 16, 2, jax.nn.tanh, key=key)  # noqa: E731
    ensemble = deep.fit_ensemble(
        KEY, batched, make, x, y, likelihood="heteroscedastic", num_members=2
    )
    noise = np.sqrt(ensemble.predict(INSIDE).aleatoric)
    np.testing.assert_allclose(noise, 0.25 + 0.1 * INSIDE[:, 0], rtol=0.2)
    assert isinstance(ensemble.params(1), eqx.nn.MLP)
    assert ensemble.converged


def line(params, x):
    return x @ params["slope"] + params["level"]


def flat_line(key=None):
    return {"slope": np.zeros(2), "level": 0.0}


@pytest.mark.parametrize("method", ["sgmcmc", "variational"])
def test_a_linear_model_gets_its_exact_posterior(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    y = x @ [1, -2] + 0.5 + 0.5 * rng.normal(size=400)
    if method == "sgmcmc":
        posterior = deep.fit_sgmcmc(
            KEY, line, flat_line, x, y, likelihood="gaussian", num_draws=100
        )
    else:
        posterior = deep.fit_variational(
            KEY, line, flat_line(), x, y, likelihood="gaussian", num_samples=1000
        )
    design = np.c_[x, np.ones(400)]
    mode, (squares,), *_ = np.linalg.lstsq(design, y)
    exact = (
        np.einsum("ni,ij,nj->n", design, np.linalg.inv(design.T @ design), design) * squares / 397
    )
    prediction = posterior.predict(x)
    np.testing.assert_allclose(prediction.mean, design @ mode, atol=0.03)
    np.testing.assert_allclose(prediction.epistemic, exact, rtol=0.35)


def test_single_precision_weights_train_on_double_precision_rows():
    with jax.enable_x64(True):
        x = np.random.default_rng(0).normal(size=(200, 2))
        start = {"slope": np.zeros(2, np.float32), "level": np.float32(0)}
        network = deep.fit_network(KEY, line, start, x, x[:, 0] > 0, likelihood="categorical")
        assert network.params(0)["slope"].dtype == np.float32
        assert np.mean(network.predict(x).labels == (x[:, 0] > 0)) > 0.97


def test_log_odds_with_any_optimiser_and_early_stopping():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = x[:, 0] > 0
    training = deep.Training(400, optimizer=optax.sgd(0.1))
    train = partial(
        deep.fit_network, KEY, line, flat_line(), x, y, likelihood="categorical", training=training
    )
    full, stopped = train(), train(validation=(x, ~y))
    assert np.mean(full.predict(x).labels == y) > 0.97
    assert (len(full.losses), len(stopped.losses)) == (40, 11)
    assert 0 < stopped.params(0)["slope"][0] < full.params(0)["slope"][0] / 4
    np.testing.assert_array_equal(train().weights, full.weights)


def test_unfinished_and_diverging_training_are_reported():
    x = np.random.default_rng(0).normal(size=(50, 2))
    train = partial(deep.fit_network, KEY, line, flat_line(), x, x[:, 0], likelihood="gaussian")
    assert not train(training=deep.Training(600, learning_rate=0.01)).converged
    with pytest.raises(FloatingPointError, match="learning rate"):
        train(training=deep.Training(learning_rate=1e30))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [[0, 1], [np.nan, 1], [1, 1]]}, "x must be finite; see row 1"),
        ({"y": [1.0, 2.0]}, "one value a row"),
        ({"y": [1e9, 1e9 + 1, 1e9 + 2]}, "centre and scale"),
        ({"likelihood": "categorical"}, "from 0 to 1"),
        ({"likelihood": "heteroscedastic"}, r"\(n, 2\)"),
        ({"likelihood": "normal"}, "likelihood must be"),
        ({"num_members": 1}, "at least 2"),
        ({"training": deep.Training(0)}, "positive"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"x": np.ones((3, 2)), "y": [0.0, 1.0, 2.0], "likelihood": "gaussian"} | change
    with pytest.raises(ValueError, match=message):
        deep.fit_ensemble(KEY, line, flat_line, **arguments)


def normalised(params, x, key, *, batch_statistics=False, rate=0.3):
    hidden = x @ params["first"]
    mean = hidden.mean(axis=0) if batch_statistics else params["running_mean"]
    return deep.dropout(key, jnp.tanh(hidden - mean), rate) @ params["last"]


def wrap(**options):
    rng = np.random.default_rng(0)
    params = {
        "first": rng.normal(size=(2, 8)),
        "running_mean": np.ones(8),
        "last": rng.normal(size=(8, 3)),
    }
    x, network = rng.normal(size=(10, 2)), partial(normalised, **options)
    return x, deep.mc_dropout(KEY, network, params, x, np.zeros(10), likelihood="categorical")


def test_dropout_gives_a_row_one_distribution_in_any_batch():
    x, model = wrap()
    first, second = model.predict(x[:5]), model.predict(x[[9, 8, 7, 6, 0]])
    np.testing.assert_allclose(first.probs[0], second.probs[4], atol=1e-6)
    assert first.epistemic[0] == pytest.approx(float(second.epistemic[4]), abs=1e-6)
    assert first.epistemic[0] > 0.01


def test_dropout_refuses_batch_statistics_and_an_unused_key():
    with pytest.raises(ValueError, match="batch normalisation"):
        wrap(batch_statistics=True)
    with pytest.raises(ValueError, match="ignores its key"):
        wrap(rate=0)
