"""Models with state, from Equinox and Flax NNX, against those libraries' own runs."""

import equinox as eqx
import jax
import numpy as np
import pytest

from jaxprob import deep, storage

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
X = RNG.normal([50, -20], [5, 2], (256, 2)).astype("f")  # Far from unit size, as BatchNorm allows.
Y = (X[:, 0] - 50) / 5 + RNG.normal(0, 0.1, 256).astype("f")
OPTIONS = {"likelihood": "gaussian", "training": deep.Training(600, 64, 0.02)}


class Net(eqx.Module):
    layers: list

    def __init__(self, key):
        first, last = jax.random.split(key)
        self.layers = [
            eqx.nn.BatchNorm(2, "batch", mode="batch", momentum=0.95),
            eqx.nn.Linear(2, 16, key=first),
            eqx.nn.Dropout(0.05),
            eqx.nn.Linear(16, "scalar", key=last),
        ]

    def features(self, x, state, key=None):
        x, state = self.layers[0](x, state)
        return self.layers[2](jax.nn.gelu(self.layers[1](x)), key=key), state

    def __call__(self, x, state, key=None):
        hidden, state = self.features(x, state, key)
        return self.layers[3](hidden), state


def over_rows(method, state, x, key=None):
    keys = None if key is None else jax.random.split(key, len(x))
    return jax.vmap(method, (0, None, 0), (0, None), axis_name="batch")(x, state, keys)


def with_equinox():
    return (
        eqx.nn.make_with_state(Net),
        lambda pair, x, key=None: over_rows(*pair, x, key),
        lambda pair, x: over_rows(pair[0].features, pair[1], x)[0],
    )


def with_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.norm, self.hidden = (
                nnx.BatchNorm(2, momentum=0.95, rngs=rngs),
                nnx.Linear(2, 16, rngs=rngs),
            )
            self.drop, self.head = nnx.Dropout(0.05, rngs=rngs), nnx.Linear(16, 1, rngs=rngs)

        def features(self, x):
            return self.drop(nnx.gelu(self.hidden(self.norm(x))))

        def __call__(self, x):
            return self.head(self.features(x))[:, 0]

    return lambda key: Net(nnx.Rngs(key)), lambda net, x: net(x), Net.features


@pytest.mark.parametrize("library", [with_equinox, with_nnx])
def test_batch_norm_is_learned_kept_and_saved(library):
    init, apply, features = library()
    fit = deep.fit_ensemble(KEY, apply, init, X, Y, num_members=2, validation=(X, Y), **OPTIONS)
    found = fit.predict(X)
    assert np.std(found.mean - Y) < 0.16
    np.testing.assert_allclose(fit.predict(X[:1]).mean, found.mean[:1], atol=1e-5)
    own = [jax.tree.leaves(apply(fit.params(member), X))[0] for member in range(2)]
    np.testing.assert_allclose(found.mean, np.mean(own, axis=0), atol=1e-5)
    loaded = storage.loads(storage.dumps(fit.detach())).attach(apply, init(KEY))
    np.testing.assert_allclose(loaded.predict(X).mean, found.mean, atol=1e-6)

    laplace = deep.fit_laplace(features, fit.params(0), X, Y, likelihood="gaussian")
    table = np.asarray(features(fit.params(0), X))
    expected = deep.fit_laplace_features(table, Y, likelihood="gaussian").predict(table)
    loaded = storage.loads(storage.dumps(laplace.detach())).attach(features, init(KEY))
    np.testing.assert_allclose(loaded.predict(X).mean, expected.mean, atol=1e-3)
