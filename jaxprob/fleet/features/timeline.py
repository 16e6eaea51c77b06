"""A fleet's history cut into equal periods, which end at the moment of the forecast."""

import math
from typing import NamedTuple

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob._record import Record, static
from jaxprob.fleet.clock import DAY
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.data.size import MAX_CELLS, MAX_PERIODS
from jaxprob.fleet.features.cleaning import Flags, RowRules
from jaxprob.fleet.features.summaries import Summaries, Tally, cells_of, summarise
from jaxprob.statespace.wear import Lives
from jaxprob.tables import InputError

WHOLE = ""
"""The name of the unit that takes the failures for which the log names no component."""

YEAR = 365.25 * DAY


class Layout(Record):
    """How a fleet's tables become a timeline. Lengths are in periods.

    Attributes:
        rules: For the rows of readings, if there are any.
        components: The units of each asset.
        marks: The kinds of alarm and upkeep that are counted, as `mark_names` spells them.
        dense: Whether a period holds enough rows to measure their scatter.
        gap: The usual time from one period with readings to the next.
        long_gap: One that only 1 in 100 exceeds.
        horizon: As it was at the fit.
        patience: How long an asset still counts as watched after its last reading.
        echo: A failure this soon after another is the same one, entered twice.
    """

    rules: RowRules | None
    components: tuple[str, ...] = static(default=(WHOLE,))
    marks: tuple[str, ...] = static(default=())
    dense: bool = static(default=False)
    gap: float = static(default=1.0)
    long_gap: float = static(default=1.0)
    horizon: int = static(default=1)
    patience: float = static(default=1.0)
    echo: float = static(default=0.0)

    @property
    def stale_after(self) -> float:
        """Readings older than this cannot vouch for an asset's health now."""
        return max(self.horizon / 2, 3 * self.gap)

    @property
    def gone_after(self) -> float:
        """An asset that has been silent for this long may have left the fleet."""
        return max(6 * self.horizon, 6 * self.gap, 2 * self.long_gap)

    def may_be_gone(self, quiet: Floats) -> Flags:
        """Whether each asset has been `quiet` for so long. One never heard from has not."""
        return np.isfinite(quiet) & (quiet > self.gone_after)


class Period(NamedTuple):
    """What is known of each asset at the end of a period, from the rows before that end.

    In a `Timeline` every array has the periods as one more axis, in front. Times are in periods.

    Attributes:
        readings: Of the period.
        season: The share of the year that has passed.
        present: `(assets,)` installed or heard from, and not retired.
        down: `(assets,)` it has sent readings, but none since it last failed.
        quiet: `(assets,)` the time since its last reading; infinite before the first.
        on_record: `(assets,)` for how long the log has covered it.
        marks: `(assets, marks)` counts in the period.
        failed: `(assets, components)` in the period.
        renewed: `(assets, components)` in the period. Retirement by failure counts too.
        age: `(assets, components)` the time since it was renewed, installed or first heard from.
        failures: `(assets, components)` on record. Where they are only mended, since renewal.
        since_failure: `(assets, components)` the time since the last of those, or infinity.
    """

    readings: Summaries
    season: Floats
    present: Flags
    down: Flags
    quiet: Floats
    on_record: Floats
    marks: Floats
    failed: Flags
    renewed: Flags
    age: Floats
    failures: Floats
    since_failure: Floats


class Timeline(NamedTuple):
    """Every period, with the `(periods,)` times at which they end.

    Attributes:
        watched: `(periods, assets)` whether a failure then would be on record. Unlike `periods`,
            this looks ahead, to tell a gap in the readings from an asset that has gone.
        tally: What cleaning masked.
    """

    ends: Floats
    periods: Period
    watched: Flags
    tally: Tally

    def at(self, index: int) -> Period:
        """One period."""
        period: Period = jax.tree.map(lambda values: values[index], self.periods)
        return period

    def lives(self, component: int) -> Lives:
        """When one component of each asset was at risk, failed and was renewed."""
        failed, renewed = self.periods.failed[..., component], self.periods.renewed[..., component]
        return Lives(self.watched, failed & self.watched, renewed)


