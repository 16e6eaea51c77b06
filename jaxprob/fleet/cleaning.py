"""From raw readings to one comparable value for each asset, period and sensor."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._record import Record


def trimmed_mean(count: Any, total: Any, least: Any, most: Any) -> Any:
    """The mean, without the highest and lowest reading where there are enough. NaN if none."""
    xp = total.__array_namespace__()
    trimmed = (total - least - most) / xp.maximum(count - 2, 1)
    return xp.where(count > 2, trimmed, total / xp.where(count > 0, count, xp.nan))


class RowRules(Record):
    """What is done to each row. Arrays have one entry a sensor: condition first, then context.

    Attributes:
        origin: Subtracted in float64, before readings reach JAX.
        logged: Whether to take logs, because noise grows with the level.
        low: Readings outside `low` to `high` are glitches.
        idle_below: The asset is off when any sensor's size is below this.
        edges: `(sensors, most - 1)` cuts between the settings of a context that has only a few.
        strides: Turn those settings into the number of an operating regime.
        centres: `(regimes, sensors)`, NaN for a regime never seen.
        scales: Likewise.
    """

    origin: Floats
    logged: NDArray[np.bool_]
    low: Floats
    high: Floats
    idle_below: Floats
    edges: Floats
    strides: NDArray[np.integer]
    centres: Floats
    scales: Floats

    def regime(self, rows: Array) -> Array:
        """Each row's operating regime."""
        return ((rows[..., None] > self.edges).sum(-1) * self.strides).sum(-1)

    @jax.jit
    def apply(self, rows: Array) -> Array:
        """Clean `(rows, sensors)` readings from which `origin` has been subtracted."""
        idle = jnp.abs(rows + self.origin) < self.idle_below
        unusable = (idle | (jnp.isnan(rows) & (self.strides > 0))).any(-1, keepdims=True)
        sound = (rows >= self.low) & (rows <= self.high) & ~unusable
        values, regime = jnp.where(self.logged, jnp.log(jnp.abs(rows)), rows), self.regime(rows)
        standard = (values - jnp.asarray(self.centres)[regime]) / jnp.asarray(self.scales)[regime]
        return jnp.where(sound & jnp.isfinite(standard), standard, jnp.nan)


class PeriodRules(Record):
    """What is done to each period's means.

    Attributes:
        slopes: `(2 * contexts, conditions)` the effect of each context and of its square.
        noise: `(conditions,)` standard deviations, NaN for a sensor that never changes.
        share: Whether the assets share seasons and weather.
    """

    slopes: Floats
    noise: Floats
    share: bool

    def apply(self, means: Any) -> Any:
        """Condition readings `(..., conditions)` with context removed and noise near 1."""
        conditions = len(self.noise)
        terms = context_terms(means[..., conditions:])[..., None]
        effect = means.__array_namespace__().where(self.slopes == 0, 0, terms * self.slopes).sum(-2)
        return (means[..., :conditions] - effect) / self.noise


def context_terms(context: Any) -> Any:
    """Each context and its square."""
    return context.__array_namespace__().concat([context, context**2], axis=-1)
