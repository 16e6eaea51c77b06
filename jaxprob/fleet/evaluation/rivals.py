"""Other forecasters, fitted on the same history as the model but with none of its cleaning."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import Layout, Timeline, build_timeline
from jaxprob.fleet.features.cleaning import Flags, RowRules
from jaxprob.fleet.features.fit import common_marks
from jaxprob.fleet.features.robust import empty_slices_allowed
from jaxprob.fleet.risk import Register
from jaxprob.fleet.risk.landmarks import follow_up

_ORDINARY_ROWS = 40_000
# The windows of the features, in horizons.
_WINDOWS = (1, 4)
_ALARM_QUANTILE = 0.97
# Shallow and regularised, as rare failures need.
BOOSTING = {
    "learning_rate": 0.05,
    "max_iter": 150,
    "max_depth": 3,
    "min_samples_leaf": 30,
    "l2_regularization": 10.0,
    "max_features": 0.5,
    "early_stopping": False,
    "random_state": 0,
}
# Boosting's level follows the failures as if it had already been right about this many.
_PRIOR_FAILURES = 20


def raw_layout(data: FleetData) -> Layout:
    """Takes every reading as it is, and each asset as one unit."""
    sensors = data.config.sensors
    count = len(sensors.condition) + len(sensors.context)
    zeros, ones = np.zeros(count), np.ones((1, count))
    unbounded = np.full(count, np.inf)
    rules = RowRules(
        zeros, zeros > 0, -unbounded, unbounded, zeros, ones.T, zeros.astype(int), 0 * ones, ones
    )
    patience = max(data.config.horizon_periods / 2, 2 * data.sensors.interval / data.config.period)
    return Layout(
        rules if data.sensors else None,
        marks=common_marks(data),
        horizon=data.config.horizon_periods,
        patience=min(patience, 1e9),
    )


@empty_slices_allowed()
def raw_features(
    timeline: Timeline, horizon: int, periods: NDArray[np.intp], assets: NDArray[np.intp]
) -> tuple[Floats, Floats]:
    """`(rows, features)` at these periods and assets: the changes in the sensors, and the rest.

    They are each sensor's last value, mean and changes, with counts, age and past failures.
    """
    now, changes, others = timeline.periods, [], []

    def back(values: Floats, lag: int) -> Floats:
        return np.array(values[(periods - lag).clip(min=0), assets])

    readings = np.moveaxis(np.dstack([now.readings.means, now.readings.use]), -1, 0)
    for values in readings:
        read = ~np.isnan(values)
        latest = np.maximum.accumulate(np.where(read, np.arange(len(values))[:, None], 0))
        filled = np.take_along_axis(values, latest, axis=0)
        total, count = np.nancumsum(values, axis=0, dtype=float), np.cumsum(read, axis=0)
        mean, earlier = (
            (back(total, lag) - back(total, lag + horizon))
            / (back(count, lag) - back(count, lag + horizon))
            for lag in (0, _WINDOWS[-1] * horizon)
        )
        usual = back(total, 0) / back(count, 0)
        others += [back(filled, 0), mean]
        changes += [back(filled, 0) - back(filled, w * horizon) for w in _WINDOWS]
        changes += [mean - earlier, mean - usual]
    for counts in np.moveaxis(np.cumsum(now.marks, axis=0), -1, 0):
        others += [back(counts, 0) - back(counts, w * horizon) for w in _WINDOWS]
    others += [back(x[..., 0], 0).clip(max=1e9) for x in (now.age, now.failures, now.since_failure)]
    return np.column_stack(changes), np.column_stack(others)


@dataclass(frozen=True)
class Rivals:
    """Lengths are in periods.

    Attributes:
        base: The risk within a horizon, over the whole history.
        weibull: The scale and shape of a hazard in age alone.
        alarm: The column of the changes that is watched, its sign and its threshold.
        after_alarm: The risk within a horizon, without and with an alarm.
        trees: scikit-learn's gradient boosting, if that is installed, and `used`, its columns.
    """

    layout: Layout
    register: Register
    base: float
    weibull: tuple[float, float]
    alarm: tuple[int, float, float]
    after_alarm: Floats
    trees: Any
    used: Flags

    @classmethod
    def fit(cls, data: FleetData, until: float) -> Self:
        """On every row that failed within a horizon, and a weighted sample of the rest."""
        data, horizon = data.before(until), data.config.horizon_periods
        timeline = build_timeline(data, until, layout := raw_layout(data))
        time, ends_in_failure = (x[..., 0] for x in follow_up(timeline))
        at_risk = timeline.periods.present & ~timeline.periods.down & (time > 0)
        soon = ends_in_failure & (time <= horizon)
        chance = np.where(soon, 1, min(1, _ORDINARY_ROWS / max(int(at_risk.sum()), 1)))
        rows = np.nonzero(at_risk & (np.random.default_rng(0).random(time.shape) < chance))
        failed = soon[rows]
        weight = np.where(failed, 1, np.minimum(time[rows] / horizon, 1)) / chance[rows]
        register = Register.of(data, timeline.periods.present.any(0))
        changes, others = raw_features(timeline, horizon, *rows)
        features = np.hstack([changes, others, register.encode(data)[rows[1]]])
        used = ~np.isnan(features).all(0)
        base = (weight @ failed + horizon / 2) / (weight.sum() + horizon)
        alarm = _best_alarm(changes, failed, weight, base)
        trees = _boosted(features[:, used], failed, weight)
        return cls(layout, register, base, _weibull(timeline), *alarm, trees, used)

    def predict(
        self, data: FleetData, timeline: Timeline, periods: NDArray[np.intp]
    ) -> pl.DataFrame:
        """Each rival's risk for every `asset`, at the `time` when each of these periods ends."""
        horizon, count = self.layout.horizon, data.assets.height
        periods, assets = periods.repeat(count), np.tile(np.arange(count), len(periods))
        changes, others = raw_features(timeline, horizon, periods, assets)
        (scale, shape), age = self.weibull, timeline.periods.age[periods, assets, 0].astype(float)
        hazard = ((age + horizon) / scale) ** shape - (age / scale) ** shape
        column, sign, threshold = self.alarm
        risks = {
            "p_alarm": self.after_alarm[(sign * changes[:, column] > threshold).astype(int)],
            "p_age": -np.expm1(-hazard).clip(-1 + 1e-6, -1e-9),
            "p_base": np.full(len(age), self.base),
        }
        if self.trees is not None:
            features = np.hstack([changes, others, self.register.encode(data)[assets]])
            risks = {"p_boosting": self.trees.predict_proba(features[:, self.used])[:, 1]} | risks
        keys = {"asset": data.assets["asset"].gather(assets), "time": timeline.ends[periods]}
        return pl.DataFrame(keys | risks)


