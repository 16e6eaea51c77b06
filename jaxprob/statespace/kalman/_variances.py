"""The search for a structural model's variances and ARMA coefficients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxprob._optimize import minimize
from jaxprob.statespace.kalman import _components
from jaxprob.statespace.kalman._components import Layout, Parameters

# Standard deviations, in units of the readings' unexplained steps. The search is linear in each
# below its knee, so that it can reach 0, and logarithmic above.
_KNEES = Parameters(0.1, 0.002, 0.003, 0.1, None, None)
_STARTS = (
    Parameters(0.5, 0.01, 0.01, 0.5, 0.0, 0.0),
    Parameters(0.05, 0.05, 0.05, 0.8, 0.7, 0.0),
)
_OFFSETS = 0.1 * np.sinh(np.linspace(-4.4, 4.4, 19))
"""Where a variance's posterior is measured: closely near its mode, and out to 60 times its root."""


@partial(jax.jit, static_argnums=0)
def search(layout: Layout, columns: Array, y: Array, unit: float, diffuse: float) -> Any:
    """Search from each start, on readings in `unit`s. The parameters return in the data's own."""
    sizes = (), (), (len(layout.seasons),), (), *((order,) for order in layout.arma)
    present = layout.level, layout.slope, True, True

    def free(start: Parameters) -> Parameters:
        stds = [np.arcsinh(std / knee) for std, knee in zip(start[:4], _KNEES[:4], strict=True)]
        ar = start.ar * (np.arange(layout.arma[0]) == 0)
        return Parameters(*map(np.broadcast_to, [*stds, ar, start.ma], sizes))

    def bound(x: Parameters, scale: Any = 1.0) -> Parameters:
        parts = zip(x[:4], _KNEES[:4], present, strict=True)
        level, slope, seasons, noise = (
            (scale * on * k * jnp.sinh(own)) ** 2 for own, k, on in parts
        )
        ar, ma = _components.stationary(x.ar), -_components.stationary(-x.ma)
        # The floor keeps the likelihood finite for a series with no noise at all.
        return Parameters(level, slope, seasons, noise + 1e-6 * scale**2, ar, ma)

    def each_series(x: Parameters) -> Any:
        return jax.lax.map(partial(_components.log_likelihood, layout, bound(x), columns), y)

    count = jnp.isfinite(y).sum()
    descend = partial(minimize, lambda x: -each_series(x)[0].sum() / count, tol=1e-8)
    found = jax.lax.map(descend, jax.tree.map(lambda *x: np.stack(x), *map(free, _STARTS)))
    best = jax.tree.map(lambda leaf: leaf[jnp.nanargmin(found.value)], found)
    last = jax.tree.map(lambda leaf: leaf[0], each_series(best.params)[1])
    averaged = _averaged(lambda x: each_series(x)[0].sum(), best.params)
    both = bound(best.params, unit), bound(averaged, unit)
    versions = [(own, _components.moving_states(layout, own, diffuse)) for own in both]
    return versions, last, -best.value * count, best.converged, best.num_iters


def _averaged(log_likelihood: Callable[[Parameters], Array], best: Parameters) -> Parameters:
    """Move each standard deviation to its mean given the rest, under a flat prior."""
    centres, unravel = ravel_pytree(best[:4])

    def moved(flat: Array) -> Parameters:
        return Parameters._make([*unravel(flat), *best[4:]])

    def along(index: Array) -> Array:
        def at(value: Array) -> Array:
            return log_likelihood(moved(centres.at[index].set(value)))

        grid = jnp.maximum(jnp.abs(centres[index]) + _OFFSETS, 0)
        heights, stds = jax.nn.softmax(jax.lax.map(at, grid)), jnp.sinh(grid)
        return jnp.arcsinh(jnp.trapezoid(heights * stds, stds) / jnp.trapezoid(heights, stds))

    return moved(jax.lax.map(along, jnp.arange(len(centres))))
