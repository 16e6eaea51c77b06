"""Learn, from a fleet's history, how to turn it into features."""

import numpy as np
import polars as pl
import scipy

from jaxprob._arrays import Floats
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features.cleaning import PeriodRules, RowRules
from jaxprob.fleet.features.cleaning_fit import COUNTER_REPEATS, fit_row_rules
from jaxprob.fleet.features.period_fit import fit_period_rules
from jaxprob.fleet.features.robust import empty_slices_allowed
from jaxprob.fleet.features.timeline import (
    WHOLE,
    YEAR,
    Layout,
    Timeline,
    build_timeline,
    mark_names,
)
from jaxprob.fleet.features.tracking import Tracker
from jaxprob.fleet.features.trust import TrustRules, find_spiky, measure_runs, usual_silence

MOST_MARKS = 24
_HEAD_ROWS = 20_000
_DENSE_ROWS = 3
_SEASON_P_VALUE = 0.005
_EVERY = 7
_FEWEST_AT_A_THRESHOLD, _MOST_THRESHOLDS = 8, 3
# The spread of a sensor's level at failure, over that level's distance from the usual.
_LOOSEST_THRESHOLD = 0.5


def fit_tracker(data: FleetData, until: float, *, echo: float = 0.0) -> tuple[Tracker, Timeline]:
    """Learn from the rows before `until`, and return their timeline too.

    `echo` is as in `Layout`.
    """
    data, config = data.before(until), data.config
    conditions = len(config.sensors.condition) if data.sensors else 0
    names = (*config.sensors.condition, *config.sensors.context) if data.sensors else ()
    rules: RowRules | None = None
    dense, gap, long_gap = False, 1.0, 1.0
    repeats = stuck_after = np.zeros(0)
    if data.sensors:
        dense, gap, long_gap = _sampling(data)
        repeats, stuck_after = measure_runs(data.sensors, names, config.period)
        rules = fit_row_rules(data, repeats, dense=dense)
    layout = Layout(
        rules, _components(data), common_marks(data), dense, gap, long_gap, config.horizon_periods
    )
    # A register that records who left can be believed about who stayed.
    registered = data.assets["retired"].is_not_null().any()
    layout = layout.replace(patience=layout.gone_after if registered else 2 * gap, echo=echo)
    timeline = build_timeline(data, until, layout)

    readings, smooth = timeline.periods.readings, repeats[:conditions] <= COUNTER_REPEATS
    if conditions:
        renewed = timeline.periods.renewed.any(-1)
        period_rules = fit_period_rules(readings.means, renewed, smooth, layout.horizon)
    else:
        period_rules = PeriodRules(np.zeros((2 * len(names), 0)), np.ones(0), False)
    trust_rules = TrustRules(
        stuck_after=np.where(repeats > COUNTER_REPEATS, np.inf, stuck_after),
        silent_after=usual_silence(readings),
        spiky=find_spiky(readings.wild),
        smooth=smooth,
        harm=np.zeros(conditions),
    )
    recorded = readings.use[~np.isnan(readings.use)]
    seasonal = config.calendar and config.horizon < YEAR / 2 and _has_seasons(timeline)
    usual_use = float(recorded.mean()) if len(recorded) else 0.0
    rest = _longest_rest(readings.use) if usual_use else 0.0
    return Tracker(layout, period_rules, trust_rules, names, usual_use, rest, seasonal), timeline


def _longest_rest(use: Floats) -> float:
    """From `(periods, assets)` use: twice the length that 1 in 100 finished rests exceeds."""
    asset, period = np.nonzero(use.T > 0)
    rested = np.cumsum(use == 0, axis=0)[period, asset]
    rests = np.diff(rested)[np.diff(asset) == 0]
    return 2 * float(np.quantile(rests[rests > 0], 0.99)) if rests.any() else 0.0


@empty_slices_allowed()
def with_thresholds(tracker: Tracker, readings: Floats, timeline: Timeline) -> Tracker:
    """Find the sensors that reach much the same level, far from their usual, at every failure.

    `readings` are the `(periods, assets, conditions)` trusted ones.
    """
    usual, found = np.nanmedian(readings[timeline.watched][::_EVERY], axis=0), []
    for component in range(len(tracker.layout.components)):
        times, assets = np.nonzero(timeline.lives(component).failed)
        if len(times) < _FEWEST_AT_A_THRESHOLD:
            continue
        final = np.nanmean([readings[times, assets], readings[times - 1, assets]], axis=0)
        low, level, high = np.nanquantile(final, [0.15, 0.5, 0.85], axis=0)
        looseness = (high - low) / np.abs(level - usual)
        for sensor in np.argsort(looseness)[:_MOST_THRESHOLDS]:
            if looseness[sensor] < _LOOSEST_THRESHOLD:
                side = np.sign(level[sensor] - usual[sensor])
                found.append((int(sensor), component, float(level[sensor]), float(side)))
    return tracker.replace(thresholds=tuple(found))


def _has_seasons(timeline: Timeline) -> bool:
    """Whether failures rise at the same time of every year. One bad spell is not a season.

    This is an F test of a yearly wave in the log rates of sixths of a year, about each year's own.
    """
    sixth = ((timeline.ends[-1] - timeline.ends) * 6 // YEAR).astype(int)
    years = (sixth.max() + 1) // 6
    if years < 2:
        return False
    failures = (timeline.periods.failed.any(-1) & timeline.watched).sum(1)
    counts, exposure = (
        np.bincount(sixth, x)[: 6 * years] for x in (failures, timeline.watched.sum(1))
    )
    rates = np.log((counts + 0.5) / (exposure + 1)).reshape(years, 6)
    rates -= rates.mean(1, keepdims=True)
    explained = np.abs(np.fft.rfft(rates.mean(0))[1]) ** 2 * years / 3
    freedom = 5 * years - 2
    ratio = (explained / 2) / (((rates**2).sum() - explained) / freedom + 1e-12)
    return bool(scipy.stats.f.sf(ratio, 2, freedom) < _SEASON_P_VALUE)


def _sampling(data: FleetData) -> tuple[bool, float, float]:
    """Whether periods hold several rows each, and then `Layout.gap` and `long_gap`."""
    head = data.sensors.take(np.arange(min(len(data.sensors), _HEAD_ROWS)))
    cells = head.select("asset", pl.col("time") // data.config.period).unique(maintain_order=True)
    gaps = cells.select(pl.col("time").diff().over("asset")).drop_nulls().to_numpy()
    usual, long = np.quantile(gaps, [0.5, 0.99]) if len(gaps) else (1, 1)
    return head.height > _DENSE_ROWS * cells.height, float(usual), float(long)


def _components(data: FleetData) -> tuple[str, ...]:
    """Those that the log names, and `WHOLE` if it has failures that name none."""
    work = data.events.filter(pl.col("event").is_in(["failure", "service"]))
    named = sorted(work["component"].drop_nulls().unique())
    unnamed = work.filter(event="failure")["component"].has_nulls()
    return (*named, WHOLE) if unnamed or not named else tuple(named)


def common_marks(data: FleetData) -> tuple[str, ...]:
    """The commonest kinds of alarm and upkeep."""
    counts = data.events.select(mark_names()).drop_nulls().group_by("mark").len()
    return tuple(sorted(counts.sort(-pl.col("len").cast(int), "mark")["mark"].head(MOST_MARKS)))
