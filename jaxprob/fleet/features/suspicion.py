"""Failures that the log holds twice, or dates late."""

from dataclasses import replace

import numpy as np
import polars as pl
import scipy

from jaxprob._arrays import Floats
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features.robust import empty_slices_allowed
from jaxprob.fleet.features.timeline import Timeline, time_since_failure
from jaxprob.statespace import wear

# Both mistakes are looked for within this many horizons of a failure.
_WINDOW = 2
_FEWEST = 3
# Even a botched repair does not fail again, so soon, this many times as often as others.
_WORST_INFANCY = 8
_CLEAR_RISE = 3.0


def find_echo(data: FleetData, until: float) -> tuple[float, int]:
    """The periods within which a second failure is the first entered again, and how many are.

    Both are 0 unless far more failures follow closely on another than new units could explain.
    """
    config, data = data.config, data.before(until)
    failures = data.events.with_columns(gap=time_since_failure()).filter(event="failure")
    if config.after_failure != "renewed" or failures.height < 2 * _FEWEST:
        return 0.0, 0
    window = _WINDOW * config.horizon
    close = failures["gap"].filter(failures["gap"] <= window).to_numpy()
    units = data.assets.height * failures["component"].n_unique()
    rate = (failures.height - len(close)) / (units * (until - data.first))
    by_chance = -np.expm1(-_WORST_INFANCY * rate * close.max(initial=0))
    surprise = scipy.stats.binom.sf(len(close) - 1, failures.height - len(close), by_chance)
    if len(close) < max(_FEWEST, failures.height / 5) or surprise > 1e-3:
        return 0.0, 0
    return float(close.max() / config.period), len(close)


@empty_slices_allowed()
def find_delay(readings: Floats, timeline: Timeline, horizon: int) -> int:
    """By how many periods failures are dated late, or 0.

    It shows as readings that peak, and are back to usual, before the date in the log.
    """
    periods = timeline.periods
    times, assets = np.nonzero(periods.failed.any(-1))
    if len(times) < _FEWEST:
        return 0
    harm = np.zeros(readings.shape[-1])
    excess = np.asarray(wear.track_baseline(readings, periods.renewed.any(-1), False, harm).excess)
    before = (times[:, None] - np.arange(_WINDOW * horizon + 1)).clip(min=0)
    profile = np.nan_to_num(np.nanmedian(np.nanmax(np.abs(excess[before, assets[:, None]]), -1), 0))
    delay = int(profile.argmax())
    is_late = profile[delay] > max(_CLEAR_RISE, 2 * profile[:2].max())
    return delay if is_late else 0


def backdated(data: FleetData, delay: float) -> FleetData:
    """With every failure moved `delay` earlier."""
    time = pl.col("time") - delay * (pl.col("event") == "failure")
    return replace(data, events=data.events.with_columns(time=time).sort("asset", "time"))
