"""Learn what context, season and weather do to the readings, and how noisy they are."""

import numpy as np

from jaxprob._arrays import Floats
from jaxprob.fleet.features.cleaning import Flags, PeriodRules, context_terms
from jaxprob.fleet.features.robust import empty_slices_allowed, spread

FEWEST_TO_SHARE = 5
_MOST_CELLS = 400_000
# The spread of the fleet's median change, in standard errors, would be about 1.25 by chance alone.
_CLEAR_WEATHER = 2.0
# A change that began within this many horizons has had no time to show that it passes.
_TOO_RECENT = 8
# The weather does not move by this many of its standard deviations in one period.
_WILDEST_WEATHER = 8.0
_NOISE_LAG = 5


@empty_slices_allowed()
def fit_period_rules(means: Floats, renewed: Flags, smooth: Flags, horizon: int) -> PeriodRules:
    """Learn from changes between readings, in which offsets and wear all but cancel.

    Args:
        means: `(periods, assets, sensors)`.
        renewed: `(periods, assets)`.
        smooth: `(conditions,)` False for counters and flags, which have no weather.
        horizon: In periods.
    """
    conditions, every = len(smooth), -(-renewed.size // max(_MOST_CELLS, 50 * len(renewed)))
    means, renewed = means[:, ::every], renewed[:, ::every]
    columns = np.concatenate([means[..., :conditions], context_terms(means[..., conditions:])], -1)
    changes = _changes(columns, 1)
    shared = np.nanmedian(changes, axis=1, keepdims=True)
    reporting = (~np.isnan(changes[..., :conditions])).sum(1, keepdims=True)
    standard_errors = (shared[..., :conditions] * reporting**0.5)[:, 0]
    own = changes[..., :conditions].reshape(-1, conditions)
    weather = smooth & (spread(standard_errors) > _CLEAR_WEATHER * spread(own))
    read_later = np.cumsum(~np.isnan(means).all(-1)[::-1], axis=0)[::-1] > 1
    returns = renewed.any() and read_later[renewed].mean() > 0.5
    share = bool(means.shape[1] >= FEWEST_TO_SHARE and smooth.any() and (returns or weather.any()))

    changes = (changes - share * shared).reshape(-1, columns.shape[-1])
    terms = np.nan_to_num(changes[:, conditions:])
    slopes = np.stack([_slopes(terms, change) for change in changes[:, :conditions].T], axis=1)
    adjusted = PeriodRules(slopes, np.ones(conditions), share).apply(means)
    noise = _noise(adjusted, share)
    passing = _passing_change(adjusted[: -_TOO_RECENT * horizon] / noise)
    limit = np.where(weather, np.inf, smooth * passing)
    step = _WILDEST_WEATHER * np.fmax(spread(shared[:, 0, :conditions]) / noise, 1)
    return PeriodRules(slopes, noise, share, limit, step)


def _noise(adjusted: Floats, share: bool) -> Floats:
    changes = _changes(adjusted, min(_NOISE_LAG, max(len(adjusted) // 3, 1)))
    changes -= share * np.nanmedian(changes, axis=1, keepdims=True)
    changes = changes.reshape(-1, adjusted.shape[-1])
    robust = spread(changes)
    # A coarse sensor seldom changes, and its robust spread would make every change look huge.
    bounded = np.clip(changes, -10 * robust, 10 * robust, where=robust > 0, out=changes)
    noise = np.fmax(robust, np.nanstd(bounded, axis=0) / 2) / 2**0.5
    return np.where(noise > 1e-6, noise, 1.0)


def _passing_change(readings: Floats) -> Floats:
    """For each sensor, the largest move of the whole fleet that has been seen to come and go."""
    if len(readings) == 0:
        return np.zeros(readings.shape[-1])
    departures = readings - np.nanmedian(readings, axis=0)
    enough = (~np.isnan(departures)).sum(1) >= FEWEST_TO_SHARE
    path = np.where(enough, np.nanmedian(departures, axis=1), np.nan)
    rise = np.nanmax(path - np.fmin.accumulate(path), axis=0)
    fall = np.nanmax(np.fmax.accumulate(path) - path, axis=0)
    return np.array(np.nan_to_num(np.minimum(rise, fall)))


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
