"""Which readings can be trusted, for each asset and sensor."""

from enum import IntEnum
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import polars as pl
from jax import Array

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.data import Readings
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.features.summaries import Summaries

_SAMPLE_STRETCHES, _STRETCH_ROWS, _SAMPLE_CELLS = 40, 2500, 200_000
# A sensor is stuck, or silent, once that has lasted this many times its 99% quantile.
_STUCK_FACTOR, _FEWEST_STUCK, _FEWEST_SILENT = 3, 3, 2
# In standard deviations of the noise: a move away from wear that no real change would explain,
# the least sign of wear, and how near a reading must come to count as restored.
_SHIFT, _WORN, _RESTORED = 6.0, 2.5, 3.0
# The least change from one reading to the next that is called a jump.
_SUDDEN = 4.0
# A fall of this size shows that a usual level was learned while the sensor read high.
_EASED = 4.0
# A passing rise does not lift the mean of the last few horizons by this much.
_LASTING_WEAR = 4.5


class Fault(IntEnum):
    """What is wrong with a sensor. The first that applies is the one named."""

    NONE = 0
    STUCK = 1
    OUT_OF_RANGE = 2
    SHIFTED = 3
    SILENT = 4


class TrustRules(Record):
    """What each sensor does when it is sound.

    Attributes:
        stuck_after: `(sensors,)` how many equal readings in a row mean that it is stuck.
        silent_after: `(sensors,)` how many periods without one, while the asset runs, are a fault.
        spiky: `(sensors,)` whether the history shows wild periods to be isolated, and so noise.
        smooth: `(conditions,)` False for counters and flags.
        harm: `(conditions,)` the sign of the change that wear brings, or 0 if that is not known.
    """

    stuck_after: Floats
    silent_after: Floats
    spiky: Flags
    smooth: Flags
    harm: Floats


class TrustState(Record):
    """`(assets, sensors)` arrays. Those from `shifted_for` to `offset` cover conditions alone.

    Attributes:
        held: The last value, if its period had only one.
        run: How many readings in a row have had that value.
        wild_for: How many periods in a row have been wild.
        stale: The periods that the asset has run since this sensor was last read. NaN before then.
        shifted_for: The periods for which it has been set aside for moving away from wear, or 0.
        jumped: Whether that move was sudden and went beyond its recent level, as a probe's does.
        new_probe: Whether such a jump has lasted, and been accepted, since the last repair.
        latest: Its last reading, trusted or not.
        offset: What is taken off a sensor whose jump has lasted, as a new probe's does.
        fault: A `Fault`.
    """

    held: Array
    run: Array
    wild_for: Array
    stale: Array
    shifted_for: Array
    jumped: Array
    new_probe: Array
    latest: Array
    offset: Array
    fault: Array

    @classmethod
    def start(cls, assets: int, sensors: int, conditions: int) -> Self:
        """Before any reading."""
        zeros, blank = jnp.zeros((assets, sensors)), jnp.full((assets, sensors), jnp.nan, float)
        narrow = zeros[:, :conditions]
        return cls(
            held=blank,
            run=zeros,
            wild_for=zeros,
            stale=blank,
            shifted_for=narrow,
            jumped=narrow > 0,
            new_probe=narrow > 0,
            latest=blank[:, :conditions],
            offset=narrow,
            fault=zeros.astype(jnp.int8),
        )


def screen(rules: TrustRules, state: TrustState, now: Summaries) -> tuple[TrustState, Array]:
    """Blank the `(assets, sensors)` means of stuck sensors, lone spikes and wild contexts.

    A condition sensor that stays wild is still used, held to its range: it may be right.
    """
    running = (now.running > 0)[:, None]
    read, flat = ~jnp.isnan(now.means), ~jnp.isnan(now.held)
    rows = jnp.where(running, now.running[:, None], now.rows[:, None])
    run = jnp.where(now.held == state.held, state.run + rows, rows * flat)
    run = jnp.where(read | flat, run, state.run)
    held_long = run >= rules.stuck_after
    # One sensor may rest at a fixed value while its asset is off, but not all of them.
    frozen = held_long.all(1, keepdims=True) & (now.use != 0)[:, None]
    was_stuck = state.fault == Fault.STUCK
    stuck = held_long & (running | frozen | was_stuck)

    wild_for = jnp.where(read, (state.wild_for + 1) * now.wild, state.wild_for)
    spike = (wild_for == 1) & rules.spiky
    out_of_range = (wild_for > 0) & ~spike
    is_context = jnp.arange(read.shape[1]) >= len(rules.harm)
    stale = jnp.where(read, 0, state.stale + running)
    faults = [stuck, out_of_range, stale >= rules.silent_after]
    fault = jnp.select(faults, [Fault.STUCK, Fault.OUT_OF_RANGE, Fault.SILENT], Fault.NONE)
    following = state.replace(
        held=jnp.where(read | flat, now.held, state.held),
        run=run,
        wild_for=wild_for,
        stale=stale,
        fault=fault.astype(jnp.int8),
    )
    return following, jnp.where(stuck | spike | (out_of_range & is_context), jnp.nan, now.means)


class Reference(NamedTuple):
    """What each asset's `(assets, conditions)` readings are compared with.

    Attributes:
        usual: Its own usual level, NaN while that is being learned.
        last: Its last trusted reading.
        recent: The mean of its trusted readings over the last few horizons.
    """

    usual: Array
    last: Array
    recent: Array


