"""The last months of each asset, kept as the filters pass, for charts."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob._record import Record
from jaxprob._threads import in_threads
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.data.readings import Block
from jaxprob.fleet.features.cleaning import RowRules
from jaxprob.fleet.features.summaries import cells_of
from jaxprob.fleet.following import Snapshot, read_inputs
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.policy.assessment import risk_of
from jaxprob.fleet.risk.inputs import BAND_ENDS

_PERIODS_SHOWN = 270
_PERIODS_BETWEEN_RISKS = 7
# A large fleet keeps fewer periods of readings, so that its checkpoint stays small.
_MOST_READINGS, _FEWEST_PERIODS = 8_000_000, 8


class Trace(Record):
    """`(times, assets, ...)` values, NaN where there are none, at the `(times,)` `ends`."""

    ends: Floats
    values: Floats

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """One after another."""
        joined: Self = jax.tree.map(lambda *rows: np.concatenate(rows), *pieces)
        return joined

    def between(self, after: float, until: float) -> Self:
        """The times in that span, which includes its end."""
        kept = (after < self.ends) & (self.ends <= until)
        return type(self)(self.ends[kept], self.values[kept])


class Recent(Record):
    """The last months of each asset.

    Attributes:
        wear: For each period, `(assets, modes, 2)` the damage index and the filter's estimate.
        risk: Every few periods, `(assets,)` the risk within a horizon, while they were working.
        sensors: For each period, `(assets, sensors)` in their own units: the median reading while
            the asset ran or, for the usage, the sum.
    """

    wear: Trace
    risk: Trace
    sensors: Trace

    @property
    def ends(self) -> Floats:
        """Of the periods."""
        return self.wear.ends

    def until(self, time: float) -> Self:
        """The periods that had ended by then."""
        return type(self)(*(trace.between(-math.inf, time) for trace in vars(self).values()))


def watch_recent(
    planner: Planner, moments: Iterable[Snapshot], ends: Floats, earlier: Recent | None = None
) -> tuple[Snapshot, Recent]:
    """Go through the moments at `ends`. Return the last, and the past, which `earlier` began."""
    data, period, now = planner.data, planner.data.config.period, ends[-1]
    wear, risk, sensors = ([trace] for trace in vars(earlier).values()) if earlier else ([], [], [])
    since = now - (_PERIODS_SHOWN - 0.5) * period
    for moment in moments:
        if moment.as_of < since:
            continue
        wear.append(_wear(moment))
        # Counted from a fixed origin, so that a run that resumes picks the same periods.
        number = math.floor(moment.as_of / period + 1e-6)
        if number % _PERIODS_BETWEEN_RISKS == 0 or moment.as_of == now:
            risk.append(_risk(planner, moment))

    columns = data.assets.height * max(len(data.config.sensors.names), 1)
    periods = np.clip(_MOST_READINGS // columns, _FEWEST_PERIODS, _PERIODS_SHOWN)
    read_since = now - (periods - 0.5) * period
    sensors.append(_readings(data, planner.layout.rules, ends[ends > read_since]))
    return moment, Recent(
        wear=Trace.join(wear).between(since, now),
        risk=Trace.join(risk).between(since, now),
        sensors=Trace.join(sensors).between(read_since, now),
    )


def _wear(moment: Snapshot) -> Trace:
    modes = moment.memory.fleet.wear
    values = np.array([(mode.reading, mode.damage) for mode in modes], np.float32)
    values = values.reshape(len(modes), 2, len(moment.now.present)).transpose(2, 0, 1)
    shown = np.where(moment.now.present[:, None, None], values, np.nan)
    return Trace(np.array([moment.as_of]), shown[None])


def _risk(planner: Planner, moment: Snapshot) -> Trace:
    model, now = planner.model, moment.now
    inputs = read_inputs(model, planner.register, moment.memory.fleet, now)
    hazard = model.risk.within_horizon(inputs._replace(wear=inputs.wear[..., BAND_ENDS])).sum(1)
    # A whole survival curve is slow to find. Scaling is exact unless the horizon has been changed.
    horizons = planner.in_horizons(planner.data.config.horizon)
    risk = risk_of(hazard * horizons * moment.memory.level.mean)
    shown = np.where(now.present & ~now.down, risk, np.nan).astype(np.float32)
    return Trace(np.array([moment.as_of]), shown[None])


def _readings(data: FleetData, rules: RowRules | None, ends: Floats) -> Trace:
    names, usage = data.config.sensors.names, data.config.sensors.usage
    values = np.full((len(ends), data.assets.height, len(names)), np.nan, np.float32)
    if rules is None:
        return Trace(ends, values)
    gauges = [name for name in names if name != usage]
    wanted = pl.col("time").is_between(ends[0] - data.config.period, ends[-1], closed="left")
    summaries = [pl.col(name).median() for name in gauges]
    if usage:
        summaries.append(pl.when(pl.col(usage).count() > 0).then(pl.col(usage).sum()))

    def summarise(block: Block) -> pl.DataFrame:
        rows = block.rows().filter(wanted).fill_nan(None)
        idle = rules.is_idle(rows.drop("asset", "time").to_numpy()[:, : len(gauges)])
        if usage:
            idle |= rows[usage].to_numpy() == 0
        running = [pl.when(pl.Series(~idle)).then(name) for name in gauges]
        # No sensor can be called "time", so that column is free to hold the period.
        rows = rows.with_columns(*running, time=cells_of(rows, ends)[0])
        return rows.group_by("time", "asset").agg(summaries)

    found = data.sensors.processes.stack(pl.concat(in_threads(summarise, data.sensors.blocks)))
    values[found["time"].to_numpy(), found["asset"].to_numpy()] = found.select(names).to_numpy()
    return Trace(ends, values)
