"""Survival data as spells of watched time, and their Kaplan-Meier curve."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import ArrayLike, as_floats, require, require_finite, same_shape
from jaxprob._entry import entry, warn
from jaxprob._record import Record
from jaxprob.models.designs import Columns, Design, design

_ROUNDING = {4: 2e-7, 8: 1e-12}
"""By a float's bytes: the share of an age by which two that are meant to be equal may differ."""

_FEWEST_AT_RISK = 3


class Spells(Record):
    """The result of `spells`: each row is watched from age `start` to age `stop`.

    Attributes:
        length: `stop - start`, taken before any rounding to float32.
        knots: The ages, from 0, at which a flexible baseline bends.
        time_scale: A typical age, and `typical_rate` the failures for each unit of time. They
            centre the priors, so that results do not depend on the unit of time.
        window: How long before `stop` each failure may have come, or None if all are exact.
    """

    start: Any
    stop: Any
    length: Any
    failed: Any
    design: Design
    knots: Any
    time_scale: Any
    typical_rate: Any
    window: Any = None

    @property
    def coords(self) -> dict[str, Any]:
        """Labels for the models' plates."""
        return self.design.coords | {"knot": self.knots}

    @property
    def encoding(self) -> dict[str, list[Any]]:
        """What new spells must share with those of a fit, which `inference` checks."""
        ages = np.log(np.append(self.time_scale, self.knots[1:]))
        return self.design.encoding | {"knots and time scale": ages.tolist()}


class SurvivalCurve(Record):
    """The chance of outliving each of `times`, which are the ages at failure."""

    times: NDArray[Any]
    survival: NDArray[Any]

    @entry
    def predict(self, ages: ArrayLike) -> NDArray[Any]:
        """The curve at `ages`. Past the last failure it stays level, where a model's would fall."""
        when = np.asarray(as_floats(ages, "ages"))
        require(~np.isnan(when), "ages must not be NaN")
        passed = np.searchsorted(self.times, when * np.float64(1 + _rounding(when)), "right")
        return np.asarray(np.append(1, self.survival)[passed])


@entry
def spells(
    stop: ArrayLike,
    failed: ArrayLike,
    *,
    start: ArrayLike | None = None,
    last_working: ArrayLike | None = None,
    covariates: Columns | None = None,
    groups: Columns | None = None,
    num_knots: int = 10,
    like: Spells | None = None,
) -> Spells:
    """Check and encode survival data.

    Args:
        stop: The age at which each row ends.
        failed: True if it ends in a failure, false if it is censored.
        start: The age at which it begins; 0 by default. Use it for late entry, and for covariates
            that change over time: give a unit one row for each stretch in which they are constant.
        last_working: For a failure that was found at `stop`, the last age at which the unit was
            seen working: interval censoring. It is `start` for one that was found failed at the
            first look: left censoring. NaN marks an exact age. Censored rows' values are not used.
        covariates: As for `design`: numbers, text or categories.
        groups: As for `design`.
        num_knots: The most knots of a flexible baseline: 0, then quantiles of the failure ages.
        like: The training spells, when these are new.
    """
    begin, end, event = checked_times(stop, failed, start)
    rows = design(covariates, groups, like=like.design if like else None, rows=len(end))
    window = None if last_working is None else _window(begin, end, event, last_working)
    if like is not None:
        times = {"start": begin, "stop": end, "length": end - begin, "window": window}
        return like.replace(**times, failed=event, design=rows)
    if num_knots < 2:
        raise ValueError(f"num_knots must be at least 2; got {num_knots}")
    shares = (np.arange(num_knots - 1) + 0.5) / (num_knots - 1)
    ages = np.quantile(end[event] if event.any() else end, shares)
    knots = np.unique(np.append(0, ages).astype(np.float32)).astype(float)
    rate = (event.sum() + 0.5) / (end - begin).sum()
    return Spells(begin, end, end - begin, event, rows, knots, end.mean(), rate, window)