def build_timeline(
    data: FleetData, end: float, layout: Layout, *, begin: float | None = None
) -> Timeline:
    """Cut the time from `begin`, by default the start of the history, to `end` into periods."""
    data, period, assets = data.before(end), data.config.period, data.assets.height
    start = min(history_start(data, layout), end - period)
    count = max(1, math.ceil((end - (start if begin is None else begin)) / period - 1e-9))
    if count > MAX_PERIODS or count * assets > MAX_CELLS:
        raise InputError(
            f"{assets:,} assets over the {count:,} periods to {data.config.clock.say(end)} are "
            f"past the limits of {MAX_PERIODS:,} periods and {MAX_CELLS:,} asset-periods"
        )
    ends = end - period * np.arange(count)[::-1]
    now, mended = ends[:, None], data.config.after_failure == "repaired"
    work = without_echoes(data.events, layout.echo * period)
    work = work.filter(pl.col("event").is_in(["failure", "service"]))
    if layout.components == (WHOLE,):  # A model that knows no components takes each for the whole.
        work = work.with_columns(component=pl.lit(None, pl.String))
    renewals = work.filter(event="service") if mended else work
    readings, heard, tally = summarise(data, ends, layout.rules, renewals, dense=layout.dense)

    born = _births(data, work, start, monitored=layout.rules is not None)
    left = data.assets["retired"].fill_null(np.inf).to_numpy(writable=True)
    failures = work.filter(event="failure")
    if data.config.after_failure == "retired":
        np.minimum.at(left, failures["asset"].to_numpy(), failures["time"].to_numpy())
    clocks = [_clock(name, failures, renewals, born, ends, data) for name in layout.components]
    failed, renewed, age, counts, since = (np.stack(x, -1) for x in zip(*clocks, strict=True))
    # Where readings are rare, silence after a failure does not mean that the asset is stopped.
    frequent = layout.gap <= max(layout.horizon / 2, 1)
    periods = Period(
        readings=readings,
        season=(ends / YEAR % 1).astype(np.float32),
        present=(born < now) & (now <= left),
        down=np.isfinite(heard) & (_latest(failures, ends, assets) >= heard) & frequent,
        quiet=((now - heard) / period).astype(np.float32),
        on_record=((now - np.maximum(born, start)).clip(min=0) / period).astype(np.float32),
        marks=_marks(data, layout.marks, ends),
        failed=failed,
        renewed=renewed,
        age=age,
        failures=counts,
        since_failure=since,
    )
    there = (born < now) & (now - period <= left)
    return Timeline(ends, periods, there & _in_touch(periods, layout.patience), tally)


def history_start(data: FleetData, layout: Layout) -> float:
    """When watching began: the first reading or, for a model without sensors, the log's start."""
    first = data.sensors.first if layout.rules else data.log_start
    if first is None:
        first = data.events["time"].to_numpy().min(initial=np.inf)
    installed = data.assets["installed"].drop_nulls().to_numpy().min(initial=np.inf)
    return float(first if first < np.inf else installed)


def mark_names() -> pl.Expr:
    """For each alarm or upkeep in a table of events, the name under which it is counted."""
    detail = pl.when(pl.col("event") == "alarm").then("code").otherwise("component")
    name = pl.concat_str(detail, pl.col("event"), separator=" ", ignore_nulls=True)
    return pl.when(pl.col("event").is_in(["alarm", "upkeep"])).then(name).alias("mark")


def time_since_failure() -> pl.Expr:
    """For each row of a sorted table of events, the time since its unit last failed."""
    failure = pl.when(pl.col("event") == "failure").then("time")
    return pl.col("time") - failure.forward_fill().shift().over("asset", "component")


