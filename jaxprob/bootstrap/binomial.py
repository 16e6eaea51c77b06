"""Intervals for shares, which stay sound where resampling sees too few events."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from jaxprob._arrays import ArrayLike, as_floats, check_level, nan_unless, require, same_shape
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._weights import on_host

_NODES, _STEPS = 16, 4


@entry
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
    hits, total = on_host(as_floats(successes, "successes")), on_host(as_floats(trials, "trials"))
    same_shape(successes=hits, trials=total)
    ok = require((hits >= 0) & (hits <= total) & (total < jnp.inf), "need 0 <= successes <= trials")
    return nan_unless(ok, exact_bounds(hits, total - hits, level=level))


@kernel(row_axis=0, stream=True)
def exact_bounds(hits: Array, misses: Array, *, level: float) -> tuple[Array, Array]:
    """The unchecked core of `proportion_interval`."""
    a, b = jnp.stack([hits, misses]), jnp.stack([misses, hits]) + 1
    log_odds = _beta_quantile(jnp.maximum(a, 1e-3), b, (1 - level) / 2)
    log_odds = jnp.where(a > 0, log_odds, -jnp.inf)
    return jax.nn.sigmoid(log_odds[0]), jax.nn.sigmoid(-log_odds[1])


def _beta_quantile(a: Array, b: Array, tail: float) -> Array:
    """The log odds of beta quantiles, by Newton's method on the log of the integrated density.

    Inverting `betainc` would be shorter, but in float32 it loses every digit by a million trials.
    """
    few, share = jnp.minimum(a, b), jnp.minimum(a, b) / (a + b)
    spread, to_rarer = jnp.sqrt(1 / a + 1 / b), jnp.where(a < b, 1, -1)
    # Gauss-Legendre nodes on [0, 1], squared to crowd them where the density is highest.
    roots, masses = np.polynomial.legendre.leggauss(_NODES)
    nodes, weights = (
        jnp.asarray(x, a.dtype).reshape(-1, *[1] * a.ndim)
        for x in ((roots + 1) ** 2 / 4, masses * (roots + 1) / 2)
    )

    def log_density(offset: Array) -> Array:
        """Relative to the mode, and written in the rarer outcome, where nothing large cancels."""
        towards = jnp.minimum(to_rarer * offset, 60)
        return few * towards - (a + b) * jnp.log1p(share * jnp.expm1(towards))

    def cube_root_offset(z: Array | float) -> Array:
        """Wilson and Hilferty's approximation to the point `z` normal deviations out."""
        return 3 * jnp.log1p(z * spread / 3)

    def beyond(offset: Array, side: Array | int) -> tuple[Array, Array]:
        """The log density at a point, and the mass on one side of it over that density."""
        height, slope = jax.jvp(log_density, (offset,), (jnp.ones_like(offset),))
        # Far enough for the normal middle and the exponential tail, or for the tangent, which a
        # concave function stays under.
        ample = cube_root_offset(8) + 16 / jnp.where(side < 0, a, b)
        reach = 1 / jnp.maximum(-side * slope / 16, 1 / ample)
        heights = log_density(offset + side * reach * nodes)
        return height, reach * (weights * jnp.exp(heights - height)).sum(axis=0)

    def improve(_: Array, offset: Array) -> Array:
        height, width = beyond(offset, -1)
        return offset - width * (height + jnp.log(width / wanted))

    sides = jnp.array([-1, 1], a.dtype)
    wanted = tail * jax.lax.map(lambda side: beyond(jnp.zeros_like(a), side)[1], sides).sum(axis=0)
    start = -cube_root_offset(-ndtri(tail))
    offset: Array = jax.lax.fori_loop(0, _STEPS, improve, start.astype(a.dtype))
    return jnp.log(a / b) + offset
