"""Refuse the few times that lie far from all the rest. One of them would move the whole plan."""

from typing import NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob.fleet.config import Config
from jaxprob.fleet.data.readings import Readings
from jaxprob.tables import InputError

_FEW = 3
_FAR_PERIODS = 120
# A last gap is suspect if it is this many times the longest of the gaps just before it.
_GAP_RATIO, _GAPS_COMPARED = 3, 20
_DWINDLING = 1.5
# A log is sparser than readings are, and may well outlast a feed that has stopped.
_HORIZONS_AFTER_READINGS, _HORIZONS_AFTER_EVENTS = 4, 10


def visits_of(config: Config, source: str, times: pl.Series, rows: pl.Series) -> pl.DataFrame:
    """For each period among `times`: their `count`, and the `row` and `time` of the first."""
    periods = (times / config.period).floor().cast(pl.Int64, strict=False)
    frame = pl.DataFrame({"period": periods, "time": times, "row": rows})
    firsts = frame.group_by("period").agg(pl.col("time", "row").first(), count=pl.len())
    return firsts.sort("row").with_columns(source=pl.lit(source))


def check_readings(config: Config, visits: pl.DataFrame) -> None:
    """Refuse a few readings long before the rest, or after a silence of the whole fleet."""
    if visits.height:
        ordered = visits.sort("time")
        few = _few(int(visits["count"].sum()))
        _check_far(config, ordered, few)
        firsts = pl.col("source", "row", "time").first()
        periods = ordered.group_by("period", maintain_order=True).agg(firsts, pl.col("count").sum())
        _check_last(config, periods, few, config.horizon)


def check_events(config: Config, events: pl.DataFrame, sensors: Readings) -> None:
    """Refuse a few events long after the last reading and all the other events."""
    ordered = events.select("source", "row", "time", count=1).sort("time")
    if sensors:
        least_gap = _HORIZONS_AFTER_READINGS * config.horizon
        if np.isfinite(sensors.interval):
            least_gap = max(least_gap, _GAP_RATIO * sensors.interval)
        later, few = ordered.filter(pl.col("time") > sensors.last), min(_few(len(sensors)), _FEW)
        if (later["time"] > sensors.last + least_gap).sum() <= few:  # Or else the feed has stopped.
            last = pl.DataFrame({"time": [sensors.last], "count": [len(sensors)]})
            _check_last(config, pl.concat([last, later], how="diagonal_relaxed"), few, least_gap)
    elif ordered.height:
        if config.log_start is not None:  # Earlier events are known to be stragglers.
            ordered = ordered.filter(pl.col("time") >= config.clock.read(config.log_start))
        _check_far(config, ordered, _few(ordered.height))
        _check_last(config, ordered, _few(ordered.height), _HORIZONS_AFTER_EVENTS * config.horizon)


def check_installed(config: Config, assets: pl.DataFrame, events: pl.DataFrame) -> None:
    """With no readings, the plan is dated after the last event or installation, so check those."""
    installed = assets.select(source="the installation of " + pl.col("asset"), time="installed")
    logged = events.filter(pl.col("event") != "retirement").select("time")
    if logged.height:
        later = installed.filter(pl.col("time") > logged["time"].max())
        ordered = pl.concat([logged, later], how="diagonal").sort("time")
        few = min(later.height, _few(ordered.height))
        _check_last(
            config, ordered.with_columns(count=1), few, _HORIZONS_AFTER_EVENTS * config.horizon
        )


def _few(total: int) -> int:
    return min(total // 20, _FEW + total // 10_000)


def _check_far(config: Config, ordered: pl.DataFrame, few: int) -> None:
    """Refuse times that are further from the bulk than half its length."""
    if ordered.is_empty():
        return
    periods, reached = ordered["time"] // config.period, ordered["count"].cum_sum()
    ranks = few + 1, reached[-1] - few
    low, high = (periods[reached.search_sorted(rank, "left")] for rank in ranks)
    reach = max(_FAR_PERIODS, (high - low) / 2)
    late = (periods > high + reach) & (ordered["time"] > _trusted(config))
    if (stray := ordered.filter((periods < low - reach) | late)).height:
        _refuse(config, stray, "lies far from all the others; is it mistyped?")


def _check_last(config: Config, ordered: pl.DataFrame, few: int, least_gap: float) -> None:
    """Refuse the last few times, if they follow a gap that nothing before it leads us to expect."""
    if ordered.is_empty():
        return
    times, counts = ordered["time"].to_numpy(), ordered["count"].to_numpy()
    gaps, from_here = np.diff(times), np.cumsum(counts[::-1])[::-1][1:]
    for index in np.flatnonzero((from_here <= few) & (gaps > least_gap)):
        stray = ordered[int(index) + 1 :].filter(pl.col("time") > _trusted(config))
        if stray.height and _is_abrupt(gaps[index], gaps[:index]):
            length = config.clock.say_length(gaps[index])
            advice = "correct it or, if it is right, set trust_until to a time after it"
            _refuse(config, stray, f"comes {length} after all the others; {advice}")


def _is_abrupt(gap: float, earlier: NDArray[np.float64]) -> bool:
    """Where records were already dwindling, as when a cohort dies out, no gap is a surprise."""
    if not len(earlier):
        return True
    recent = earlier[-_GAPS_COMPARED:]
    dwindling = recent[len(recent) // 2 :].mean() > _DWINDLING * earlier.mean()
    return bool(gap > _GAP_RATIO * recent.max() and not dwindling)


def _trusted(config: Config) -> float:
    return -np.inf if config.trust_until is None else config.clock.read(config.trust_until)


def _refuse(config: Config, stray: pl.DataFrame, cause: str) -> NoReturn:
    first = stray.row(0, named=True)
    place = f"{first['source']}, row {first['row']}" if first.get("row") else first["source"]
    raise InputError(f"{place}: time {config.clock.say(first['time'])} {cause}")
