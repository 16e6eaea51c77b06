"""Why a person should look at an asset, whatever its risk."""

from typing import Self

import numpy as np
import polars as pl

from jaxprob import conformal
from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob.fleet.risk import Landmarks

FALSE_ALARM_RATE = 0.008
"""The share of plans in which a sound asset's readings are called unusual."""

# In standard deviations of the noise: no limit is lower, and this one serves until there are data.
_LEAST_LIMIT, _UNTAUGHT_LIMIT = 2.5, 5.0
# Two sensors that move together need not go so far. Their limit is this many times the 90%
# quantile, and never less than the floor: a higher quantile would hold the unlogged wear itself.
_TOGETHER_FACTOR, _LEAST_TOGETHER, _FEWEST_FOR_TOGETHER = 2.0, 1.75, 100
# The median departure of a sound sensor.
_USUAL_DEPARTURE = 0.5
# The horizons before a failure or a service, in which an asset may not have been sound.
_RUN_UP = 6
_HEADLINES = {
    "Urgent": "will probably fail before a service can be carried out",
    "Unusual": "read far from usual",
    "Sensor fault": "had a sensor that cannot be trusted",
    "Silent": "sent no recent readings",
    "Idle": "seemed to be switched off, and so could not be judged",
    "Short history": "had too few readings to show what is usual",
}
# A trouble is the fleet's when this share of its assets, and at least this many, have it.
_FLEET_WIDE, _FEWEST_FLEET_WIDE = 0.25, 3
_MOST_NAMED = 5


class Limits(Record):
    """How far each sensor may depart from an asset's own past before that is unusual.

    Attributes:
        departure: `(conditions,)` in standard deviations of the noise.
        together: `(conditions,)` likewise, when two sensors or more are on the move at once.
            Infinite once the model has learned to price such moves.
    """

    departure: Floats
    together: Floats | float = np.inf

    @classmethod
    def fit(cls, landmarks: Landmarks, departures: Floats, horizon: int, *, taught: bool) -> Self:
        """Conformal quantiles of the `(rows, conditions)` departures of sound assets.

        Until failures have `taught` which departures are harmless, one that lasts is not counted
        as sound.
        """
        sizes, time = np.abs(departures), landmarks.time.min(1)
        sound = (time >= np.minimum(_RUN_UP * horizon, landmarks.back)) & (landmarks.weight > 0)
        together = np.inf if taught else _limit_together(sizes[sound])
        if not taught:
            high, later = (sizes > _LEAST_LIMIT).any(1), landmarks.later(2 * horizon)
            lasting = np.flatnonzero((later >= 0) & high & high[later])
            sound[lasting] = sound[later[lasting]] = False
        alpha = FALSE_ALARM_RATE / max(sizes.shape[1], 1)
        if sound.sum() < 2 / alpha:
            return cls(np.full(sizes.shape[1], _UNTAUGHT_LIMIT), together)
        limits = [float(conformal.quantile(column, alpha=alpha)) for column in sizes[sound].T]
        return cls(np.maximum(limits, _LEAST_LIMIT), together)


def _limit_together(sizes: Floats) -> Floats | float:
    """`Limits.together`, from the second largest of each row's `(rows, conditions)` departures."""
    if len(sizes) < _FEWEST_FOR_TOGETHER or sizes.shape[1] < 2:
        return _LEAST_LIMIT
    scale = np.maximum(np.median(sizes, axis=0), _USUAL_DEPARTURE)
    second = np.sort(sizes / scale, axis=1)[:, -2]
    return np.array(_TOGETHER_FACTOR * np.quantile(second, 0.9) * scale).clip(min=_LEAST_TOGETHER)


def alert(plan: pl.DataFrame) -> pl.Expr:
    """Each row's alert, or null, from its `action`, `health`, `urgent`, `unusual` and `untrusted`.

    Unusual readings need no alert where the model has priced them and ordered a service, unless
    much of the fleet has them.
    """
    priced = (pl.col("action") == "service") & pl.col("health").is_in(["worn", "failing"])
    priced &= not _is_fleet_wide(int((plan["unusual"] != "").sum()), plan.height)
    urgent = pl.lit("Urgent: it will probably fail within the crew's lead time.")
    sentences = (
        pl.when("urgent").then(urgent),
        pl.when(~priced).then("unusual"),
        pl.col("untrusted"),
    )
    said = [sentence.replace("", None) for sentence in sentences]
    return pl.concat_str(said, separator=" ", ignore_nulls=True).replace("", None)


def headlines(plan: pl.DataFrame) -> list[str]:
    """A sentence for each kind of alert in a plan, with the first assets that carry it."""
    found = []
    for kind, saying in _HEADLINES.items():
        names = plan.filter(pl.col("alert").str.contains(rf"(^|[.?] ){kind}:"))["asset"]
        if len(names):
            opening = "Across the fleet, " if _is_fleet_wide(len(names), plan.height) else ""
            listed = ", ".join(names.head(_MOST_NAMED))
            if len(names) > _MOST_NAMED:
                listed += f" and {len(names) - _MOST_NAMED:,} more"
            found.append(f"{opening}{len(names):,} of {plan.height:,} assets {saying}: {listed}.")
    return found


def _is_fleet_wide(count: int, assets: int) -> bool:
    return count >= max(_FLEET_WIDE * assets, _FEWEST_FLEET_WIDE)
