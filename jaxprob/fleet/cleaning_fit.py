"""Learn the cleaning rules from a fleet's history."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy

from jaxprob._arrays import Floats
from jaxprob.fleet.cleaning import PeriodRules, RowRules, context_terms
from jaxprob.fleet.data import FleetData

_SAMPLE_ROWS = 200_000
_MOST_SETTINGS = 12
_MOST_REGIMES = 4096


@contextmanager
def _empty_slices_allowed() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


@_empty_slices_allowed()
def fit_row_rules(data: FleetData) -> RowRules:
    """Find glitches, off hours, multiplicative noise and operating regimes in a sample of rows."""
    count, conditions = len(data.sensors), len(data.config.sensors.condition)
    head = data.sensors.take(np.arange(min(count, 5000)))
    dense = head.height > 3 * head.select("asset", head["time"] // data.config.period).n_unique()
    chosen = np.random.default_rng(0).choice(count, min(count, _SAMPLE_ROWS), False)
    frame = data.sensors.take(np.sort(chosen))
    assets, rows = frame["asset"].to_numpy(), frame.drop("asset", "time").to_numpy(writable=True)
    idle_below = _idle_below(rows, conditions, dense)
    rows[(np.abs(rows) < idle_below).any(1)] = np.nan
    low, high = np.nanquantile(rows, [0.05, 0.95], axis=0)
    reach = np.where(high > low, 20 * (high - low), np.inf)
    low, high = low - reach, high + reach
    rows[(rows < low) | (rows > high)] = np.nan
    edges = [
        [] if i < conditions else _settings(x, rows[:, :conditions]) for i, x in enumerate(rows.T)
    ]
    sizes = np.array([len(cuts) + 1 for cuts in edges])
    sizes[np.cumprod(sizes, dtype=float) > _MOST_REGIMES] = 1
    logged = np.array([i < conditions and _multiplies(x, assets) for i, x in enumerate(rows.T)])
    logged &= (sizes == 1).all()
    origin = np.where(logged, 0, np.nan_to_num(np.nanmedian(rows, axis=0)))
    cuts = [
        np.pad(np.array(e, float), (0, _MOST_SETTINGS - len(e)), constant_values=np.inf)
        for e in edges
    ]
    rules = RowRules(
        origin=origin,
        logged=logged,
        low=low - origin,
        high=high - origin,
        idle_below=idle_below,
        edges=np.array(cuts) - origin[:, None],
        strides=np.where(sizes > 1, np.cumprod(sizes) // sizes, 0),
        centres=np.empty(0),
        scales=np.empty(0),
    )
    values = np.where(logged, np.log(np.abs(rows)), rows - origin)
    regime = np.asarray(rules.regime(rows - origin))
    centres, scales = _by_regime(values, regime, assets, int(sizes.prod()))
    centres[:, conditions:] = np.nanmean(values[:, conditions:], axis=0)
    scales[:, conditions:] = np.nanstd(values[:, conditions:], axis=0)
    # Rounding error in a constant sensor must not pass for a signal.
    return rules.replace(
        centres=centres, scales=np.where(scales > 1e-9 * np.abs(origin), scales, 0)
    )


def _idle_below(rows: Floats, conditions: int, dense: bool) -> Floats:
    """Look for a sensor, contexts first, that rests near 0 at times when the others change too."""
    limits, readings = np.zeros(rows.shape[1]), rows[:, :conditions]
    for sensor in [*range(conditions, rows.shape[1]), *range(conditions)]:
        size = np.abs(rows[:, sensor])
        limit = 0.06 * np.nanquantile(size, 0.95)
        idle, running = size < limit, size >= limit
        if idle.mean() < 0.005 or idle.sum() < 3 * (running & (size < 2 * limit)).sum():
            continue
        resting, usual = (np.nanmedian(readings[rows], axis=0) for rows in (idle, running))
        collapsed = np.abs(resting) < 0.5 * np.abs(usual)
        changed = np.abs(resting - usual) > 2 * _spread(readings[running])
        # With one reading a period, a setting of 0 may be just another way of running.
        if (changed & (collapsed | dense)).any():
            limits[sensor] = limit
            break
    return limits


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
    pairs = np.log([(np.median(x), _spread(x)) for x in each if len(x) > 20]).reshape(-1, 2)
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


@_empty_slices_allowed()
def fit_period_rules(means: Floats, conditions: int, renewed: Any) -> PeriodRules:
    """Learn from changes between readings, in which offsets and wear all but cancel.

    `means` is `(time, assets, sensors)`.
    """
    columns = np.concatenate([means[..., :conditions], context_terms(means[..., conditions:])], -1)
    changes = _changes(columns, 1)
    shared = np.nanmedian(changes, axis=1, keepdims=True)
    reporting = (~np.isnan(changes[..., :conditions])).sum(1, keepdims=True)
    # By chance alone, this would be about 1.25.
    weather = _spread((shared[..., :conditions] * reporting**0.5)[:, 0]) / _spread(
        changes[..., :conditions].reshape(-1, conditions)
    )
    read_later = np.cumsum(~np.isnan(means).all(-1)[::-1], axis=0)[::-1] > 1
    returns = renewed.any() and read_later[renewed].mean() > 0.5
    share = bool(means.shape[1] >= 5 and (returns or (weather > 2).any()))
    changes = (changes - share * shared).reshape(-1, columns.shape[-1])
    terms = np.nan_to_num(changes[:, conditions:])
    slopes = np.stack([_slopes(terms, change) for change in changes[:, :conditions].T], axis=1)
    rules = PeriodRules(slopes, np.ones(conditions), share)
    slower = _changes(np.asarray(rules.apply(means)), 5)
    slower = (slower - share * np.nanmedian(slower, axis=1, keepdims=True)).reshape(-1, conditions)
    # A coarse sensor seldom changes, and its robust spread would make every change look huge.
    noise = np.maximum(_spread(slower), np.nanstd(slower, axis=0) / 2) / 2**0.5
    return rules.replace(noise=np.where(noise > 1e-6, noise, np.nan))


def _changes(values: Floats, lag: int) -> Floats:
    """Each reading less the last one that is at least `lag` periods older."""
    clock = np.arange(len(values))[:, None, None]
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, clock))
    return np.asarray(values[lag:] - np.take_along_axis(values, latest, axis=0)[:-lag])


def _slopes(terms: Floats, change: Floats) -> Floats:
    """Least squares without the wildest changes, keeping only the slopes that are clearly there."""
    slopes, rows = np.zeros(terms.shape[1]), ~np.isnan(change)
    if terms.shape[1] == 0 or rows.sum() < 10 * terms.shape[1]:
        return slopes
    for _ in range(2):
        inverse = np.linalg.pinv(terms[rows].T.astype(float) @ terms[rows], rcond=1e-6)
        slopes = inverse @ (terms[rows].T @ change[rows])
        errors = change - terms @ slopes
        rows &= np.abs(errors) <= 3 * np.std(errors[rows])
    clear = slopes**2 > 4 * np.diag(inverse) * np.var(errors[rows])
    return np.where(clear.any() & terms.any(0), slopes, 0)


def _spread(values: Floats) -> Floats:
    """A standard deviation down the first axis that ignores wild values."""
    return np.array(1.4826 * np.nanmedian(np.abs(values - np.nanmedian(values, axis=0)), axis=0))
