"""A plain perceptron, and every method fitted to it with its defaults."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob import deep

METHODS = ("ensemble", "resampled", "laplace", "dropout", "swag", "variational", "sgmcmc")


@partial(jax.jit, static_argnums=0)
def init(sizes, key):
    shapes = [(before + 1, after) for before, after in pairwise(sizes)]
    counts = [rows * columns for rows, columns in shapes]
    pieces = jax.lax.split(jax.random.normal(key, (sum(counts),)), counts)
    blocks = [p.reshape(shape) / shape[0] ** 0.5 for p, shape in zip(pieces, shapes, strict=True)]
    return [(block[1:], block[0]) for block in blocks]


def features(layers, x, key=None):
    for index, (weight, bias) in enumerate(layers[:-1]):
        x = jax.nn.relu(x @ weight + bias)
        if key is not None:
            x = deep.dropout(jax.random.fold_in(key, index), x, 0.1)
    return x


def apply(layers, x, key=None):
    weight, bias = layers[-1]
    return features(layers, x, key) @ weight + bias


def fit(method, key, sizes, x, y, likelihood, **options):
    """`method` may also be "single": one network, with no uncertainty about its weights."""
    start = partial(init, sizes)
    if method == "resampled":
        return fit("ensemble", key, sizes, x, y, likelihood, resample=True, **options)
    if method in ("ensemble", "sgmcmc"):
        return getattr(deep, f"fit_{method}")(
            key, apply, start, x, y, likelihood=likelihood, **options
        )
    if method not in ("laplace", "single"):
        fit_one = getattr(deep, f"fit_{method}")
        return fit_one(key, apply, start(key), x, y, likelihood=likelihood, **options)
    network = deep.fit_network(key, apply, start(key), x, y, likelihood=likelihood, **options)
    if method == "single":
        return network
    params = network.params(0)
    return deep.fit_laplace(features, params, x, y, likelihood=likelihood, head=params[-1])


def wave(count, seed=0, noise=lambda x: 0.2):
    """Noisy points of sin(2x) on [-2, 2]."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, count)
    y = np.sin(2 * x) + noise(x) * rng.normal(size=count)
    return jnp.asarray(x[:, None]), jnp.asarray(y)
