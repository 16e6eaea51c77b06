"""Refuse the few times that lie far from all the rest. One of them would move the whole plan."""

from typing import NoReturn

import numpy as np
import polars as pl

from jaxprob.fleet.config import Config
from jaxprob.fleet.data.readings import Readings
from jaxprob.tables import InputError

_FEW = 3
_FAR_PERIODS = 120
# A last gap is suspect if it is this many times the longest of the gaps just before it.
_GAP_RATIO, _GAPS_COMPARED = 3, 20
# A log is sparser than readings are, and may well outlast a feed that has stopped.
_EVENT_HORIZONS = 4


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
        _check_last(config, ordered, few, config.horizon)


def check_events(config: Config, events: pl.DataFrame, sensors: Readings) -> None:
    """Refuse a few events long after the last reading and all the other events."""
    ordered = events.select("source", "row", "time", count=1).sort("time")
    least_gap = _EVENT_HORIZONS * config.horizon
    if sensors:
        later = ordered.filter(pl.col("time") > sensors.last)
        anchor = pl.DataFrame({"time": [sensors.last], "count": [len(sensors)]})
        usual = _GAP_RATIO * sensors.interval if np.isfinite(sensors.interval) else 0
        timeline = pl.concat([anchor, later], how="diagonal_relaxed")
        _check_last(config, timeline, min(_few(len(sensors)), _FEW), max(least_gap, usual))
    elif ordered.height:
        if config.log_start is not None:  # Earlier events are known to be stragglers.
            ordered = ordered.filter(pl.col("time") >= config.clock.read(config.log_start))
        _check_far(config, ordered, _few(ordered.height))
        _check_last(config, ordered, _few(ordered.height), least_gap)


def check_installed(config: Config, assets: pl.DataFrame, events: pl.DataFrame) -> None:
    """With no readings, the plan is dated after the last event or installation, so check those."""
    installed = assets.select(source="the installation of " + pl.col("asset"), time="installed")
    logged = events.filter(pl.col("event") != "retirement").select("time")
    if logged.height:
        later = installed.filter(pl.col("time") > logged["time"].max())
        ordered = pl.concat([logged, later], how="diagonal").sort("time")
        few = min(later.height, _few(ordered.height))
        _check_last(config, ordered.with_columns(count=1), few, _EVENT_HORIZONS * config.horizon)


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
    starts = np.unique(times // config.period, return_index=True)[1]
    gaps, from_here = np.diff(times[starts]), np.cumsum(counts[::-1])[::-1][starts[1:]]
    for index in np.flatnonzero((from_here <= few) & (gaps > least_gap)):
        usual = gaps[max(index - _GAPS_COMPARED, 0) : index].max(initial=0)
        stray = ordered[int(starts[index + 1]) :].filter(pl.col("time") > _trusted(config))
        if gaps[index] > _GAP_RATIO * usual and stray.height:
            length = config.clock.say_length(gaps[index])
            advice = "correct it or, if it is right, set trust_until to a time after it"
            _refuse(config, stray, f"comes {length} after all the others; {advice}")


def _trusted(config: Config) -> float:
    return -np.inf if config.trust_until is None else config.clock.read(config.trust_until)


def _refuse(config: Config, stray: pl.DataFrame, cause: str) -> NoReturn:
    first = stray.row(0, named=True)
    place = f"{first['source']}, row {first['row']}" if first.get("row") else first["source"]
    raise InputError(f"{place}: time {config.clock.say(first['time'])} {cause}")
