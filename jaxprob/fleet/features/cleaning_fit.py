"""Learn from a fleet's history how to clean its rows of readings."""

from typing import Any

import numpy as np
import polars as pl
import scipy

from jaxprob._arrays import Floats
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features.cleaning import Flags, RowRules
from jaxprob.fleet.features.robust import empty_slices_allowed, spread

_SAMPLE_ROWS = 200_000
_MOST_SETTINGS = 12
_MOST_REGIMES = 4096
# A reading is wild this many times the width of the middle 80% beyond that middle.
_REACH = 25
# A sensor has heavy tails if its 1% and 99% quantiles lie this many robust deviations apart.
_HEAVY_SPAN = 30
# A counter or a flag repeats its last value more often than this.
COUNTER_REPEATS = 0.5


@empty_slices_allowed()
def fit_row_rules(data: FleetData, repeats: Floats, *, dense: bool) -> RowRules:
    """Find off hours, wild readings, each sensor's scale and the operating regimes.

    Args:
        data: The history. A sample of its rows is used.
        repeats: For each sensor, the share of its readings that equal the one before.
        dense: Whether a period holds several rows.
    """
    count, sensors = len(data.sensors), data.config.sensors
    chosen = np.random.default_rng(0).choice(count, min(count, _SAMPLE_ROWS), False)
    frame = data.sensors.take(np.sort(chosen))
    if sensors.usage and (frame[sensors.usage] != 0).any():
        frame = frame.filter(pl.col(sensors.usage).ne_missing(0))
    assets, conditions = frame["asset"].to_numpy(), len(sensors.condition)
    rows = frame.drop("asset", "time").to_numpy(writable=True)[:, : len(repeats)]
    is_condition = np.arange(len(repeats)) < conditions
    counter = is_condition & (repeats > COUNTER_REPEATS)
    soon = _fails_soon(frame, data)

    idle_below, resting_below = _idle_limits(rows, conditions, counter, soon, dense)
    rows[(np.abs(rows) < idle_below).any(1)] = np.nan
    low, high = np.nanquantile(rows, [0.1, 0.9], axis=0)
    reach = np.where(high > low, _REACH * (high - low), np.inf)
    wild = (rows < low - reach) | (rows > high + reach)
    tame = np.where(wild, np.nan, rows)

    cuts = [
        [] if i < conditions else _settings(x, tame[:, :conditions]) for i, x in enumerate(tame.T)
    ]
    sizes = np.array([len(each) + 1 for each in cuts])
    sizes[np.cumprod(sizes, dtype=float) > _MOST_REGIMES] = 1
    logged = is_condition & ~counter & [_multiplies(x, assets) for x in tame.T] & (sizes == 1).all()
    span = np.ptp(np.nanquantile(tame, [0.01, 0.99], axis=0), axis=0)
    long_tailed = ~logged & (sizes == 1).all() & (span > _HEAVY_SPAN * spread(tame)) & (span > 0)
    heavy = is_condition & (counter | long_tailed | _foretells_failure(wild, soon))
    logged &= ~heavy
    rows = np.where(heavy, rows, tame)

    origin = np.where(logged, 0, np.nan_to_num(np.nanmedian(rows, axis=0)))
    # A heavy-tailed sensor's large readings are never wild, but a count below zero is.
    floor = np.where(np.nanquantile(rows, 0.1, axis=0) >= 0, np.fmin(-high, -1), -np.inf)
    lowest = np.where(heavy, floor, low - reach)
    lowest = np.where(logged & (low > 0), low / (2 * _REACH), lowest)
    edges = np.full((len(cuts), _MOST_SETTINGS), np.inf)
    for sensor, each in enumerate(cuts):
        edges[sensor, : len(each)] = each
    rules = RowRules(
        origin=origin,
        logged=logged,
        low=np.nan_to_num(lowest - origin, nan=-np.inf, neginf=-np.inf),
        high=np.where(heavy | np.isnan(high), np.inf, high + reach - origin),
        idle_below=idle_below,
        edges=edges - origin[:, None],
        strides=np.where(sizes > 1, np.cumprod(sizes) // sizes, 0),
        centres=np.empty(0),
        scales=np.empty(0),
        resting_below=resting_below,
        tail_scale=np.where(heavy, _smallest_step(rows - origin), 0),
    )
    values, regime = rules.transform(rows - origin), rules.regime(rows - origin)
    values[np.isinf(values)] = np.nan
    centres, scales = _by_regime(values, regime, assets, int(sizes.prod()))
    centres[:, conditions:] = np.nanmean(values[:, conditions:], axis=0)
    scales[:, conditions:] = np.nanstd(values[:, conditions:], axis=0)
    # In a sensor that never moved, rounding error must be no signal and a real change a large one.
    least = 1e-3 * np.where(heavy, 1, np.maximum(np.abs(origin), 1))
    return rules.replace(centres=centres, scales=np.where(scales > 1e-6 * least, scales, least))


def _fails_soon(rows: pl.DataFrame, data: FleetData) -> Flags:
    """Whether each row's asset failed within two horizons of it."""
    failures = data.events.filter(event="failure").select("asset", "time", failure="time")
    joined = rows.select("asset", "time").join_asof(
        failures, on="time", by="asset", strategy="forward", check_sortedness=False
    )
    wait = (joined["failure"] - joined["time"]).fill_null(np.inf).to_numpy()
    return np.array(wait < 2 * data.config.horizon)


def _foretells_failure(marked: Flags, soon: Flags) -> Flags:
    """For each column of `marked`, whether it picks out rows that come shortly before failures."""
    hits, chances = marked[soon].sum(0), marked.sum(0)
    beyond_chance = scipy.stats.binom.sf(hits - 1, chances, soon.mean()) < 1e-3
    return np.array(beyond_chance & (hits > 3 * chances * soon.mean()))


def _smallest_step(deviations: Floats) -> Floats:
    """The size below which a heavy-tailed sensor is left linear."""
    steps = np.nanquantile(np.where(deviations == 0, np.nan, np.abs(deviations)), 0.05, axis=0)
    return np.array(np.fmax(spread(deviations), np.nan_to_num(steps, nan=1)))


def _idle_limits(
    rows: Floats, conditions: int, counter: Flags, soon: Flags, dense: bool
) -> tuple[Floats, Floats]:
    """Look for a sensor, contexts first, that rests near 0 at times when the others change too.

    Also return the limits by which the other sensors would pick out the same rows.
    """
    limits, sizes = np.zeros(rows.shape[1]), np.abs(rows)
    candidates = 0.06 * np.nanquantile(sizes, 0.9, axis=0)
    for sensor in [*range(conditions, rows.shape[1]), *np.flatnonzero(~counter[:conditions])]:
        size, limit = sizes[:, sensor], candidates[sensor]
        idle, running = size < limit, size >= limit
        if idle.mean() < 0.005 or idle.sum() < 3 * (running & (size < 2 * limit)).sum():
            continue
        others = rows[:, [s for s in range(conditions) if s != sensor or conditions == 1]]
        resting, usual = (np.nanmedian(others[which], axis=0) for which in (idle, running))
        collapsed = np.abs(resting) < 0.5 * np.abs(usual)
        changed = np.abs(resting - usual) > 2 * spread(others[running])
        # With one reading a period, a setting of 0 may be just another way of running.
        switched_off = (changed & (collapsed | dense)).any() and (dense or conditions > 1 or sensor)
        if switched_off and not _foretells_failure(idle[:, None], soon)[0]:
            limits[sensor] = limit
            below = sizes < candidates
            agrees = (below[idle].mean(0) > 0.9) & (below[running].mean(0) < 0.01)
            return limits, np.where(agrees, candidates, 0)
    return limits, limits


def _settings(context: Floats, readings: Floats) -> list[float]:
    """Cuts between the values of a context that sits at a few settings which move the readings."""
    values = np.nanquantile(context, np.linspace(0.002, 0.998, 500), method="nearest")
    gaps, span = np.diff(values), values[-1] - values[0]
    wide = gaps > 0.02 * span
    if not 0 < wide.sum() < _MOST_SETTINGS or gaps[wide].sum() < 0.8 * span:
        return []
    cuts = values[:-1][wide] + gaps[wide] / 2
    setting = np.searchsorted(cuts, context)
    within = sum(
        np.mean(setting == s) * np.nanvar(readings[setting == s], 0) for s in np.unique(setting)
    )
    return list(cuts) if (within < 0.9 * np.nanvar(readings, 0)).any() else []


def _multiplies(values: Floats, assets: Any) -> bool:
    """Whether the sensor keeps one sign, and is noisier on the assets where it reads higher."""
    values, assets = values[~np.isnan(values)], assets[~np.isnan(values)]
    if len(values) == 0 or max(np.mean(values > 0), np.mean(values < 0)) < 0.999:
        return False
    each = np.split(np.abs(values), np.flatnonzero(np.diff(assets)) + 1)[:500]
    pairs = np.log([(np.median(x), spread(x)) for x in each if len(x) > 20]).reshape(-1, 2)
    pairs = pairs[np.isfinite(pairs).all(1)]
    if len(pairs) < 5 or pairs[:, 0].std() < 0.03:
        return False
    return bool(scipy.stats.linregress(*pairs.T).slope > 0.6)


def _by_regime(values: Floats, regime: Any, assets: Any, regimes: int) -> tuple[Floats, Floats]:
    """Each regime's mean and spread, allowing for the assets that happen to run in it."""
    seen = ~np.isnan(values)

    def means(x: Floats, groups: Any, count: int) -> Floats:
        sums = [np.bincount(groups, column, count) for column in np.where(seen, x, 0).T]
        return np.array(np.divide(sums, [np.bincount(groups, c, count) for c in seen.T]).T)

    centres = means(values, regime, regimes)
    for _ in range(3 * (regimes > 1)):
        own = means(values - centres[regime], assets, 0)
        centres = means(values - own[assets], regime, regimes)
    scales = np.sqrt(means((values - centres[regime]) ** 2, regime, regimes))
    varies = means(np.abs(values - means(values, regime, regimes)[regime]), regime, regimes)
    return centres, np.where(varies > 1e-9 * np.abs(centres), scales, 0)
