"""One damage index from many sensors. The failures teach which matter, and in which direction."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.statespace.wear.baseline import Departure
from jaxprob.statespace.wear.lives import Lives

# A failure gave warning if the index had risen this many standard deviations.
_WARNING = 3.0
_FEWEST_WARNINGS = 3
_FEWEST_FALSE_ALARMS = 30
_ROUNDS = 3


class Index(Record):
    """A weighted sum of departures, near 0 on a sound unit and with noise near 1.

    Attributes:
        weights: `(sensors,)`.
        response: `(sensors,)` how far each sensor moves for one unit of the index.
        contrast: `(sensors,)` weights that wear does not move and false alarms do, or zeros.
        margin_slope: A unit whose usual readings already look worn has less room left. Its index
            is divided by `1 + margin_slope * (weights @ usual - typical)`.
    """

    weights: Floats
    response: Floats
    contrast: Floats
    offset: float
    margin_slope: float
    typical: float

    @property
    def harm(self) -> Any:
        """`(sensors,)` the sign of the change that wear brings."""
        return self.response.__array_namespace__().sign(self.response)

    def predict(self, departure: Departure) -> Any:
        """`(..., units, 2)`: the damage, and the contrast that marks a false alarm."""
        xp, excess = departure.excess.__array_namespace__(), departure.excess
        telling = self.contrast != 0
        contrast = (xp.where(telling, excess, 0) * self.contrast).sum(-1)
        return xp.stack([self.damage(departure), xp.where(telling.any(), contrast, xp.nan)], -1)

    def damage(self, departure: Departure) -> Any:
        """The index `(..., units)`. Sensors that reported stand in for those that did not."""
        xp = departure.excess.__array_namespace__()
        present = ~xp.isnan(departure.excess)
        share = (present * (self.weights * self.response)).sum(-1)
        raw = (xp.nan_to_num(departure.excess) * self.weights).sum(-1) / xp.maximum(share, 0.5)
        return xp.where(share > 0.2, raw / self.margin(departure) - self.offset, xp.nan)

    def margin(self, departure: Departure) -> Any:
        """Each unit's room to wear, against a typical unit's."""
        xp = departure.usual.__array_namespace__()
        wornness = (xp.nan_to_num(departure.usual) * self.weights).sum(-1) - self.typical
        return xp.clip(1 + self.margin_slope * wornness, 0.5, 2)


class RunUps(NamedTuple):
    """For each failure that gave warning: when, the index then, and its steps to grow by e."""

    times: NDArray[np.intp]
    units: NDArray[np.intp]
    heights: Floats
    growth_times: Floats


def fit_index(departure: Departure, lives: Lives) -> Index | None:
    """Regress nearness to failure on the departures. None if too few failures gave warning."""
    departure = jax.device_get(departure)
    rows = lives.watched & ~np.isnan(np.asarray(departure.excess)).all(-1)
    if lives.failed.sum() < _FEWEST_WARNINGS or not rows.any():
        return None
    # A wild value should not decide the direction.
    excess = np.clip(np.nan_to_num(departure.excess[rows]), -50, 50).astype(float)
    remaining, young = lives.steps_to_failure[rows], lives.steps_watched[rows] < 20
    margin, growth_time, slope, typical = np.ones(len(excess)), 5.0, 0.0, 0.0
    for _ in range(_ROUNDS):
        weights, response = _direction(excess / margin[:, None], np.exp(-remaining / growth_time))
        plain = Index(weights, response, 0 * weights, 0.0, 0.0, 0.0).damage(departure)
        unit = noise(plain, lag=3)
        if not unit > 0:
            return None
        weights, response, plain = weights / unit, response * unit, plain / unit
        offset = float(np.ma.median(np.ma.masked_invalid(plain[rows][young])) or 0)
        seen = run_ups(plain - offset, lives)
        if not _beyond_chance(len(seen.heights), plain[rows] - offset, lives):
            return None
        usual = np.nan_to_num(departure.usual[seen.times, seen.units]) @ weights
        slope, typical = _margin_slope(usual, seen.heights), float(usual.mean())
        index = Index(weights, response, 0 * weights, offset, slope, typical)
        margin, growth_time = index.margin(departure)[rows], float(np.median(seen.growth_times))
    damage = index.damage(departure)
    if len(run_ups(damage, lives).times) == 0:
        return None
    passing = false_alarms(damage, lives, _WARNING)[rows]
    return index.replace(contrast=_contrast(excess, passing, index, damage[rows] < _WARNING))


def run_ups(index: Floats, lives: Lives) -> RunUps:
    """Measure the rise of a `(time, units)` index before each failure."""
    found, steps = [], lives.steps_watched
    for t, unit in zip(*np.nonzero(lives.failed & lives.watched), strict=True):
        backwards = index[t - steps[t, unit] : t + 1, unit][::-1]
        last = backwards[:8][~np.isnan(backwards[:8])][:2]
        if len(last) and last.mean() > _WARNING:
            above_half = np.argmax(np.nancumsum(backwards - last.mean() / 2)) + 1
            found.append((t, unit, last.mean(), above_half / np.log(2)))
    times, units, heights, growth_times = np.reshape(found, (-1, 4)).T
    return RunUps(times.astype(np.intp), units.astype(np.intp), heights, growth_times)


def _direction(excess: Floats, nearness: Floats) -> tuple[Floats, Floats]:
    """Least-squares weights, and the sensors' response, scaled so that their product is 1."""
    centred = excess - excess.mean(0)
    gram = centred.T @ centred
    response = centred.T @ nearness
    weights = np.linalg.solve(gram + 1e-3 * len(excess) * np.eye(len(gram)), response)
    return weights, response / max(weights @ response, 1e-30)


