"""Survival data as spells of watched time, and their Kaplan-Meier curve."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import ArrayLike, as_floats, require, require_finite, same_shape
from jaxprob._record import Record
from jaxprob.models.designs import Columns, Design, design


class Spells(Record):
    """The result of `spells`: each row is watched from age `start` to age `stop`.

    Attributes:
        length: `stop - start`, taken before any rounding to float32.
        knots: The ages, from 0, at which a flexible baseline bends.
        time_scale: A typical age, and `typical_rate` the failures for each unit of time. They
            centre the priors, so that results do not depend on the unit of time.
    """

    start: Any
    stop: Any
    length: Any
    failed: Any
    design: Design
    knots: Any
    time_scale: Any
    typical_rate: Any

    @property
    def coords(self) -> dict[str, Any]:
        """Labels for the models' plates."""
        return self.design.coords | {"knot": self.knots}


class SurvivalCurve(Record):
    """The chance of outliving each of `times`, which are the ages at failure."""

    times: NDArray[Any]
    survival: NDArray[Any]

    def predict(self, ages: ArrayLike) -> NDArray[Any]:
        """The curve at `ages`. Past the last failure it stays level, where a model's would fall."""
        passed = np.searchsorted(self.times, np.asarray(ages), "right")
        return np.asarray(np.append(1, self.survival)[passed])


def spells(
    stop: ArrayLike,
    failed: ArrayLike,
    *,
    start: ArrayLike | None = None,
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
        covariates: As for `design`.
        groups: As for `design`.
        num_knots: The most knots of a flexible baseline: 0, then quantiles of the failure ages.
        like: The training spells, when these are new.
    """
    begin, end, event = checked_times(stop, failed, start)
    rows = design(covariates, groups, like=like.design if like else None, rows=len(end))
    if like is not None:
        return like.replace(start=begin, stop=end, length=end - begin, failed=event, design=rows)
    if num_knots < 2:
        raise ValueError(f"num_knots must be at least 2; got {num_knots}")
    shares = (np.arange(num_knots - 1) + 0.5) / (num_knots - 1)
    ages = np.quantile(end[event] if event.any() else end, shares)
    knots = np.unique(np.append(0, ages).astype(np.float32)).astype(float)
    rate = (event.sum() + 0.5) / (end - begin).sum()
    return Spells(begin, end, end - begin, event, rows, knots, end.mean(), rate)


def kaplan_meier(
    stop: ArrayLike, failed: ArrayLike, *, start: ArrayLike | None = None
) -> SurvivalCurve:
    """The product-limit estimate of survival. A unit is at risk from just after its `start`.

    Examples:
        >>> kaplan_meier([1, 2, 3, 4], [1, 0, 1, 0]).predict([0, 1, 3]).tolist()
        [1.0, 0.75, 0.375]
    """
    times, hazards = product_limit(*checked_times(stop, failed, start))
    return SurvivalCurve(times, np.cumprod(1 - hazards))


def product_limit(
    start: NDArray[Any], stop: NDArray[Any], happened: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The ages at which something happened, and to what share of those at risk."""
    times, counts = np.unique(stop[happened], return_counts=True)
    at_risk = np.searchsorted(np.sort(start), times) - np.searchsorted(np.sort(stop), times)
    return times, counts / at_risk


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
