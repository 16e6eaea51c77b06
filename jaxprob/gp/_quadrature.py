"""Gauss-Hermite quadrature over one normal variable for each row."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array


def normal_nodes(count: int, like: Array) -> tuple[Array, Array]:
    """`(count, 1)` points and weights for the mean of a function of a standard normal."""
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    nodes = jnp.asarray(np.stack([points, weights / weights.sum()])[..., None], like.dtype)
    return nodes[0], nodes[1]


def expectation(
    function: Callable[[Array], Array], mean: Array, variance: Array, count: int = 16
) -> Array:
    """The `(n,)` means of an elementwise `function` of normal variables."""
    points, weights = normal_nodes(count, mean)
    return jnp.sum(weights * function(mean + jnp.sqrt(variance) * points), axis=0)