def false_alarms(damage: Floats, lives: Lives, height: float) -> NDArray[np.bool_]:
    """Where the index is over `height`, and later falls back of its own accord."""
    high, clock = damage > height, np.arange(len(damage))[:, None]

    def next_time(flags: NDArray[np.bool_]) -> Floats:
        return np.array(np.minimum.accumulate(np.where(flags, clock, len(clock))[::-1])[::-1])

    return high & (next_time(damage < 0.5) < next_time(lives.renewed))


def _contrast(excess: Floats, passing: Floats, index: Index, sound: Floats) -> Floats:
    """The direction that best tells false alarms from wear of the same size, with noise 1."""
    if passing.sum() < _FEWEST_FALSE_ALARMS:
        return np.zeros(excess.shape[1])
    unexplained = np.eye(len(index.weights)) - np.outer(index.weights, index.response)
    covariance = unexplained.T @ np.atleast_2d(np.cov(excess[sound].T)) @ unexplained
    shift = excess[passing].mean(0) @ unexplained
    weights = np.linalg.pinv(covariance + 1e-9 * np.eye(len(shift)), rcond=1e-4) @ shift
    distance = np.sqrt(abs(weights @ shift))
    return np.array(unexplained @ weights / distance if distance > 0.5 else 0 * weights)


def noise(index: Floats, lag: int) -> float:
    """A robust standard deviation from changes over `lag` readings, which wear barely moves."""
    readings = index.T[~np.isnan(index.T)]
    changes = np.abs(readings[lag:] - readings[:-lag])
    return float((1.4826 * np.median(changes) or changes.std()) / 2**0.5) if len(changes) else 0.0


def _beyond_chance(warnings: int, index: Floats, lives: Lives) -> bool:
    """Whether the index is high before failures more often than it is at other times."""
    by_chance = scipy.stats.binom.sf(warnings - 1, lives.failed.sum(), np.mean(index > _WARNING))
    return bool(warnings >= _FEWEST_WARNINGS and by_chance < 0.01)


def _margin_slope(usual: Floats, heights: Floats) -> float:
    """How the index at failure depends on the baseline, shrunk to 0 unless that is clear."""
    if len(usual) < 10 or np.ptp(usual) == 0:
        return 0.0
    line = scipy.stats.linregress(usual, heights)
    clarity = max(0, 1 - 9 * line.stderr**2 / max(line.slope**2, 1e-30))
    return float(clarity * line.slope / heights.mean())
