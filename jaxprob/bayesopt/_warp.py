"""A monotone map that makes an outcome look more like a draw from a GP."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Warp(NamedTuple):
    """`log(u + below) - log(1 + above - u)`, standardised, where `u` is the outcome in [0, 1].

    A small `below` tames a few huge values, as a log does. A small `above` opens up a plateau of
    poor ones. With both large the map is linear.
    """

    below: Array
    above: Array
    centre: Any = 0.0
    scale: Any = 1.0

    def __call__(self, u: Any) -> Any:
        xp = self.below.__array_namespace__()
        stretched = xp.log1p(u / self.below) - xp.log1p(-u / (1 + self.above))
        return (stretched - self.centre) / self.scale

    def within(self, u: float) -> float:
        """The nearest outcome, on the host, that is well inside the map's domain."""
        return float(min(max(u, -0.9 * float(self.below)), 1 + 0.9 * float(self.above)))

    def inverse(self, warped: Any) -> Any:
        """Map back, in NumPy or JAX."""
        xp = warped.__array_namespace__()
        growth = xp.expm1(xp.clip(warped * self.scale + self.centre, -60, 60))
        return growth / (1 / self.below + (growth + 1) / (1 + self.above))

    def standardised(self, u: Array, mask: Array) -> "Warp":
        """Give the outcomes in `mask` zero mean and unit variance."""
        warped = self(u)
        centre = jnp.mean(warped, where=mask)
        variance = jnp.mean((warped - centre) ** 2, where=mask)
        return self._replace(
            centre=centre, scale=jnp.sqrt(jnp.where(variance > 1e-20, variance, 1))
        )

    def slopes(self, u: Array, mask: Array) -> Array:
        """The derivative at each outcome.

        At the extremes it is taken halfway to the next value: otherwise the likelihood would grow
        without limit as `below` or `above` went to zero.
        """
        second_lowest = jnp.min(u, where=mask & (u > 0), initial=1)
        second_highest = jnp.max(u, where=mask & (u < 1), initial=0)
        inner = jnp.clip(u, second_lowest / 2, (1 + second_highest) / 2)
        slopes: Array = (1 / (inner + self.below) + 1 / (1 - inner + self.above)) / self.scale
        return slopes

    def log_jacobian(self, u: Array, mask: Array) -> Array:
        """The term that lets likelihoods under different warps be compared."""
        return jnp.sum(jnp.log(self.slopes(u, mask)), where=mask)