def without_echoes(events: pl.DataFrame, window: float) -> pl.DataFrame:
    """Drop each failure that comes within `window` of its unit's last."""
    echo = (pl.col("event") == "failure") & (time_since_failure() <= window)
    return events.filter(~echo.fill_null(False)) if window else events


def _births(data: FleetData, work: pl.DataFrame, start: float, *, monitored: bool) -> Floats:
    """When each asset was installed, or else first heard of."""
    installed = data.assets["installed"].to_numpy()
    heard, census = np.full(len(installed), np.inf), data.sensors.census
    heard[census["asset"]] = census["first"]
    np.minimum.at(heard, work["asset"].to_numpy(), work["time"].to_numpy())
    # An asset with no date and no rows has been there all along only if nothing is monitored.
    undated = heard if monitored else np.minimum(heard, start)
    return np.where(np.isnan(installed), undated, np.minimum(installed, heard))


def _clock(
    name: str,
    failures: pl.DataFrame,
    renewals: pl.DataFrame,
    born: Floats,
    ends: Floats,
    data: FleetData,
) -> tuple[Flags, Flags, Floats, Floats, Floats]:
    """One component's `failed`, `renewed`, `age`, `failures` and `since_failure`."""
    period, now, component = data.config.period, ends[:, None], pl.col("component")
    own = failures.filter(component.fill_null(WHOLE) == name)
    renewing = renewals.filter(component.is_null() | (component == name))
    failure, renewal = (_latest(rows, ends, len(born)) for rows in (own, renewing))
    if data.config.after_failure == "repaired":
        earlier = pl.concat([own, renewing]).sort("asset", "time")
        life = (pl.col("event") == "service").cum_sum().over("asset")
        own = earlier.with_columns(life=life).filter(event="failure")
        counted = own.with_columns(count=pl.col("time").cum_count().over("asset", "life"))
        forgotten = renewal > failure
    else:
        counted = own.with_columns(count=pl.col("time").cum_count().over("asset"))
        forgotten = np.zeros_like(failure, bool)
    counts, (periods, assets) = np.zeros(failure.shape, np.float32), cells_of(counted, ends)
    counts[periods, assets] = counted["count"].to_numpy()
    latest_row = np.maximum.accumulate(np.where(counts > 0, np.arange(len(ends))[:, None], 0))
    return (
        failure >= now - period,
        renewal >= now - period,
        ((now - np.maximum(renewal, born)).clip(min=0) / period).astype(np.float32),
        np.where(forgotten, 0, np.take_along_axis(counts, latest_row, axis=0)),
        (np.where(forgotten, np.inf, now - failure) / period).astype(np.float32),
    )


def _latest(rows: pl.DataFrame, ends: Floats, assets: int) -> Floats:
    """The time of each asset's last row before each end, or minus infinity."""
    latest = np.full((len(ends), assets), -np.inf)
    np.maximum.at(latest, cells_of(rows, ends), rows["time"].to_numpy())
    return np.maximum.accumulate(latest)


def _marks(data: FleetData, names: tuple[str, ...], ends: Floats) -> Floats:
    counts = np.zeros((len(ends), data.assets.height, len(names)), np.float32)
    recent = data.events.filter(pl.col("time") >= ends[0] - data.config.period)
    for column, name in enumerate(names):
        np.add.at(counts[..., column], cells_of(recent.filter(mark_names() == name), ends), 1)
    return counts


def _in_touch(periods: Period, patience: float) -> Flags:
    """An asset is not watched while it is down, nor once it has fallen silent for good."""
    heard = (periods.quiet <= 1) | (periods.failed | periods.renewed).any(-1)
    heard_again = np.logical_or.accumulate(heard[::-1])[::-1]
    never_read = np.isinf(periods.quiet[-1])
    was_down = np.vstack([np.zeros_like(periods.down[:1]), periods.down[:-1]])
    stopped = was_down & periods.down & ~periods.failed.any(-1)
    return np.array(~stopped & (heard_again | never_read | (periods.quiet <= patience)))
