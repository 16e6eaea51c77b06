"""From raw readings to one comparable value for each asset, period and sensor."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._record import Record


class Tally(NamedTuple):
    """Running totals `(cells, sensors)` of readings. Rows can be added in any order."""

    readings: Array
    total: Array
    least: Array
    most: Array

    @classmethod
    def empty(cls, cells: int, sensors: int) -> Self:
        """Before any row."""
        return cls(*(jnp.full((cells, sensors), fill) for fill in (0.0, 0.0, jnp.inf, -jnp.inf)))

    def add(self, rows: Array, cells: Array) -> Self:
        """Count each row in its cell. NaN is skipped, and so is a cell past the end."""
        seen = ~jnp.isnan(rows)
        return type(self)(
            self.readings.at[cells].add(seen.astype(rows.dtype), mode="drop"),
            self.total.at[cells].add(jnp.where(seen, rows, 0), mode="drop"),
            self.least.at[cells].min(jnp.where(seen, rows, jnp.inf), mode="drop"),
            self.most.at[cells].max(jnp.where(seen, rows, -jnp.inf), mode="drop"),
        )

    def mean(self) -> Array:
        """The mean, without the highest and lowest reading where there are enough."""
        trimmed = (self.total - self.least - self.most) / (self.readings - 2)
        return jnp.where(self.readings > 2, trimmed, self.total / self.readings)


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
