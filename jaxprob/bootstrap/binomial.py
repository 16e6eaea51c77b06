"""Intervals for shares, which stay sound where resampling sees too few events."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, as_floats, nan_unless, require, same_shape
from jaxprob._arrays import check_level as check_level

_REACH, _GRID_POINTS = 18.0, 2049


def proportion_interval(
    successes: ArrayLike, trials: ArrayLike, *, level: float = 0.95
) -> tuple[Array, Array]:
    """Clopper and Pearson's exact interval, which covers at least `level` at every rate and size.

    Args:
        successes: Counts of any shape. They may be fractional, as effective counts are.
        trials: Counts of the same shape. With no trials the interval is [0, 1].
        level: Static.

    Examples:
        >>> low, high = proportion_interval(20, 20)
        >>> print(f"{low:.3f} {high:.3f}")
        0.832 1.000
    """
    check_level(level)
    hits, total = as_floats(successes, "successes"), as_floats(trials, "trials")
    same_shape(successes=hits, trials=total)
    ok = require((hits >= 0) & (hits <= total) & (total < jnp.inf), "need 0 <= successes <= trials")
    ends: tuple[Array, Array] = exact_bounds(hits, total - hits, level)
    return nan_unless(ok, ends)


@jax.jit
def exact_bounds(hits: Array, misses: Array, level: float) -> tuple[Array, Array]:
    """The unchecked core of `proportion_interval`."""
    a, b = jnp.stack([hits, misses]), jnp.stack([misses, hits]) + 1
    log_odds = jnp.vectorize(_beta_quantile)(jnp.maximum(a, 1e-3), b, (1 - level) / 2)
    log_odds = jnp.where(a > 0, log_odds, -jnp.inf)
    return jax.nn.sigmoid(log_odds[0]), jax.nn.sigmoid(-log_odds[1])


def _beta_quantile(a: Array, b: Array, tail: Array) -> Array:
    """The log odds of a beta quantile, by summing the density on a grid about its mode.

    Inverting `betainc` would be shorter, but in float32 it loses every digit by a million trials.
    """
    few, many = jnp.minimum(a, b), jnp.maximum(a, b)
    step = 2 * _REACH / _GRID_POINTS * jnp.sqrt(1 / many + 1 / few + 0.5 / few**2)
    boundaries = step * (jnp.arange(_GRID_POINTS + 1) - _GRID_POINTS / 2)
    offsets = boundaries[1:] - step / 2
    # Written in the rarer outcome, where nothing large cancels.
    towards = jnp.where(a < b, offsets, -offsets)
    mass = jnp.exp(few * towards - (a + b) * jnp.log1p(few / (a + b) * jnp.expm1(towards)))
    below = jnp.cumulative_sum(mass, include_initial=True)
    return jnp.log(a / b) + jnp.interp(tail * below[-1], below, boundaries)
