"""A negative binomial count whose log mean `f` is normal. `shape` is that of its gamma factor."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from jaxprob.gp._quadrature import expectation, normal_nodes

_NODES = 32
_NEWTON_STEPS = 25
_LOG_GAMMA_GRID = np.linspace(-18, 18, 109)
"""In standard deviations. The log of a gamma variable can have an exponential tail."""


def log_mass(y: Array, f: Array, shape: Array) -> Array:
    """`log p(y | f)`."""
    odds = f - jnp.log(shape)
    ways = special.gammaln(y + shape) - special.gammaln(shape) - special.gammaln(y + 1)
    return ways + y * odds - (y + shape) * jax.nn.softplus(odds)


def log_prob(y: Array, mean: Array, variance: Array, shape: Array) -> Array:
    """`log p(y)`, by quadrature about the peak, since a large count pins `f` down closely."""

    def curvature(f: Array) -> Array:
        odds = f - jnp.log(shape)
        return (y + shape) * jax.nn.sigmoid(odds) * jax.nn.sigmoid(-odds) + 1 / variance

    def newton(_: int, f: Array) -> Array:
        slope = y - (y + shape) * jax.nn.sigmoid(f - jnp.log(shape)) - (f - mean) / variance
        return f + jnp.clip(slope / curvature(f), -1, 1)

    precision = 1 / (1 / (y + 0.5) + 1 / shape)
    start = mean + (jnp.log(y + 0.5) - mean) * precision / (precision + 1 / variance)
    peak = jax.lax.stop_gradient(jax.lax.fori_loop(0, _NEWTON_STEPS, newton, start))
    width = jax.lax.stop_gradient(jax.lax.rsqrt(curvature(peak)))
    points, weights = normal_nodes(_NODES, mean)
    f = peak + width * points
    joint = log_mass(y, f, shape) + stats.norm.logpdf(f, mean, jnp.sqrt(variance))
    terms = joint - stats.norm.logpdf(points) + jnp.log(weights)
    return jax.nn.logsumexp(terms, axis=0) + jnp.log(width)


def cdf(y: Array, mean: Array, variance: Array, shape: Array) -> Array:
    """The chance of at most `y`: that `f` is below the log ratio of two gamma variables.

    Quadrature runs over the narrower of the two sides, across which the other's cdf is smooth.
    """
    more = jnp.floor(jnp.maximum(y, 0)) + 1

    def given(f: Array) -> Array:
        return 1 - special.betainc(more, shape, jax.nn.sigmoid(f - jnp.log(shape)))

    spread = jnp.sqrt(1 / more + 1 / shape + (1 / more**2 + 1 / shape**2) / 2)
    ratio = jnp.log(more) + spread * jnp.asarray(_LOG_GAMMA_GRID[:, None], mean.dtype)
    weights = jax.nn.softmax(log_mass(more, ratio, shape), axis=0)
    over_ratio = jnp.sum(weights * special.ndtr((ratio - mean) / jnp.sqrt(variance)), axis=0)
    chance = jnp.where(variance < spread**2 / 8, expectation(given, mean, variance, 6), over_ratio)
    return jnp.where(y < 0, 0, jnp.clip(chance, 0, 1))


def quantile(prob: Array, mean: Array, variance: Array, shape: Array) -> Array:
    """The least count whose `cdf` reaches `prob`, by bisection that widens until it must hold."""

    def middle(low: Array, high: Array) -> Array:
        return jnp.floor(jnp.where(high < jnp.inf, (low + high) / 2, 2 * low + 2 + jnp.exp(mean)))

    def narrow(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        guess = middle(*bracket)
        short = cdf(guess, mean, variance, shape) < prob
        return jnp.where(short, guess, bracket[0]), jnp.where(short, bracket[1], guess)

    def is_open(bracket: tuple[Array, Array]) -> Array:
        guess = middle(*bracket)
        return jnp.any((bracket[0] < guess) & (guess < bracket[1]))

    bracket = jnp.full_like(mean, -1), jnp.full_like(mean, jnp.inf)
    return jax.lax.while_loop(is_open, narrow, bracket)[1] + 0 * mean