def _window(start: Any, stop: Any, failed: Any, last_working: ArrayLike) -> Any:
    seen = np.asarray(as_floats(last_working, "last_working", gaps=True), float)
    same_shape(stop=stop, last_working=seen)
    seen = np.where(failed & ~np.isnan(seen), seen, stop)
    require((start <= seen) & (seen <= stop), "last_working must be from start to stop")
    return stop - seen if (seen < stop).any() else None


@entry
def kaplan_meier(
    stop: ArrayLike, failed: ArrayLike, *, start: ArrayLike | None = None
) -> SurvivalCurve:
    """The product-limit estimate of survival. A unit is at risk from just after its `start`.

    Ages that differ only by rounding are tied. It warns where a failure among very few units,
    before the rest have entered, sets the level of the whole curve.

    Args:
        stop: `(n,)` the age at which each unit fails or is censored.
        failed: `(n,)` true for a failure.
        start: `(n,)` the age at which each came under watch; 0 by default.

    Returns:
        The curve of Kaplan and Meier (1958).

    Examples:
        >>> kaplan_meier([1, 2, 3, 4], [1, 0, 1, 0]).predict([0, 1, 3]).tolist()
        [1.0, 0.75, 0.375]
    """
    begin, end, event = checked_times(stop, failed, start)
    tolerance = max(_rounding(as_floats(x, "ages")) for x in (stop, start) if x is not None)
    begin, end = _tied(begin, end, tolerance)
    times, hazards = product_limit(begin, end, event)
    at_risk = _at_risk(begin, end, times)
    entering = len(begin) - np.searchsorted(np.sort(begin), times)
    thin = (entering > 0) & (hazards == 1) | (at_risk < _FEWEST_AT_RISK) & (entering > 5 * at_risk)
    if thin.any():
        first = thin.argmax()
        warn(
            f"only {at_risk[first]} unit(s) are at risk at the failure at age {times[first]:g}, "
            f"and {entering[first]} enter later, so the curve after it rests on them: start the "
            "curve at an age by which more have entered"
        )
    return SurvivalCurve(times, np.cumprod(1 - hazards))


def _rounding(ages: Any) -> float:
    return _ROUNDING[ages.dtype.itemsize]


def _tied(start: NDArray[Any], stop: NDArray[Any], tolerance: float) -> tuple[Any, Any]:
    """Give ages that differ only by rounding the lowest of their values."""
    ages = np.unique(np.append(start, stop))
    is_first = np.append(True, np.diff(ages) > tolerance * ages[1:])
    if is_first.all():
        return start, stop
    firsts = ages[is_first]
    begin, end = (firsts[np.searchsorted(firsts, x, "right") - 1] for x in (start, stop))
    # A spell that is shorter than the rounding is still at risk at its own end.
    return np.minimum(begin, np.nextafter(end, 0)), end


def _at_risk(start: NDArray[Any], stop: NDArray[Any], times: NDArray[Any]) -> NDArray[Any]:
    return np.searchsorted(np.sort(start), times) - np.searchsorted(np.sort(stop), times)


def product_limit(
    start: NDArray[Any], stop: NDArray[Any], happened: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The ages at which something happened, and to what share of those at risk."""
    times, counts = np.unique(stop[happened], return_counts=True)
    return times, counts / _at_risk(start, stop, times)


def checked_times(
    stop: ArrayLike, failed: ArrayLike, start: ArrayLike | None
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return `start`, `stop` and `failed` as arrays."""
    end, event = (
        np.asarray(as_floats(x, n, ndim=1), float) for x, n in [(stop, "stop"), (failed, "failed")]
    )
    begin = np.zeros_like(end) if start is None else np.asarray(as_floats(start, "start"), float)
    same_shape(start=begin, stop=end, failed=event)
    require_finite(end, "stop")
    require(begin >= 0, "start must be an age, from 0 up")
    require(end > begin, "stop must be after start: a spell of no length is at no risk")
    require((event == 0) | (event == 1), "failed must be 0 or 1")
    return begin, end, event == 1
