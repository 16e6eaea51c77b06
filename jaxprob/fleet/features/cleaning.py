"""From raw readings to one comparable value for each asset, period and sensor."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._record import Record, static

type Flags = NDArray[np.bool_]


class CleanRows(NamedTuple):
    """Rows of readings after `RowRules.apply`.

    Attributes:
        values: `(rows, sensors)` standardised, and held to each sensor's range. NaN if unusable.
        idle: `(rows,)` whether the asset was switched off.
        wild: `(rows, sensors)` whether a reading lay outside its sensor's range.
    """

    values: Floats
    idle: Flags
    wild: Flags


class RowRules(Record):
    """What is done to each row. Arrays have one entry a sensor: condition first, then context.

    Attributes:
        origin: Subtracted in float64, so that float32 keeps the small differences.
        logged: Whether to take logs, because noise grows with the level.
        low: With `high`, the range outside which a reading is wild, less `origin`.
        idle_below: The asset is off when any sensor's size is below this.
        edges: `(sensors, most - 1)` cuts between the settings of a context that has only a few.
        strides: Turn those settings into the number of an operating regime.
        centres: `(regimes, sensors)`, NaN for a regime never seen.
        scales: Likewise.
        resting_below: Stands in for `idle_below` in rows that lack its sensor.
        tail_scale: Where positive, the sensor is a counter or has heavy tails, and is replaced by
            `arcsinh(reading / tail_scale)`.
    """

    origin: Floats
    logged: Flags
    low: Floats
    high: Floats
    idle_below: Floats
    edges: Floats
    strides: NDArray[np.integer]
    centres: Floats
    scales: Floats
    resting_below: Floats | float = 0.0
    tail_scale: Floats | float = 0.0

    def regime(self, rows: Floats) -> NDArray[np.intp]:
        """Each row's operating regime, from `(rows, sensors)` readings less `origin`."""
        regime = np.zeros(len(rows), np.intp)
        for sensor in np.flatnonzero(self.strides):
            regime += self.strides[sensor] * (rows[:, sensor, None] > self.edges[sensor]).sum(1)
        return regime

    def is_idle(self, readings: Floats) -> Flags:
        """`(rows,)` from `(rows, sensors)` readings in their own units."""
        if not (telling := self.idle_below > 0).any():
            return np.zeros(len(readings), bool)
        size = np.abs(readings)
        unknown = np.isnan(size[:, telling]).all(1)
        resting = unknown & (size < self.resting_below).any(1)
        return np.array((size < self.idle_below).any(1) | resting)

    def transform(self, rows: Floats) -> Floats:
        """Make each sensor's noise about the same at every level."""
        values = rows.copy()
        with np.errstate(divide="ignore"):
            values[:, self.logged] = np.log(np.abs(rows[:, self.logged]))
        tail_scale = np.broadcast_to(self.tail_scale, self.origin.shape)
        heavy = tail_scale > 0
        values[:, heavy] = np.arcsinh(rows[:, heavy] / tail_scale[heavy])
        return values

    def apply(self, readings: Floats) -> CleanRows:
        """Clean `(rows, sensors)` readings, given in their own units."""
        rows, idle = (readings - self.origin).astype(np.float32), self.is_idle(readings)
        unusable = idle | np.isnan(rows[:, self.strides > 0]).any(1)
        wild = ((rows < self.low) | (rows > self.high)) & ~unusable[:, None]
        regime = self.regime(rows) if self.strides.any() else 0
        low, high, centres, scales = (
            x.astype(np.float32) for x in (self.low, self.high, self.centres, self.scales)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            values = (self.transform(rows.clip(low, high)) - centres[regime]) / scales[regime]
        values[unusable[:, None] | np.isinf(values)] = np.nan
        return CleanRows(values, idle, wild)


class PeriodRules(Record):
    """What is done to each period's means.

    Attributes:
        slopes: `(2 * contexts, conditions)` the effect of each context and of its square.
        noise: `(conditions,)` standard deviations.
        share: Whether the assets share any season or weather.
        weather_limit: `(conditions,)` the most of a change common to the fleet that is taken for
            season or weather, in units of the noise. The rest may be wear.
        weather_step: `(conditions,)` likewise, the most in one period.
    """

    slopes: Floats
    noise: Floats
    share: bool = static()
    weather_limit: Floats | float = np.inf
    weather_step: Floats | float = np.inf

    def apply(self, means: Any) -> Any:
        """Condition readings `(..., conditions)` with context removed and noise near 1."""
        conditions = len(self.noise)
        terms = context_terms(means[..., conditions:])[..., None]
        effect = means.__array_namespace__().where(self.slopes == 0, 0, terms * self.slopes).sum(-2)
        return (means[..., :conditions] - effect) / self.noise


def context_terms(context: Any) -> Any:
    """Each context and its square."""
    return context.__array_namespace__().concat([context, context**2], axis=-1)
