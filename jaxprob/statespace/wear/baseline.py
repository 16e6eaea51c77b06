"""What is normal for each unit, learned as its readings arrive and without looking ahead."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._record import Record

# Variances, in units of the readings' noise variance.
_READING = 5.0  # Noise is autocorrelated, so one reading says less than its size suggests.
_DRIFT = 2e-4
_REPAIR = 1.5
# Departures past this many standard deviations barely move the baseline: they may be wear.
_CLIP = 1.3
_HARMLESS_CLIP = 2.0
_SETTLING_STEPS = 3
# A harmless episode that was under way at a renewal has ended within this many readings.
_EARLY_STEPS = 20
_FEWEST_TO_SHARE = 5


class Departure(NamedTuple):
    """Readings against the baseline, and that baseline, both `(..., units, sensors)`."""

    excess: Array
    usual: Array


class Baseline(Record):
    """A robust Kalman filter for each unit and sensor, on readings whose noise is about 1.

    Attributes:
        level: `(units, sensors)`, NaN before the first reading.
        variance: Of `level`.
        seen: Readings since the last renewal.
        shared: `(sensors,)` what season and weather add to every unit.
    """

    level: Array
    variance: Array
    seen: Array
    shared: Array

    @classmethod
    def start(cls, units: int, sensors: int) -> Self:
        """Before any reading."""
        zeros = jnp.zeros((units, sensors))
        return cls(zeros + jnp.nan, zeros + _READING, zeros, jnp.zeros(sensors))

    @property
    def is_new(self) -> Array:
        """`(units, sensors)` whether the level may yet prove to have been learned in an episode."""
        return self.seen < _EARLY_STEPS

    def forget(self, which: Array) -> Self:
        """Learn these `(units, sensors)` levels afresh."""
        variance = jnp.where(which, _READING, self.variance)
        return self.replace(level=jnp.where(which, jnp.nan, self.level), variance=variance)

    def step(
        self, readings: Array, renewed: Array, share: bool, harm: Array
    ) -> tuple[Self, Departure]:
        """Take one step's readings, then renew.

        With `share`, which is static, the units' median change is removed. `harm` has, for each
        sensor, the sign of the departures that may be wear, or 0 if either may be.
        """
        change = readings - self.level
        shared = self.shared
        if share:
            enough = (~jnp.isnan(change)).sum(0) >= _FEWEST_TO_SHARE
            shared = jnp.where(enough, jnp.nanmedian(change, axis=0), shared)
        excess, known = change - shared, ~jnp.isnan(change)
        error = jnp.where(known, excess, 0)
        # A jump straight after a renewal is a new unit or a new sensor, and not wear.
        settling = (self.seen < _SETTLING_STEPS) | (self.is_new & (error * harm < 0))
        jump = jnp.where(settling, error**2 - 16, 0)
        variance = jnp.maximum(self.variance, 16 * jump)
        clip = jnp.where(error * harm < 0, _HARMLESS_CLIP, _CLIP)
        noise = _READING * jnp.maximum(1, error**2 / (clip**2 * (1 + variance)))
        gain = known * variance / (variance + noise)
        level = jnp.where(jnp.isnan(self.level), readings - shared, self.level + gain * error)
        following = self.replace(
            level=level,
            variance=variance * (1 - gain) + _DRIFT + _REPAIR * renewed[:, None],
            seen=jnp.where(renewed[:, None], 0, self.seen + known),
            shared=shared,
        )
        return following, Departure(excess / jnp.sqrt(1 + variance), level + shared)


@partial(jax.jit, static_argnames="share")
def track_baseline(readings: Array, renewed: Array, share: bool, harm: Array) -> Departure:
    """Run `Baseline.step` from the start over `(time, units, sensors)` readings."""
    start = Baseline.start(*readings.shape[1:])
    return jax.lax.scan(
        lambda state, now: state.step(*now, share, harm), start, (readings, renewed)
    )[1]