def following_the_level(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Scale boosting's risks by the failures that it had so far seen over those it had expected."""
    if "p_boosting" not in outcomes:
        return outcomes
    expected = (pl.col("p_boosting") * pl.col("weight")).sum()
    steps = outcomes.group_by("start").agg(seen=pl.col("failed").sum(), expected=expected)
    so_far = pl.col("seen", "expected").cum_sum().shift(fill_value=0) + _PRIOR_FAILURES
    scaled = (pl.col("p_boosting") * pl.col("seen") / pl.col("expected")).clip(upper_bound=0.999)
    joined = outcomes.join(steps.sort("start").with_columns(so_far), "start", maintain_order="left")
    raised = pl.when(pl.col("p_boosting") < 0.5).then(scaled).otherwise("p_boosting")
    return joined.with_columns(p_boosting=raised).drop("seen", "expected")


def _boosted(features: Floats, failed: Flags, weight: Floats) -> Any:
    if not find_spec("sklearn") or failed.all() or not failed.any():
        return None
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(**BOOSTING).fit(features, failed, weight)


@empty_slices_allowed()
def _best_alarm(
    changes: Floats, failed: Flags, weight: Floats, base: float
) -> tuple[tuple[int, float, float], Floats]:
    """The one threshold on one change that catches the most failures, and the risks either side."""
    signed = np.nan_to_num(np.hstack([changes, -changes]), nan=-np.inf)
    ordinary = signed[~failed] if not failed.all() else np.zeros((1, signed.shape[1]))
    thresholds = np.quantile(ordinary, _ALARM_QUANTILE, axis=0, method="higher")
    best = int((signed[failed] > thresholds).sum(0).argmax())
    sounding = (signed[:, best] > thresholds[best]).astype(int)
    risks = (np.bincount(sounding, weight * failed, 2) + 1) / (
        np.bincount(sounding, weight, 2) + 1 / base
    )
    return (
        best % changes.shape[1],
        1.0 if best < changes.shape[1] else -1.0,
        thresholds[best],
    ), risks


def _weibull(timeline: Timeline) -> tuple[float, float]:
    """By profile likelihood. Half a failure is added, so that no forecast is 0."""
    watched = timeline.watched[1:]
    age = np.floor(timeline.periods.age[:-1, :, 0][watched].astype(float)) + 0.5
    failed = timeline.periods.failed[1:, :, 0][watched]
    ages, counts = np.unique(np.append(age, 0.5), return_counts=True)
    failures, shapes = failed.sum() + 0.5, np.geomspace(0.3, 12, 100)
    exposure = shapes * (ages ** (shapes[:, None] - 1) @ counts)
    profile = failures * np.log(shapes / exposure) + (shapes - 1) * np.log(age[failed]).sum()
    best = np.argmax(profile) if failed.sum() > 4 else np.abs(shapes - 1).argmin()
    return float((exposure[best] / failures) ** (1 / shapes[best])), float(shapes[best])