def is_eased(rules: TrustRules, readings: Array, known: Reference, is_new: Array) -> Array:
    """Whether a reading just after a repair, or early in a life, shows `usual` to be too high."""
    return (jnp.isnan(known.last) | is_new) & ((readings - known.usual) * rules.harm < -_EASED)


def set_aside_shifts(
    rules: TrustRules, state: TrustState, readings: Array, known: Reference, patience: float
) -> tuple[TrustState, Array]:
    """Blank a sensor that moves away from wear, so that it cannot cancel the others' warning.

    A slow drift, or the end of a passing rise, is blanked too, but only a jump is called a fault.
    After `patience` periods the move is taken for a new probe, and is subtracted from then on.
    That waits while the others warn, since it would subtract the wear too.
    """
    readings = readings - state.offset
    last = jnp.where(jnp.isnan(known.last), known.usual, known.last)
    toward_wear, step = (readings - known.usual) * rules.harm, (readings - last) * rules.harm
    against_recent = (readings - known.recent) * rules.harm
    warns = toward_wear > _WORN
    others_warn = warns.sum(1, keepdims=True) - warns > 0
    # A passing rise can end suddenly, but weeks of wear do not vanish with no work done.
    vanished = against_recent < -_LASTING_WEAR
    begins = (toward_wear < -_SHIFT) | ((step < -_SHIFT) & (others_warn | vanished))
    lasts = (state.shifted_for > 0) & ~(step > -_RESTORED)
    shifted_for = jnp.where(lasts, state.shifted_for + 1, begins & rules.smooth)
    sudden = (readings - state.latest) * rules.harm < -_SUDDEN
    beyond_recent = ~(against_recent > -_WORN)
    jumped = (shifted_for > 0) & (state.jumped | (sudden & beyond_recent))
    # After a passing rise, a sensor that still warns cancels nothing.
    shifted_for = jnp.where(warns & ~jumped, 0, shifted_for)
    settled = (shifted_for > patience) & ~jnp.isnan(step) & ~others_warn
    fault = state.fault[:, : len(rules.harm)]
    fault = jnp.where(jumped & (fault == Fault.NONE), jnp.int8(Fault.SHIFTED), fault)
    following = state.replace(
        shifted_for=jnp.where(settled, 0, shifted_for),
        jumped=jumped & ~settled,
        new_probe=state.new_probe | (jumped & settled),
        latest=jnp.where(jnp.isnan(readings), state.latest, readings),
        offset=state.offset + jnp.where(settled, readings - last, 0),
        fault=state.fault.at[:, : len(rules.harm)].set(fault),
    )
    return following, jnp.where(shifted_for > 0, jnp.nan, readings)


class Runs(NamedTuple):
    """For each sensor: the share of readings that repeat the last, and `TrustRules.stuck_after`."""

    repeats: Floats
    stuck_after: Floats


def measure_runs(readings: Readings, names: tuple[str, ...], period: float) -> Runs:
    """How long each sensor usually holds a value, in evenly spread stretches of the history."""
    starts = np.linspace(0, max(len(readings) - _STRETCH_ROWS, 0), _SAMPLE_STRETCHES).astype(int)
    positions = np.unique(starts[:, None] + np.arange(min(_STRETCH_ROWS, len(readings))))
    sample, repeats, longest = readings.take(positions), [], []
    opens_period = pl.struct("asset", pl.col("time") // period).is_first_distinct()
    for name in names:
        rows = sample.select("asset", "time", value=name).drop_nulls()
        lengths = rows.select(pl.struct("asset", "value").rle()).to_series().struct.field("len")
        longest.append(np.quantile(lengths.to_numpy(), 0.99) if len(lengths) else np.inf)
        # A coarse or filled-forward sensor repeats from row to row, but not from period to period.
        repeats.append(min(_share_repeated(rows), _share_repeated(rows.filter(opens_period))))
    return Runs(np.array(repeats), np.maximum(_STUCK_FACTOR * np.array(longest), _FEWEST_STUCK))


def _share_repeated(rows: pl.DataFrame) -> float:
    """Of the rows that follow another from their asset. With none, nothing has changed."""
    same = (pl.col("value") == pl.col("value").shift()).over("asset")
    return float(rows.select(same.mean().fill_null(1)).item())


def find_spiky(wild: Flags) -> Flags:
    """From `(periods, assets, sensors)` flags, the sensors whose wild periods are isolated."""
    repeated = (wild[1:] & wild[:-1]).sum((0, 1))
    return np.array((wild.sum((0, 1)) >= 3) & (repeated < 0.25 * wild.sum((0, 1))))


def usual_silence(readings: Summaries) -> Floats:
    """`TrustRules.silent_after`, from the gaps that each sensor has had in a sample of assets."""
    every = -(-readings.running.size // _SAMPLE_CELLS)
    clock = np.cumsum(readings.running[:, ::every] > 0, axis=0).T
    limits = []
    for means in readings.means[:, ::every].T:
        missed = np.diff(clock[~np.isnan(means)]) - 1
        usual = np.quantile(missed[missed >= 0], 0.99) if (missed >= 0).any() else 0
        limits.append(_STUCK_FACTOR * usual + _FEWEST_SILENT)
    return np.array(limits)
